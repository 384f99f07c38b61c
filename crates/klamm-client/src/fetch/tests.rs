//! The planner against a model of a broker, with no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError;

use super::digest::digest;
use super::planner::{Answers, Job};
use super::route::Kind;
use super::*;
use crate::batch::{BatchBuilder, BatchHeader, Compression, Headers, RawBatch, Sequence};
use crate::budget::Pool;
use crate::cluster::{Partition, Topic};
use crate::config::Settings;
use crate::engine::Fetched;
use crate::env::Env;
use crate::error::Error;

#[derive(Default)]
struct Log {
    batches: Vec<RawBatch>,
    /// First offset, producer id and the marker's offset.
    aborted: Vec<(i64, i64, i64)>,
    /// The offsets that a reader must get.
    visible: Vec<i64>,
}

impl Log {
    fn end(&self) -> i64 {
        self.batches.last().map_or(0, RawBatch::next_offset)
    }

    fn append(&mut self, builder: &BatchBuilder, producer: Option<i64>, control: bool) -> RawBatch {
        let batch = builder.finish(Compression::None);
        let sequence = Sequence { producer_id: producer.unwrap_or(-1), ..Sequence::NONE };
        let (base_offset, transactional) = (self.end(), producer.is_some());
        let header = BatchHeader { base_offset, leader_epoch: 0, sequence, transactional, control, ..batch.header() };
        self.batches.push_mut(batch.with_header(header)).clone()
    }

    fn data(&mut self, records: usize, bytes: usize, gap: u32, producer: Option<i64>) -> Vec<i64> {
        let mut builder = BatchBuilder::new();
        for _ in 0..records {
            builder.push(0, None, Some(&vec![0; bytes]), Headers::default());
            builder.skip(gap);
        }
        builder.skip(gap);
        offsets(&self.append(&builder, producer, false))
    }

    fn plain(batches: usize, bytes: usize) -> Self {
        let mut log = Self::default();
        log.visible = (0..batches).flat_map(|_| log.data(1, bytes, 0, None)).collect();
        log
    }

    /// Plain and compacted batches, among the transactions of three producers.
    fn random(rng: &mut Rng) -> Self {
        let (mut log, mut open) = (Self::default(), BTreeMap::<i64, Vec<i64>>::new());
        for step in (0..rng.i64(3..60)).rev() {
            let (producer, bytes) = (if step < 3 { step } else { rng.i64(0..5) }, rng.choice([1, 300, 3_000]).unwrap());
            if producer >= 3 {
                let offsets = log.data(rng.usize(..4), bytes, rng.u32(..3), None);
                log.visible.extend(offsets);
            } else if step >= 3 && rng.u8(..3) > 0 {
                open.entry(producer).or_default().extend(log.data(rng.usize(1..4), bytes, 0, Some(producer)));
            } else if let Some(offsets) = open.remove(&producer) {
                let (commits, mut marker) = (rng.bool(), BatchBuilder::new());
                marker.push(0, Some(&[0, 0, 0, commits.into()]), Some(&[0; 6]), Headers::default());
                let at = log.append(&marker, Some(producer), true).base_offset();
                if commits { log.visible.extend(offsets) } else { log.aborted.push((offsets[0], producer, at)) }
            }
        }
        log.visible.sort_unstable();
        log
    }

    /// As Kafka: cut off at the limit, but for the first batch of an answer.
    fn read(&self, offset: i64, limit: usize, is_first: bool) -> Fetched {
        let mut batches = self.batches.iter().filter(|batch| batch.next_offset() > offset).peekable();
        let limit = limit.max(batches.peek().filter(|_| is_first).map_or(0, |batch| batch.bytes().len()));
        let mut records = Vec::new();
        while records.len() < limit
            && let Some(batch) = batches.next()
        {
            records.extend_from_slice(batch.bytes());
        }
        records.truncate(limit);
        let aborted =
            self.aborted.iter().filter(|(.., marker)| *marker >= offset).map(|&(first, producer, _)| (first, producer));
        Fetched {
            referral: None,
            records: records.into(),
            aborted: aborted.collect(),
            log_start: Some(0),
            end: Some(self.end()),
            hides_records: false,
        }
    }
}

