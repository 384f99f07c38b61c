//! Which records of a partition may run side by side, and how far all of them have settled.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

/// Records run at most this far past an unsettled one, which bounds what a crash repeats.
const MAX_SPAN: i64 = 100_000;

pub(super) struct KeyWindow<T> {
    capacity: usize,
    unsettled: BTreeSet<i64>,
    /// Records whose key is free, with that key. The oldest goes first.
    ready: BTreeMap<i64, (u64, T)>,
    /// For each key that has a record ready or running, the records behind it.
    behind: HashMap<u64, VecDeque<(i64, T)>>,
    /// Unsettled records that were let go, and will be offered again.
    released: BTreeSet<i64>,
    /// The offset after the last record ever offered.
    end: i64,
}

impl<T> KeyWindow<T> {
    pub fn new(capacity: usize) -> Self {
        let (unsettled, ready, behind, released) = Default::default();
        Self { capacity, unsettled, ready, behind, released, end: i64::MIN }
    }

    pub fn has_room(&self) -> bool {
        let is_near = self.first_unsettled().is_none_or(|first| self.end - first < MAX_SPAN);
        !self.released.is_empty() || (self.unsettled.len() < self.capacity && is_near)
    }

    /// Takes the next record in offset order. One that it has seen before is ignored, unless it was released.
    pub fn offer(&mut self, offset: i64, key: u64, record: T) {
        self.pass(offset);
        if offset < self.end && !self.released.remove(&offset) {
            return;
        }
        self.end = self.end.max(offset + 1);
        self.unsettled.insert(offset);
        match self.behind.get_mut(&key) {
            Some(behind) => behind.push_back((offset, record)),
            None => {
                self.behind.insert(key, VecDeque::new());
                self.ready.insert(offset, (key, record));
            }
        }
    }

    /// Reading has reached `offset`. Released records before it have left the log.
    pub fn pass(&mut self, offset: i64) {
        while let Some(gone) = self.released.first().copied().filter(|first| *first < offset) {
            self.released.remove(&gone);
            self.unsettled.remove(&gone);
        }
    }

    pub fn start(&mut self) -> Option<(u64, T)> {
        self.ready.pop_first().map(|(_, ready)| ready)
    }

    pub fn settle(&mut self, offset: i64, key: u64) {
        self.unsettled.remove(&offset);
        match self.behind.get_mut(&key).and_then(VecDeque::pop_front) {
            Some((offset, record)) => drop(self.ready.insert(offset, (key, record))),
            None => drop(self.behind.remove(&key)),
        }
    }

    pub fn first_unsettled(&self) -> Option<i64> {
        self.unsettled.first().copied()
    }

    /// Lets go of every record that is not running. Returns the offset from which to offer them again.
    pub fn release(&mut self) -> Option<i64> {
        self.released.extend(self.behind.values_mut().flat_map(std::mem::take).map(|(offset, _)| offset));
        for (offset, (key, _)) in std::mem::take(&mut self.ready) {
            self.behind.remove(&key);
            self.released.insert(offset);
        }
        self.released.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_record_runs_once_in_its_keys_order_and_only_the_prefix_settles() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let keys: Vec<u64> = (0..200).map(|_| random.u64(..1 + seed % 12)).collect();
            let (mut window, mut next) = (KeyWindow::new(16), 0);
            let (mut running, mut settled) = (Vec::<usize>::new(), vec![false; keys.len()]);
            while settled.contains(&false) {
                match random.u8(..20) {
                    0 => next = window.release().map_or(next, |from| next.min(from as usize)),
                    1..8 if window.has_room() && next < keys.len() => {
                        window.offer(next as i64, keys[next], next);
                        next += 1;
                    }
                    8..14 => running.extend(window.start().map(|(key, n)| {
                        assert!(!settled[n] && !running.contains(&n), "seed {seed}: {n} ran twice");
                        assert!((0..n).all(|m| keys[m] != key || settled[m]), "seed {seed}: {n} overtook its key");
                        n
                    })),
                    14.. if !running.is_empty() => {
                        let n = running.swap_remove(random.usize(..running.len()));
                        window.settle(n as i64, keys[n]);
                        settled[n] = true;
                    }
                    _ => {}
                }
                let prefix = window.first_unsettled().map_or(next, |first| first as usize);
                assert!(!settled[..prefix].contains(&false), "seed {seed}: {prefix} is past an unsettled record");
            }
            assert_eq!(window.first_unsettled(), None);
        }
    }
}
