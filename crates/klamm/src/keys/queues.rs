//! The followers that are in memory, and where in the deferred topic the others are to be looked for. No I/O.
//!
//! All keys share one reading of each lane. It goes on while a key ahead of it has nothing to run, and every key takes
//! what it has room for on the way. A key that had no room falls behind, and a later pass starts where it needs.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use klamm_dlq::Follower;
use klamm_dlq::stores::Block;

use crate::state::Share;

/// A partition may have this many followers in memory, however much the others have.
const LEAST: usize = 64;

/// About what a follower takes beside its record.
const OVERHEAD_BYTES: usize = 700;

pub(super) struct Queues<T> {
    all: HashMap<u64, Queue<T>>,
    lanes: [Lane; 2],
    /// Those with a follower to run, in turn: the released, and the probes.
    ready: [VecDeque<u64>; 2],
    running: HashSet<u64>,
    last_token: u64,
    count: usize,
    memory: Share,
}

/// What a queue is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// It keeps its first follower for the next probe.
    Resting,
    Probing,
    Released,
}

struct Queue<T> {
    token: u64,
    mode: Mode,
    /// Each with its bytes.
    followers: VecDeque<(T, usize)>,
    bytes: usize,
    /// The numbers of those that are still to be read.
    wanted: std::ops::Range<i64>,
    from: [i64; 2],
    /// The pass of its lane that has missed none of them, or 0.
    pass: u64,
    is_ready: bool,
}

#[derive(Default)]
struct Lane {
    /// How far it has been read, in a pass that is under way.
    position: Option<i64>,
    pass: u64,
    /// The queues that have nothing to run, by whether this pass will find their next follower.
    ahead: BTreeSet<u64>,
    behind: BTreeSet<(i64, u64)>,
}

/// What the reader of a lane is to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reading {
    Rest,
    GoOn,
    StartAt(i64),
}

impl<T> Queue<T> {
    fn lane(&self) -> usize {
        Follower::lane(self.wanted.start)
    }
}

impl<T> Queues<T> {
    pub fn new(memory: Share) -> Self {
        let (all, lanes, ready, running) = Default::default();
        Self { all, lanes, ready, running, last_token: 0, count: 0, memory }
    }

    /// Gives a block a queue, or its queue this mode.
    pub fn open(&mut self, block: &Block, mode: Mode) {
        self.last_token += 1;
        let (wanted, from) = match block.front {
            Some(from) => (Follower::FRONT..0, [from, block.from[1]]),
            None => (block.next..block.end, block.from),
        };
        let token = self.last_token;
        let new =
            || Queue { token, mode, followers: VecDeque::new(), bytes: 0, wanted, from, pass: 0, is_ready: false };
        self.all.entry(block.id).or_insert_with(new);
        self.change(block.id, |queue| queue.mode = mode);
    }

    /// Drops what it has. Those of its followers that have been taken lose their right to run.
    pub fn close(&mut self, id: u64) {
        self.change(id, |queue| queue.mode = Mode::Resting);
        if let Some(queue) = self.all.remove(&id) {
            self.count -= queue.followers.len();
            self.memory.set(self.memory.get() - queue.bytes);
        }
    }

    pub fn token(&self, id: u64) -> Option<u64> {
        self.all.get(&id).map(|queue| queue.token)
    }

    pub fn is_running(&self, id: u64) -> bool {
        self.running.contains(&id)
    }

    /// Whether a resting queue may keep a follower. Half of the memory is left to those that run.
    pub fn may_rest(&self) -> bool {
        self.memory.all() < self.memory.limit() / 2
    }

    /// A follower has been deferred, and will lie at `from` or later. `make` gives it, from the queue's token.
    pub fn push(&mut self, follower: Follower, from: i64, bytes: usize, make: impl FnOnce(u64) -> T) {
        let Follower { block: id, number } = follower;
        self.change(id, |queue| {
            if queue.wanted.end != 0 || queue.wanted.start != Follower::FRONT {
                queue.wanted.end = queue.wanted.end.max(number + 1);
            }
            if number == queue.wanted.start || number == Follower::MANY {
                queue.from[Follower::lane(number)] = from;
            }
        });
        self.add(follower, None, bytes, |token| Some(make(token)));
    }

    /// A follower has been read, at this offset of its lane.
    pub fn offer(&mut self, follower: Follower, offset: i64, bytes: usize, make: impl FnOnce(u64) -> Option<T>) {
        if self.all.get(&follower.block).is_some_and(|queue| offset >= queue.from[Follower::lane(follower.number)]) {
            self.add(follower, Some(offset), bytes, make);
        }
    }