fn offsets(batch: &RawBatch) -> Vec<i64> {
    batch.open(usize::MAX).unwrap().records().map(|record| record.unwrap().offset).collect()
}

struct World {
    planner: Planner,
    pool: Pool,
    logs: Vec<Log>,
    topic: Topic,
    jobs: Vec<Job>,
    now: Instant,
}

impl World {
    fn new(logs: Vec<Log>, budget: usize, settings: Settings) -> Self {
        let pool = Budget::new(budget).fetched().clone();
        let partitions = vec![Partition { leader: 1, leader_epoch: 0, replicas: vec![] }; logs.len()];
        let topic = Topic { name: "t".into(), id: Uuid::from_u128(1), partitions };
        let planner = Planner::new(&Env::default(), &settings, &pool, true);
        Self { planner, pool, logs, topic, jobs: Vec::new(), now: Instant::now() }
    }

    fn open(&mut self, partition: usize) -> u64 {
        self.open_for(partition, Traffic::Usual)
    }

    fn open_for(&mut self, partition: usize, traffic: Traffic) -> u64 {
        let target = Target { partition: TopicPartition::new("t", partition as i32), topic_id: self.topic.id };
        let id = self.planner.open(target, Position::at(0), traffic, Arc::default(), self.now);
        self.place();
        id
    }

    fn place(&mut self) {
        self.planner.place(|_| Some(Arc::new(self.topic.clone())));
    }

    /// Plans as the task does, and returns the new jobs' kinds and partitions.
    fn plan(&mut self) -> Vec<(Kind, Vec<i32>)> {
        let plan = self.planner.plan(self.now);
        if plan.needs.is_some() {
            self.planner.give_back();
        }
        let named = |job: &Job| job.fetch.reads.iter().map(|read| read.target.partition.partition).collect();
        let made = plan.jobs.iter().map(|job| (job.kind, named(job))).collect();
        self.jobs.extend(plan.jobs);
        made
    }

    fn answer(&mut self, index: usize, error: Option<ResponseError>) {
        let job = self.jobs.remove(index);
        let mut sent = 0;
        let logs = job.fetch.reads.iter().zip(&job.streams).map(|(read, (_, position))| match error {
            Some(code) => Err(Error::broker(code, "ask")),
            None => Ok((&self.logs[read.target.partition.partition as usize], *position)),
        });
        let mut fetch = |(log, position): (&Log, Position)| {
            let limit = job.fetch.partition_bytes.min(job.fetch.max_bytes.saturating_sub(sent));
            let fetched = log.read(position.offset, limit, sent == 0);
            sent += fetched.records.len();
            digest(fetched, position)
        };
        let answers = match job.kind {
            Kind::Bounds => Answers::Bounds(logs.map(|log| log.map(|(log, _)| (0, log.end()))).collect()),
            Kind::Validate => Answers::EpochEnds(
                logs.map(|log| log.map(|(log, _)| super::offsets::EpochEnd::At(Position::at(log.end())))).collect(),
            ),
            _ => Answers::Fetched(logs.map(|log| log.map(&mut fetch)).collect()),
        };
        self.planner.finish(job, answers, self.now);
    }

    fn answer_kind(&mut self, kind: Kind) {
        self.answer(self.jobs.iter().position(|job| job.kind == kind).unwrap(), None);
    }

    /// Takes one item: the offsets in it, and the position after it.
    fn pop(&mut self, id: u64) -> Option<(Vec<i64>, Option<i64>)> {
        Some(match self.planner.pop(id)?.0 {
            Item::Run(run) => {
                let batches: Vec<_> = batch::split(run).map(Result::unwrap).collect();
                (batches.iter().flat_map(offsets).collect(), batches.last().map(RawBatch::next_offset))
            }
            Item::Event(Event::Advanced(to)) => (vec![], Some(to.offset)),
            Item::Event(Event::Fault(_) | Event::Healed) => (vec![], None),
            Item::Event(event) => panic!("{event:?}"),
        })
    }

