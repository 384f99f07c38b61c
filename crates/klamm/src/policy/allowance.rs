//! `max_dead_letters`: how many more dead letters a partition may write.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) struct Allowance {
    count: usize,
    window: Duration,
    /// When each dead letter within the window was written.
    spent: VecDeque<Instant>,
}

impl Allowance {
    pub fn new(count: usize, window: Duration) -> Self {
        Self { count, window, spent: VecDeque::new() }
    }

    pub fn has_room(&mut self, now: Instant) -> bool {
        while self.spent.pop_front_if(|spent| now - *spent >= self.window).is_some() {}
        self.spent.len() < self.count
    }

    pub fn spend(&mut self, now: Instant) {
        self.spent.push_back(now);
    }

    pub fn renew(&mut self) {
        self.spent.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_window_holds_more_than_the_count() {
        let (start, mut allowance) = (Instant::now(), Allowance::new(2, Duration::from_secs(10)));
        let spent = [0, 4, 9, 10, 13, 14].map(|seconds| {
            let now = start + Duration::from_secs(seconds);
            allowance.has_room(now).then(|| allowance.spend(now)).is_some()
        });
        assert_eq!(spent, [true, true, false, true, false, true]);
    }
}
