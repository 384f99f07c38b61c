//! What each way of settling does to the block of a record's key. No I/O.

use std::hash::BuildHasher;
use std::time::Duration;

use klamm_client::env::Env;
use klamm_client::produce::Destination;
use klamm_dlq::stores::{Block, BlockCause, Blocker, KEYLESS};
use klamm_dlq::{Action, Envelope, Follower, Unblock};
use tokio::time::Instant;

use super::brake::Brake;
use super::probes::Probes;
use super::queues::{Mode, Queues};
use super::table::Table;
use crate::input::{Input, Release};

/// After a probe that failed: while some keys are down, and while nearly all are.
const PROBE_GAPS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(250)];

/// A block keeps this many bytes of an error.
const DETAIL_BYTES: usize = 60;

/// How a record has ended, as far as its key cares.
#[derive(Clone, Copy)]
pub(crate) enum Verdict<'a> {
    /// Its ending took it.
    Handled,
    /// It was dropped, or its letter blocks nothing.
    Passed,
    /// It is a letter or is parked, with the reason.
    Blocks(BlockCause, &'a str),
    Refused {
        error: &'a str,
        tenant: Option<&'a str>,
        wait: Option<Duration>,
    },
    /// It did not run, since its key is blocked.
    Waits,
}

/// Whether a record may run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    Free,
    /// It is what its key waits for, or is next among those that have waited.
    Leads,
    Waits,
}

pub(super) struct Blocks {
    pub table: Table,
    pub queues: Queues<Input>,
    pub probes: Probes,
    pub brake: Brake,
    pub deferred: Destination,
    pub partition: i32,
    /// False where the option has been turned off, and what was blocked only drains.
    pub is_on: bool,
    pub env: Env,
}

impl Blocks {
    /// Goes on with the blocks that were restored.
    pub fn restore(&mut self) {
        self.table.restore();
        let ends = self.ends();
        for id in Vec::from_iter(self.table.all().map(|(id, _)| id)) {
            // The deferred topic was cut back, or made anew.
            if self.table.read(id, |block| block.needs().iter().zip(ends).any(|(from, end)| *from > Some(end)))
                == Some(true)
            {
                self.table.edit(id, |block| {
                    block.from = [0; 2];
                    block.front = block.front.map(|_| 0);
                });
            }
            match self.table.read(id, |block| (block.cause, block.tenant.clone(), block.until)) {
                Some((BlockCause::Overload, tenant, until)) if self.is_on => {
                    let wait =
                        until.map(|until| Duration::from_millis(until.saturating_sub(self.env.now_ms()).max(0) as u64));
                    let now = Instant::now();
                    self.probes.refused(
                        id,
                        tenant.as_deref(),
                        wait.map(|wait| now + wait.min(crate::LONGEST_WAIT)),
                        now,
                        &self.env,
                    );
                }
                Some((BlockCause::Letter | BlockCause::Parked, ..)) if self.is_on => {}
                _ => self.release(id, false),
            }
            self.end_if_done(id);
        }
    }

    pub fn standing(&self, input: &Input) -> Standing {
        match (&input.release, input.meta.raw().key.and_then(|key| self.table.find(key))) {
            (Some(release), _) if self.queues.token(release.block) == Some(release.token) => Standing::Leads,
            (Some(_), _) => Standing::Waits,
            (None, None) => Standing::Free,
            (None, block) if self.blocked_by(input) == block => Standing::Leads,
            (None, Some(_)) => Standing::Waits,
        }
    }

    /// It gives the place among its key's followers, if the record is to be written to the deferred topic.
    pub fn settle(&mut self, input: &Input, verdict: Verdict<'_>) -> Option<Follower> {
        let key = input.meta.raw().key;
        if let (Verdict::Handled, Some(key)) = (verdict, key) {
            self.succeeded(key);
        }
        let own = key.and_then(|key| self.table.find(key));
        let led = input.release.as_ref().map(|release| release.block).or(self.blocked_by(input));
        // A repair has given it another key.
        if let Some(old) = led.filter(|led| input.release.is_none() && own != Some(*led)) {
            self.release(old, false);
        }
        let led = led.filter(|led| input.release.is_some() || own == Some(*led));

        match verdict {
            Verdict::Waits if led.is_some() || input.timer.is_some() => None,
            Verdict::Waits => {
                let id = own.or_else(|| Some(self.begin(key?)))?;
                if self.table.read(id, |block| block.cause) == Some(BlockCause::Overload) {
                    self.brake.deferred(Instant::now());
                }
                self.append(id, input)
            }
            Verdict::Refused { error, tenant, wait } => {
                let keyless = tenant.map(|tenant| [KEYLESS, tenant.as_bytes()].concat());
                let key = key.or(keyless.as_deref()).unwrap_or(KEYLESS);
                let id = led.or_else(|| self.table.find(key)).unwrap_or_else(|| self.begin(key));
                self.refuse(id, input, led.is_some(), error, tenant, wait)
            }
            Verdict::Blocks(cause, reason) if self.is_on && key.is_some() => {
                let id = led.or(own).or_else(|| Some(self.begin(key?)))?;
                self.advance(id, input);
                if led.is_some() || self.table.read(id, |block| block.blocker.is_none()) == Some(true) {
                    self.block(id, input, cause, reason);
                }
                None
            }
            Verdict::Handled | Verdict::Passed | Verdict::Blocks(..) => {
                self.advance(led?, input);
                self.release(led?, true);
                None
            }
        }
    }