    fn event(&mut self, id: u64) -> Option<Event> {
        std::iter::from_fn(|| self.planner.pop(id))
            .find_map(|(item, _)| if let Item::Event(event) = item { Some(event) } else { None })
    }
}

struct Reader {
    id: u64,
    partition: usize,
    position: i64,
    got: Vec<i64>,
}

impl Reader {
    fn take(&mut self, world: &mut World) -> bool {
        let Some((offsets, after)) = world.pop(self.id) else { return false };
        self.got.extend(offsets.into_iter().filter(|offset| *offset >= self.position));
        assert!(after.is_none_or(|after| after > self.position));
        self.position = after.unwrap_or(self.position);
        true
    }
}

#[test]
fn every_committed_record_arrives_once_and_in_order_whatever_happens() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let logs = (0..rng.usize(1..6)).map(|_| Log::random(&mut rng)).collect();
        let partition_fetch_bytes = rng.choice([100, 5_000, 1 << 20]).unwrap();
        let settings = Settings { partition_fetch_bytes, ..Settings::default() };
        let mut world = World::new(logs, rng.choice([0, 20_000, 200_000]).unwrap(), settings);
        let partitions: Vec<_> = (0..rng.usize(1..8)).map(|_| rng.usize(..world.logs.len())).collect();
        let open = |partition| Reader { id: world.open(partition), partition, position: 0, got: vec![] };
        let mut readers: Vec<_> = partitions.into_iter().map(open).collect();
        for _ in 0..200 {
            let (known, which) = (world.jobs.len(), rng.usize(..readers.len()));
            world.plan();
            for job in world.jobs[known..].iter().filter(|job| job.kind != Kind::Bounds) {
                let named: BTreeMap<_, _> = job.fetch.reads.iter().map(|read| (&read.target.partition, ())).collect();
                assert_eq!(named.len(), job.streams.len(), "seed {seed}");
                assert!(
                    job.streams.iter().all(|(id, _)| !world.planner.stream(*id).unwrap().is_paused()),
                    "seed {seed}"
                );
            }
            let reader = &mut readers[which];
            match rng.u8(..12) {
                0 => drop(world.planner.stream(reader.id).unwrap().set_reason(1 << rng.u8(..2), rng.u8(..3) == 0)),
                1 => {
                    reader.position = rng.i64(0..=reader.position);
                    reader.got.retain(|offset| *offset < reader.position);
                    world.planner.stream(reader.id).unwrap().rewind(Position::at(reader.position));
                }
                2 => {
                    let partition = &mut world.topic.partitions[reader.partition];
                    (partition.leader, partition.leader_epoch) = (rng.i32(-1..3), partition.leader_epoch + 1);
                    world.place();
                }
                3 => world.now += Duration::from_millis(rng.u64(..2_000)),
                4..8 if !world.jobs.is_empty() => {
                    world.answer(
                        rng.usize(..world.jobs.len()),
                        (rng.u8(..5) == 0).then_some(ResponseError::NotLeaderOrFollower),
                    );
                }
                _ => drop(reader.take(&mut world)),
            }
        }
        world.topic.partitions.iter_mut().for_each(|partition| partition.leader = 1);
        world.place();
        readers.iter().for_each(|reader| _ = world.planner.stream(reader.id).unwrap().set_reason(!0, false));
        for _ in 0..500 {
            world.now += Duration::from_millis(200);
            world.plan();
            (0..world.jobs.len()).for_each(|_| world.answer(0, None));
            readers.iter_mut().for_each(|reader| while reader.take(&mut world) {});
            if readers.iter().all(|reader| reader.position == world.logs[reader.partition].end()) {
                break;
            }
        }
        for Reader { partition, position, got, .. } in readers {
            assert_eq!((position, &got), (world.logs[partition].end(), &world.logs[partition].visible), "seed {seed}");
        }
        assert_eq!(world.pool.used(), 0, "seed {seed}");
    }
}

