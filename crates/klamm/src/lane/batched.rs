//! Gathers records into batches, and finds the record at fault when one fails.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::halves::Halves;
use super::reader::Reader;
use super::ruling::{Blame, Delay, Ruling};
use super::trial::{Break, Trial};
use super::{Exit, Input, Lane};
use crate::exec::{Runner, Setback};

pub(super) async fn run(lane: &Lane, reader: &mut Reader<'_>, max: usize, linger: Duration) -> Exit {
    let mut batch = Gathered { lane, runner: lane.runner(), max, members: VecDeque::new(), prepared: 0 };
    loop {
        if let Err(exit) = batch.fill_and_send(reader, linger).await {
            return exit;
        }
    }
}

struct Gathered<'a> {
    lane: &'a Lane,
    runner: Runner<'a>,
    max: usize,
    members: VecDeque<Member>,
    /// How many members, from the first, have their items in the runner.
    prepared: usize,
}

/// A record, which a `flat_map` may have made several items of.
struct Member {
    input: Input,
    done: usize,
    left: usize,
}

impl Gathered<'_> {
    async fn fill_and_send(&mut self, reader: &mut Reader<'_>, linger: Duration) -> Result<(), Exit> {
        let (lane, mut due) = (self.lane, None);
        while self.runner.len() < self.max {
            let input = match (reader.try_next(), due) {
                (Some(input), _) => Some(input),
                (None, None) => reader.next().await?,
                // Records that a filter drops can keep coming for longer than the linger.
                (None, Some(due)) if !linger.is_zero() && due <= Instant::now() => break,
                (None, Some(due)) => tokio::select! {
                    biased;
                    input = reader.next() => input?,
                    () = sleep_until(due) => break,
                    () = lane.runtime.budget.opened().wanted() => break,
                },
            };
            if let Some(input) = input {
                tokio::select! {
                    biased;
                    added = self.add(input) => added?,
                    never = reader.idle() => match never {},
                }
            }
            due = due.or_else(|| Some(Instant::now() + linger)).filter(|_| !self.members.is_empty());
            lane.progress.pass(self.members.front().map_or(reader.position(), |first| first.input.offset));
        }
        tokio::select! {
            biased;
            sent = self.send() => sent?,
            never = reader.idle() => match never {},
        }
        lane.progress.pass(reader.position());
        Ok(())
    }

    /// Runs a record's steps until it has joined the batch or is settled.
    async fn add(&mut self, mut input: Input) -> Result<(), Exit> {
        let mut trial = Trial::new(self.lane, input.offset);
        loop {
            let before = self.runner.len();
            let attempt = async {
                if !trial.is_clear() {
                    Box::pin(trial.begin()).await?;
                }
                trial.prepare(&mut self.runner, &input).await
            };
            let attempted = attempt.await;
            self.runner.end_span();
            let Err(cause) = attempted else {
                trial.succeed();
                drop(trial);
                let left = self.runner.len() - before;
                if left == 0 {
                    return self.lane.finish(&input, false).await;
                }
                self.members.push_back(Member { input, done: 0, left });
                self.prepared += 1;
                return Ok(());
            };
            self.runner.cancel(before);
            let ruling = trial.rule(cause, Blame::Alone);
            if matches!(&ruling, Ruling::Wait(delay) if !matches!(delay, Delay::Lookup(_))) {
                // The records before it need not wait.
                input.detach();
                Box::pin(self.send()).await?;
                self.lane.progress.pass(input.offset);
            }
            if let Some(diversion) = trial.carry_out(ruling, &mut input).await? {
                drop(trial);
                return self.lane.divert(&input, diversion).await;
            }
        }
    }

    /// Settles every member.
    async fn send(&mut self) -> Result<(), Exit> {
        let mut halves = Halves::new(self.max);
        while let Some(first) = self.members.front() {
            self.lane.progress.pass(first.input.offset);
            let trial = Trial::new(self.lane, first.input.offset);
            self.send_part(trial, &mut halves).await?;
        }
        Ok(())
    }

    /// Makes attempts with the next part, until it has succeeded, been split or lost a member.
    async fn send_part(&mut self, mut trial: Trial<'_>, halves: &mut Halves) -> Result<(), Exit> {
        loop {
            let mut size = None;
            let Err(cause) = self.attempt(&mut trial, halves.next(), &mut size).await else {
                drop(trial);
                halves.remove(size.unwrap_or(0));
                return self.finish(size.unwrap_or(0)).await;
            };
            let (mut culprit, blame) = self.blame(&cause, size);
            let involved = size.map_or(0, |size| self.member_of(size - 1) + 1);
            self.runner.cancel(0);
            self.prepared = 0;

            let (mut ruling, mut counts) = (trial.rule(cause, blame), true);
            let ruling = loop {
                let Ruling::Wait(delay) = ruling else { break Some(ruling) };
                self.members.iter_mut().for_each(|member| member.input.detach());
                counts = delay.counts_attempt();
                let Some(sooner) = trial.sit_out(delay).await else { break None };
                (ruling, culprit) = (sooner, 0);
            };
            match ruling {
                Some(Ruling::Divert(diversion)) => {
                    drop(trial);
                    let Some(member) = self.members.remove(culprit) else { return Ok(()) };
                    self.count_attempt(involved.saturating_sub(1));
                    halves.remove(member.left);
                    return self.lane.divert(&member.input, diversion).await;
                }
                Some(Ruling::Split) => {
                    self.count_attempt(involved);
                    halves.split(size.unwrap_or(halves.next()));
                    return Ok(());
                }
                Some(_) => return Err(Exit::Closed),
                None => self.count_attempt(if counts { involved } else { 0 }),
            }
        }
    }

    /// Replays the members that the runner no longer has, and calls the ending. `size` is set once it comes to the call.
    async fn attempt(&mut self, trial: &mut Trial<'_>, limit: usize, size: &mut Option<usize>) -> Result<(), Break> {
        if !trial.is_clear() {
            trial.begin().await?;
        }
        while self.runner.len() < limit
            && let Some(member) = self.members.get_mut(self.prepared)
        {
            let before = self.runner.len();
            let prepared = trial.prepare(&mut self.runner, &member.input).await;
            self.runner.end_span();
            prepared?;
            self.runner.discard(before, member.done)?;
            member.left = self.runner.len() - before;
            self.prepared += 1;
        }
        match limit.min(self.runner.len()) {
            0 => Ok(()),
            items => trial.call(&mut self.runner, *size.insert(items)).await,
        }
    }

    /// Which member is at fault for a failed attempt, as far as that is known.
    fn blame(&self, cause: &Break, size: Option<usize>) -> (usize, Blame) {
        let (Break::Setback(setback), Some(size)) = (cause, size) else {
            return (if matches!(cause, Break::Skipped(_)) { 0 } else { self.prepared }, Blame::Alone);
        };
        let named = if let Setback::Failed(failure) = setback { failure.index() } else { None };
        match named.filter(|index| *index < size) {
            _ if size == 1 => (self.member_of(0), Blame::Alone),
            Some(index) => (self.member_of(index), Blame::Named),
            None => (0, Blame::Unknown),
        }
    }

    fn member_of(&self, item: usize) -> usize {
        let mut end = 0;
        let owns = |member: &Member| {
            end += member.left;
            item < end
        };
        self.members.iter().position(owns).unwrap_or(0)
    }

    fn count_attempt(&mut self, members: usize) {
        for Member { input, .. } in self.members.iter_mut().take(members) {
            input.meta.attempt = input.meta.attempt.saturating_add(1);
        }
    }

    /// The first `items` items are handled.
    async fn finish(&mut self, mut items: usize) -> Result<(), Exit> {
        while self.prepared > 0
            && let Some(member) = self.members.front_mut()
        {
            let handled = member.left.min(items);
            (member.done, member.left, items) = (member.done + handled, member.left - handled, items - handled);
            if member.left > 0 {
                break;
            }
            self.lane.finish(&member.input, member.done > 0).await?;
            self.members.pop_front();
            self.prepared -= 1;
        }
        Ok(())
    }
}
