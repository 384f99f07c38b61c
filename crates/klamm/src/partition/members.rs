//! The records that are being tried together, and which of the runner's items are whose. No I/O.

use std::collections::{BTreeSet, VecDeque};

use super::gate::Delay;
use super::turns::Turns;
use crate::effects::Effects;
use crate::input::Input;
use crate::keys::{Keys, Standing};
use crate::policy::Failures;
use crate::settle::End;

pub(super) struct Member {
    pub input: Input,
    /// Those of its steps where it is in a batch, and those of its calls.
    pub step_failures: Failures,
    pub call_failures: Failures,
    /// What it must sit out before its next attempt.
    pub delay: Option<Delay>,
    /// Whether an attempt has failed that its number does not count yet.
    pub has_failed: bool,
    /// Its items that wait for the ending. A `flat_map` makes several.
    pub left: usize,
    /// Those that have gone through since its steps last ran, and the most that ever had.
    pub done: usize,
    most_done: usize,
    /// Whether its items go one to a call. Halving cannot find the one at fault among items that start over each time.
    pub goes_singly: bool,
    /// Whether its key was blocked when its steps were to run.
    pub waits: bool,
}

#[derive(Default)]
pub(super) struct Members {
    pub all: VecDeque<Member>,
    /// How many, from the first, have their items in the runner.
    pub prepared: usize,
    /// The keys of those among them that wait. Such a key's block may end before they are deferred.
    waiting: BTreeSet<u64>,
}

impl Member {
    /// How it ends, now that none of its items is left.
    #[inline]
    pub fn end<'a>(&self, effects: &'a mut Effects) -> End<'a> {
        match self.done {
            _ if self.waits => End::Waits(effects),
            0 => End::Dropped(effects),
            _ => End::Handled(effects),
        }
    }

    /// Counts the attempt that failed, if one did, and says so.
    pub fn count_attempt(&mut self) -> bool {
        let has_failed = std::mem::take(&mut self.has_failed);
        self.input.meta.attempt = self.input.meta.attempt.saturating_add(has_failed.into());
        has_failed
    }
}

impl Members {
    #[inline]
    pub fn push(&mut self, input: Input) {
        self.all.push_back(Member {
            input,
            step_failures: Failures::default(),
            call_failures: Failures::default(),
            delay: None,
            has_failed: false,
            left: 0,
            done: 0,
            most_done: 0,
            goes_singly: false,
            waits: false,
        });
    }

    /// Finds whether the next member must wait for its key.
    pub fn check_key(&mut self, keys: &Keys) {
        if self.prepared == 0 {
            self.waiting.clear();
        }
        let member = &mut self.all[self.prepared];
        let key = member.input.meta.raw().key;
        member.waits = match keys.standing(&member.input) {
            Standing::Free => !self.waiting.is_empty() && key.is_some() && self.waiting.contains(&Turns::key(key)),
            standing => standing == Standing::Waits,
        };
        self.waiting.extend(member.waits.then(|| Turns::key(key)));
    }

    /// The steps of the next member have made this many items.
    #[inline]
    pub fn prepare(&mut self, items: usize) {
        let member = &mut self.all[self.prepared];
        member.left = items;
        member.done = 0;
        member.step_failures = Failures::default();
        self.prepared += 1;
    }

    /// Whose the item at this index is.
    pub fn owner(&self, item: usize) -> usize {
        let mut end = 0;
        let owns = |member: &Member| {
            end += member.left;
            item < end
        };
        self.all.iter().take(self.prepared).position(owns).unwrap_or(0)
    }

    /// The items that the first member has left, if others of its items have gone through.
    #[inline]
    pub fn unfinished(&self) -> usize {
        self.all.front().filter(|first| self.prepared > 0 && first.done > 0).map_or(0, |first| first.left)
    }

    /// Takes up to `items` that have gone through off the first member, and gives that member if it has no more.
    ///
    /// With state, a member that made no items settles in its turn too.
    #[inline]
    pub fn finish(&mut self, items: &mut usize) -> Option<Member> {
        let first = self.all.front_mut().filter(|first| *items > 0 || (self.prepared > 0 && first.left == 0))?;
        let finished = first.left.min(*items);
        *items -= finished;
        first.left -= finished;
        first.done += finished;
        // Each child has attempts of its own. One that is only sent again earns none for those behind it.
        if first.done > first.most_done {
            first.most_done = first.done;
            first.call_failures = Failures::default();
        }
        if first.left > 0 {
            return None;
        }
        self.remove(0)
    }

    #[inline]
    pub fn remove(&mut self, index: usize) -> Option<Member> {
        self.prepared -= usize::from(index < self.prepared);
        self.all.remove(index)
    }
}
