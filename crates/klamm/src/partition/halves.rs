//! Halves a batch, in order, until the record at fault stands alone.

pub(super) struct Halves {
    max: usize,
    /// The sizes of the parts still to send, the next one last.
    parts: Vec<usize>,
}

impl Halves {
    pub fn new(max: usize) -> Self {
        Self { max, parts: Vec::new() }
    }

    #[inline]
    pub fn is_batch(&self) -> bool {
        self.max > 1
    }

    #[inline]
    pub fn clear(&mut self) {
        self.parts.clear();
    }

    /// The most items that the next call may take.
    pub fn next(&self) -> usize {
        self.parts.last().copied().unwrap_or(self.max)
    }

    /// A call with `size` items failed, and nobody knows for which.
    pub fn split(&mut self, size: usize) {
        self.parts.pop();
        self.parts.extend([size - size / 2, size / 2].into_iter().filter(|size| *size > 0));
    }

    /// This many items of the next part are settled.
    pub fn remove(&mut self, items: usize) {
        if let Some(left) = self.parts.pop().map(|part| part.saturating_sub(items)).filter(|left| *left > 0) {
            self.parts.push(left);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_bad_items_stand_alone_in_few_calls() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let is_bad: Vec<bool> = (0..random.usize(1..300)).map(|_| random.u64(..64) < seed % 5).collect();
            let (mut halves, mut next, mut calls, mut blamed) = (Halves::new(is_bad.len()), 0, 0, Vec::new());
            while next < is_bad.len() {
                calls += 1;
                let size = halves.next().min(is_bad.len() - next);
                match is_bad[next..next + size].contains(&true) {
                    true if size > 1 => halves.split(size),
                    failed => {
                        blamed.extend(failed.then_some(next));
                        halves.remove(size);
                        next += size;
                    }
                }
            }
            assert_eq!(blamed, (0..is_bad.len()).filter(|n| is_bad[*n]).collect::<Vec<_>>(), "seed {seed}");
            assert!(calls <= 1 + 2 * 9 * blamed.len(), "seed {seed}: {calls} calls for {} bad items", blamed.len());
        }
    }
}