    /// Does what a marker in the ledger asks. Markers can be read twice.
    pub fn obey(&mut self, marker: &Envelope) {
        match (marker.unblock, marker.action, &marker.origin) {
            (Some(Unblock::Release(Follower { block: id, number })), ..)
                if self.table.read(id, |block| block.next) == Some(number) =>
            {
                self.release(id, false);
            }
            (Some(Unblock::Discard(Follower { block: id, number })), ..) => self.discard(id, number),
            (None, Some(Action::Discard | Action::Sent), Some(origin)) if origin.partition == self.partition => {
                let Some(id) = self.table.blocked_by(&origin.topic, origin.offset) else { return };
                let is_it = |blocker: &Blocker| blocker.redrives <= marker.redrives;
                if self.table.read(id, |block| block.blocker.as_ref().is_some_and(is_it)) == Some(true) {
                    self.release(id, false);
                }
            }
            _ => {}
        }
    }

    pub fn succeeded(&mut self, key: &[u8]) {
        self.brake.succeeded(hash(key));
    }

    /// Starts the probes that are due, and says when to call it again.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        while let Some(id) = self.probes.start(now) {
            self.table.read(id, |block| self.queues.open(block, Mode::Probing));
        }
        if self.probes.len() == 0 {
            self.brake.end_outage();
        }
        self.probes.next().into_iter().chain(self.brake.tick(now)).min()
    }

    /// A key's block ends when nothing of it waits or runs.
    pub fn end_if_done(&mut self, id: u64) {
        let is_done = self.table.read(id, |block| block.blocker.is_none() && block.followers() == 0);
        if is_done == Some(true) && !self.queues.is_running(id) {
            self.stop_probing(id, false);
            self.queues.close(id);
            self.table.end(id);
        }
    }

    /// In each lane, an offset that no follower which is deferred from now on lies before.
    pub fn ends(&self) -> [i64; 2] {
        [0, 1].map(|lane| self.deferred.committed_end(Follower::partition(self.partition, lane)))
    }

    fn blocked_by(&self, input: &Input) -> Option<u64> {
        let origin = input.envelope.as_ref()?.origin.as_ref().filter(|origin| origin.partition == self.partition)?;
        self.table.blocked_by(&origin.topic, origin.offset)
    }

    fn begin(&mut self, key: &[u8]) -> u64 {
        let id = self.table.begin(key, self.env.now_ms());
        self.table.read(id, |block| self.queues.open(block, Mode::Released));
        id
    }

    fn append(&mut self, id: u64, input: &Input) -> Option<Follower> {
        let ends = self.ends();
        let number = self.table.edit(id, |block| {
            if block.next == block.end {
                block.from = ends;
            } else if block.end == Follower::MANY {
                block.from[1] = ends[1];
            }
            block.end += 1;
            block.end - 1
        })?;
        let follower = Follower { block: id, number };
        self.keep(follower, ends[Follower::lane(number)], input);
        Some(follower)
    }

    /// Puts a record into its key's queue, if that has room for it.
    fn keep(&mut self, follower: Follower, from: i64, input: &Input) {
        let raw = input.meta.raw();
        let bytes = [raw.key, raw.value, Some(raw.headers.encoded())].into_iter().flatten().map(<[u8]>::len).sum();
        self.queues.push(follower, from, bytes, |token| Input {
            envelope: input.envelope.clone(),
            release: Some(Box::new(Release { block: follower.block, token, follower: Some((follower.number, from)) })),
            ..Input::new(input.meta.rebuilt(raw), raw.offset)
        });
    }

    /// This follower has left the deferred topic.
    fn advance(&mut self, id: u64, input: &Input) {
        let Some(&Release { token, follower: Some((number, from)), .. }) = input.release.as_deref() else { return };
        self.table.edit(id, |block| match number {
            Follower::FRONT => block.front = None,
            _ if number < block.next => {}
            _ => {
                block.next = number + 1;
                block.from[Follower::lane(number)] = from;
            }
        });
        // A queue that was opened while it ran would read it again.
        if number == Follower::FRONT || self.queues.token(id) != Some(token) {
            self.queues.close(id);
        }
    }

    fn block(&mut self, id: u64, input: &Input, cause: BlockCause, reason: &str) {
        self.stop_probing(id, true);
        self.queues.close(id);
        let place = input.meta.place();
        let blocker =
            Blocker { topic: (*place.topic).into(), offset: input.meta.slot.offset, redrives: place.redrives };
        self.table.edit(id, |block| {
            block.cause = cause;
            block.detail = reason.into();
            block.blocker = Some(blocker);
        });
    }

    fn refuse(
        &mut self,
        id: u64,
        input: &Input,
        leads: bool,
        error: &str,
        tenant: Option<&str>,
        wait: Option<Duration>,
    ) -> Option<Follower> {
        let (has_blocker, known) = self.table.read(id, |block| (block.blocker.is_some(), block.tenant.clone()))?;
        let is_first = leads || (!has_blocker && self.table.read(id, |block| block.followers()) == Some(0));
        if !is_first {
            self.brake.refused(0, true, false, self.probes.len(), Instant::now());
            return self.append(id, input);
        }
        let was_probe = self.probes.is_under_way(id);
        if known.as_deref() != tenant {
            self.stop_probing(id, false);
        }
        self.queues.close(id);
        let waiting = input.release.as_ref().and_then(|release| release.follower);
        let ends = self.ends();
        let until = wait.map(|wait| self.env.now_ms() + wait.as_millis() as i64);
        self.table.edit(id, |block| {
            block.cause = BlockCause::Overload;
            block.detail = error[..error.floor_char_boundary(DETAIL_BYTES)].into();
            block.blocker = None;
            block.tenant = tenant.map(Into::into);
            block.until = until;
            block.front = if leads && waiting.is_none() { Some(ends[0]) } else { block.front };
        });

        let now = Instant::now();
        let is_new_subject = self.probes.refused(id, tenant, wait.map(|wait| now + wait), now, &self.env);
        self.brake.refused(input.meta.raw().key.map_or(0, hash), !leads, is_new_subject, self.probes.len(), now);
        if was_probe {
            self.probes.space(PROBE_GAPS[usize::from(self.brake.is_outage())], now);
        }
        if self.queues.may_rest() {
            self.table.read(id, |block| self.queues.open(block, Mode::Resting));
        }
        let mut again = Input { envelope: input.envelope.clone(), ..Input::new(input.meta.clone(), input.offset) };
        again.meta.attempt = again.meta.attempt.saturating_add(1);
        if !leads {
            return self.append(id, &again);
        }
        let (number, from) = waiting.unwrap_or((Follower::FRONT, ends[0]));
        self.keep(Follower { block: id, number }, from, &again);
        waiting.is_none().then_some(Follower { block: id, number })
    }

    /// Lets a key's followers run, and those of its tenant's other keys if its downstream `has_answered`.
    fn release(&mut self, id: u64, has_answered: bool) {
        if self.table.read(id, |block| block.cause != BlockCause::Released) == Some(true) {
            self.stop_probing(id, has_answered);
            self.table.edit(id, |block| {
                block.cause = BlockCause::Released;
                block.detail = Box::default();
                block.blocker = None;
            });
        }
        self.table.read(id, |block| self.queues.open(block, Mode::Released));
        self.end_if_done(id);
    }

    fn stop_probing(&mut self, id: u64, has_answered: bool) {
        if self.table.read(id, |block| block.cause) != Some(BlockCause::Overload) {
            return;
        }
        let tenant = self.table.edit(id, |block| {
            block.until = None;
            block.tenant.take()
        });
        for other in self.probes.leave(id, tenant.flatten().as_deref(), has_answered) {
            self.release(other, false);
        }
    }

    /// Drops the followers before this number.
    fn discard(&mut self, id: u64, number: i64) {
        let drop_them = |block: &mut Block| {
            let number = number.min(block.end);
            let has_any = block.next < number || (block.next == number && block.front.is_some());
            if has_any {
                block.next = number;
                block.front = None;
            }
            has_any.then_some(block.cause)
        };
        let Some(cause) = self.table.edit(id, drop_them).flatten() else { return };
        self.queues.close(id);
        if cause == BlockCause::Released || self.probes.is_under_way(id) {
            self.release(id, false);
        }
        self.end_if_done(id);
    }
}

fn hash(key: &[u8]) -> u64 {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(key)
}