    fn add(
        &mut self,
        Follower { block: id, number }: Follower,
        offset: Option<i64>,
        bytes: usize,
        make: impl FnOnce(u64) -> Option<T>,
    ) {
        let Some(queue) = self.all.get(&id).filter(|queue| number == queue.wanted.start && !queue.wanted.is_empty())
        else {
            return;
        };
        let share = if queue.mode == Mode::Released { self.memory.limit() / 2 / self.all.len() } else { 0 };
        let is_first = queue.followers.is_empty();
        let has_room = (is_first && (offset.is_some() || self.has_room())) || (queue.bytes < share && self.has_room());
        let made = has_room.then(|| make(queue.token)).flatten();
        let bytes = bytes + OVERHEAD_BYTES;
        let lane = Follower::lane(number);
        let pass = self.lanes[lane].pass;
        if made.is_some() {
            self.count += 1;
            self.memory.set(self.memory.get() + bytes);
        }
        self.change(id, |queue| {
            queue.from[lane] = offset.map_or(queue.from[lane], |offset| offset + i64::from(made.is_some()));
            queue.pass = if offset.is_some() && made.is_some() && number + 1 != Follower::MANY { pass } else { 0 };
            if let Some(made) = made {
                queue.followers.push_back((made, bytes));
                queue.bytes += bytes;
                queue.wanted.start += 1;
            }
        });
    }

    /// Takes followers of the next key in turn, for as long as `takes` does. That key is running until it is `done`.
    pub fn take(&mut self, is_probe: bool, mut takes: impl FnMut(&T) -> bool, into: &mut Vec<T>) -> Option<u64> {
        let mode = if is_probe { Mode::Probing } else { Mode::Released };
        loop {
            let id = *self.ready[usize::from(is_probe)].front()?;
            let queue = self.all.get_mut(&id).filter(|queue| queue.is_ready && queue.mode == mode);
            let before = into.len();
            if let Some(queue) = queue {
                while let Some((follower, bytes)) = queue.followers.pop_front_if(|(follower, _)| takes(follower)) {
                    into.push(follower);
                    queue.bytes -= bytes;
                    self.count -= 1;
                    self.memory.set(self.memory.get() - bytes);
                }
                if into.len() == before {
                    return None;
                }
                queue.is_ready = false;
                self.running.insert(id);
            }
            self.ready[usize::from(is_probe)].pop_front();
            if into.len() > before {
                return Some(id);
            }
        }
    }

    pub fn done(&mut self, id: u64) {
        self.running.remove(&id);
        self.change(id, |_| {});
    }

    /// `end` is where the lane's committed records end.
    pub fn reading(&mut self, lane: usize, end: i64) -> Reading {
        if !self.has_room() {
            return Reading::Rest;
        }
        let Lane { position, pass, ahead, behind } = &mut self.lanes[lane];
        let goes_on = position.filter(|_| !ahead.is_empty());
        if goes_on.is_some_and(|position| position < end || behind.is_empty()) {
            return Reading::GoOn;
        }
        let Some(&(first, _)) = behind.first() else { return Reading::Rest };
        let start = goes_on.map_or(first, |position| position.min(first));
        *position = Some(start);
        *pass += 1;
        ahead.extend(std::mem::take(behind).into_iter().map(|(_, id)| id));
        ahead.iter().for_each(|id| _ = self.all.get_mut(id).map(|queue| queue.pass = *pass));
        Reading::StartAt(start)
    }

    /// The lane has been read up to here.
    pub fn reach(&mut self, lane: usize, position: i64) {
        self.lanes[lane].position = Some(position);
    }

    /// The lane's pass has ended.
    pub fn rest(&mut self, lane: usize) {
        self.lanes[lane].position = None;
        self.lanes[lane].pass += 1;
        self.lanes[lane].ahead.clone().into_iter().for_each(|id| self.change(id, |_| {}));
    }

    /// A block that waits for this lane's pass, and the number of the follower that it waits for.
    pub fn first_ahead(&self, lane: usize) -> Option<Follower> {
        let block = *self.lanes[lane].ahead.first()?;
        Some(Follower { block, number: self.all.get(&block)?.wanted.start })
    }

    fn has_room(&self) -> bool {
        self.count < LEAST || self.memory.all() < self.memory.limit()
    }