#[test]
fn a_long_poll_delays_neither_a_backlog_nor_a_partition_that_has_just_caught_up() {
    let settings = Settings { partition_fetch_bytes: 1_500, ..Settings::default() };
    let mut world = World::new(vec![Log::default(), Log::plain(2, 1_000)], 1 << 20, settings);
    let (_idle, busy) = (world.open(0), world.open(1));
    assert_eq!(world.plan(), [(Kind::CatchUp, vec![0, 1])]);
    world.answer_kind(Kind::CatchUp);
    world.pop(busy).unwrap();
    assert_eq!(world.plan(), [(Kind::LongPoll, vec![0]), (Kind::CatchUp, vec![1])]);
    assert_eq!(world.jobs[1].fetch.wait, Duration::ZERO);
    world.answer_kind(Kind::CatchUp);
    world.pop(busy).unwrap();
    assert_eq!(world.plan(), [(Kind::BriefPoll, vec![1])]);
    world.now += Duration::from_millis(500);
    world.answer_kind(Kind::LongPoll);
    assert_eq!(world.plan(), [(Kind::LongPoll, vec![0, 1])]);

    // The brief poll was taken over, so a record that both polls find is delivered once.
    let late = world.logs[1].data(1, 10, 0, None);
    world.answer_kind(Kind::BriefPoll);
    assert_eq!((world.pop(busy), world.plan()), (None, vec![]));
    world.answer_kind(Kind::LongPoll);
    assert_eq!(world.pop(busy).unwrap().0, late);
    assert_eq!(world.pop(busy), None);
}

#[test]
fn quiet_partitions_have_a_poll_of_their_own() {
    let mut world = World::new((0..3).map(|_| Log::default()).collect(), 1 << 20, Settings::default());
    for (partition, traffic) in [Traffic::Rare, Traffic::Usual, Traffic::Rare].into_iter().enumerate() {
        world.open_for(partition, traffic);
    }
    world.plan();
    (0..world.jobs.len()).for_each(|_| world.answer(0, None));
    assert_eq!(world.plan(), [(Kind::LongPoll, vec![0, 2]), (Kind::LongPoll, vec![1])]);
}

#[test]
fn a_brokers_partitions_are_fetched_ahead_by_less_than_two_fetches() {
    let settings = Settings { fetch_max_bytes: 100_000, ..Settings::default() };
    let mut world = World::new((0..10).map(|_| Log::plain(100, 1_000)).collect(), 64 << 20, settings);
    (0..10).for_each(|partition| _ = world.open(partition));
    while !world.plan().is_empty() {
        world.answer_kind(Kind::CatchUp);
    }
    assert!((50_000..200_000).contains(&world.pool.used()), "{:?}", world.pool);
}

#[test]
fn a_broker_that_answers_polls_at_once_with_nothing_is_not_asked_in_a_loop() {
    let mut world = World::new(vec![Log::default()], 1 << 20, Settings::default());
    world.open(0);
    let mut requests = 0;
    for _ in 0..1_000 {
        world.now += Duration::from_millis(1);
        requests += world.plan().len();
        (0..world.jobs.len()).for_each(|_| world.answer(0, None));
    }
    assert_eq!(requests, 11);
}

#[test]
fn readers_that_take_nothing_stay_within_the_pool_and_each_gets_a_share() {
    let mut world = World::new((0..50).map(|_| Log::plain(20, 9_000)).collect(), 2 << 20, Settings::default());
    let mut ids = Vec::new();
    // Each arrives after the earlier ones have taken what was then their share.
    for partition in 0..50 {
        ids.push(world.open(partition));
        for _ in 0..3 {
            world.plan();
            (0..world.jobs.len()).for_each(|_| world.answer(0, None));
            assert!(world.pool.used() <= world.pool.capacity() + 9_200, "{:?}", world.pool);
        }
    }
    assert!(ids.into_iter().all(|id| world.planner.stream(id).unwrap().queue.bytes() > 0));
}