    /// Changes a queue, and files it under what it waits for.
    fn change(&mut self, id: u64, change: impl FnOnce(&mut Queue<T>)) {
        let Some(queue) = self.all.get_mut(&id) else { return };
        let lane = &mut self.lanes[queue.lane()];
        lane.ahead.remove(&id);
        lane.behind.remove(&(queue.from[queue.lane()], id));
        let mode = queue.mode;
        change(queue);
        queue.is_ready &= queue.mode == mode;

        let from = queue.from[queue.lane()];
        let lane = &mut self.lanes[queue.lane()];
        if queue.mode == Mode::Resting || self.running.contains(&id) {
            // It waits for neither.
        } else if !queue.followers.is_empty() {
            let is_new = !std::mem::replace(&mut queue.is_ready, true);
            self.ready[usize::from(queue.mode == Mode::Probing)].extend(is_new.then_some(id));
        } else if queue.wanted.is_empty() {
            // Its next follower has yet to be deferred.
        } else if lane.position.is_some_and(|at| queue.pass == lane.pass || (at <= from && !lane.ahead.is_empty())) {
            queue.pass = lane.pass;
            lane.ahead.insert(id);
        } else {
            lane.behind.insert((from, id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Memory;

    /// Runs every follower of the blocks in `released`, which lie in the lanes as `order` says. Gives how many were read.
    fn drain(order: &[u64], released: &[u64], limit: usize, random: &mut fastrand::Rng) -> usize {
        let mut blocks = HashMap::<u64, Block>::new();
        let mut lanes = [Vec::new(), Vec::new()];
        let mut queues = Queues::<Follower>::new(Memory::new(limit).share());
        let mut order = order.iter();
        let mut defer = |blocks: &mut HashMap<u64, Block>, lanes: &mut [Vec<Follower>; 2], queues: &mut Queues<_>| {
            let block = order.next().map(|id| blocks.entry(*id).or_insert(Block { id: *id, ..Block::default() }))?;
            let follower = Follower { block: block.id, number: block.end };
            let lane = &mut lanes[Follower::lane(block.end)];
            queues.push(follower, lane.len() as i64, 0, |_| follower);
            lane.push(follower);
            block.end += 1;
            Some(())
        };
        while blocks.values().map(|block| block.end).sum::<i64>() < 300
            && defer(&mut blocks, &mut lanes, &mut queues).is_some()
        {}
        while released.len() == 1 && defer(&mut blocks, &mut lanes, &mut queues).is_some() {}
        released.iter().for_each(|id| {
            queues.open(blocks.entry(*id).or_insert(Block { id: *id, ..Block::default() }), Mode::Released)
        });

        let (mut positions, mut read, mut running) = ([0; 2], 0, Vec::new());
        for _ in 0..1_000_000 {
            match random.u8(..8) {
                0 if defer(&mut blocks, &mut lanes, &mut queues).is_none()
                    && released.iter().all(|id| blocks[id].followers() == 0) =>
                {
                    return read;
                }
                lane @ (1 | 2) => {
                    let lane = usize::from(lane) - 1;
                    match queues.reading(lane, lanes[lane].len() as i64) {
                        Reading::Rest if random.bool() => queues.rest(lane),
                        Reading::Rest => {}
                        Reading::StartAt(start) => positions[lane] = start as usize,
                        Reading::GoOn => {
                            for follower in lanes[lane].iter().skip(positions[lane]).take(random.usize(1..20)) {
                                queues.offer(*follower, positions[lane] as i64, 0, |_| Some(*follower));
                                (positions[lane], read) = (positions[lane] + 1, read + 1);
                            }
                            queues.reach(lane, positions[lane] as i64);
                        }
                    }
                }
                3 | 4 => {
                    let (mut taken, mut left) = (Vec::new(), random.i32(1..5));
                    let takes = |_: &_| (left -= 1, left >= 0).1;
                    running.extend(queues.take(false, takes, &mut taken));
                    for Follower { block, number } in taken {
                        assert_eq!(std::mem::replace(&mut blocks.get_mut(&block).unwrap().next, number + 1), number);
                    }
                }
                5 | 6 if !running.is_empty() => queues.done(running.swap_remove(random.usize(..running.len()))),
                _ => {}
            }
            assert!(queues.memory.get() <= limit + (LEAST + 20) * OVERHEAD_BYTES);
        }
        panic!("some followers never ran");
    }

    #[test]
    fn each_key_gets_each_of_its_followers_once_and_in_order_within_the_memory() {
        for seed in 0..40 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let keys = random.u64(2..150);
            let order: Vec<_> = (0..if seed < 2 { 14_000 } else { 600 })
                .map(|_| random.u64(..keys) * u64::from(random.u8(..5) == 0))
                .collect();
            drain(&order, &Vec::from_iter(0..keys), random.usize(..200_000), random);
        }
    }

    #[test]
    fn a_key_with_few_followers_is_released_without_reading_the_many_of_another() {
        let order: Vec<_> = (0..60_000).map(|number| u64::from(number % 1000 == 0)).collect();
        assert!(drain(&order, &[1], 1 << 20, &mut fastrand::Rng::with_seed(1)) < 10_200);
    }
}