#[test]
fn an_answer_that_fits_one_partition_goes_to_each_in_turn() {
    let settings = Settings { fetch_max_bytes: 1_000, ..Settings::default() };
    let mut world = World::new((0..8).map(|_| Log::plain(5, 900)).collect(), 1 << 20, settings);
    let ids: Vec<_> = (0..8).map(|partition| world.open(partition)).collect();
    let mut served = Vec::new();
    for _ in 0..16 {
        world.plan();
        world.answer_kind(Kind::CatchUp);
        served.extend((0..8).filter(|partition| world.pop(ids[*partition]).is_some()));
    }
    assert_eq!(served, (0..8).chain(0..8).collect::<Vec<_>>());
}

#[test]
fn a_paused_feed_keeps_its_buffer_until_the_pool_is_wanted() {
    let mut world = World::new(vec![Log::plain(10, 9_000)], 1 << 20, Settings::default());
    let id = world.open(0);
    world.plan();
    world.answer_kind(Kind::CatchUp);
    world.pop(id).unwrap();
    world.planner.stream(id).unwrap().set_reason(1, true);
    assert_eq!(world.plan(), []);
    assert!(world.pool.used() > 80_000);
    world.planner.give_back();
    assert_eq!(world.pool.used(), 0);
    world.planner.stream(id).unwrap().set_reason(1, false);
    world.plan();
    assert_eq!(world.jobs[0].fetch.reads[0].offset, 1);
}

#[test]
fn a_passing_error_becomes_a_fault_only_if_it_lasts_and_a_refusal_at_once() {
    let mut world = World::new(vec![Log::default()], 1 << 20, Settings::default());
    let id = world.open(0);
    let mut after = |seconds, error| {
        world.now += Duration::from_secs(seconds);
        world.plan();
        (0..world.jobs.len()).for_each(|_| world.answer(0, error));
        world.event(id)
    };
    assert!(after(0, Some(ResponseError::NotLeaderOrFollower)).is_none());
    assert!(after(2, Some(ResponseError::NotLeaderOrFollower)).is_none());
    assert!(matches!(after(2, Some(ResponseError::NotLeaderOrFollower)), Some(Event::Fault(_))));
    assert!(after(2, Some(ResponseError::NotLeaderOrFollower)).is_none());
    assert!(matches!(after(2, None), Some(Event::Healed)));
    assert!(matches!(after(2, Some(ResponseError::TopicAuthorizationFailed)), Some(Event::Fault(_))));
}

#[test]
fn a_position_past_the_end_goes_back_to_the_start() {
    let mut world = World::new(vec![Log::plain(3, 10)], 1 << 20, Settings::default());
    let id = world.open(0);
    world.planner.stream(id).unwrap().rewind(Position::at(50));
    world.plan();
    world.answer(0, Some(ResponseError::OffsetOutOfRange));
    world.plan();
    world.answer_kind(Kind::Bounds);
    assert!(matches!(world.event(id), Some(Event::Truncated(Position { offset: 0, .. }))));
}

#[test]
fn a_batch_that_looks_like_a_marker_is_not_passed_over_with_a_bad_crc() {
    let log = Log::plain(3, 10);
    let mut records = log.read(0, usize::MAX, true).records.to_vec();
    records[log.batches[0].bytes().len() + 22] |= 0x20;
    let digest = digest(Fetched { records: records.into(), ..Fetched::default() }, Position::at(0));
    assert_eq!((digest.entries.len(), digest.next.offset), (1, 1));
    assert!(digest.error.unwrap().to_string().contains("CRC"));
}
