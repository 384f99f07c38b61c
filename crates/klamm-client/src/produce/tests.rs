//! The dispatcher against a model of a broker, with no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::{self, *};
use uuid::Uuid;

use super::batcher::Batcher;
use super::dispatcher::{Dispatcher, Request};
use super::identity::{Identities, Numbering};
use super::queue::Queue;
use super::*;
use crate::batch::{Compression, HeaderBuf, RawBatch};
use crate::budget::Pool;
use crate::cluster::{Partition, Topic};
use crate::env::Env;
use crate::error::{Error, ErrorKind};

/// One partition of a broker, with Kafka's rules for sequences.
#[derive(Default)]
struct Log {
    batches: Vec<RawBatch>,
    /// Each producer's last batch: its first sequence and its count.
    producers: BTreeMap<i64, (i32, i32)>,
}

impl Log {
    fn append(&mut self, batch: &RawBatch, max_bytes: usize) -> Result<(), ResponseError> {
        let Sequence { producer_id, first, .. } = batch.header().sequence;
        if batch.bytes().len() > max_bytes {
            return Err(MessageTooLarge);
        }
        if batch.open(usize::MAX).unwrap().records().any(|record| record.unwrap().key.is_none()) {
            return Err(InvalidRecord);
        }
        match self.producers.get(&producer_id) {
            Some(last) if *last == (first, batch.count()) => return Ok(()),
            Some((last, count)) if last + count != first => return Err(OutOfOrderSequenceNumber),
            None if first != 0 => return Err(UnknownProducerId),
            _ => {}
        }
        self.producers.insert(producer_id, (first, batch.count()));
        self.batches.push(batch.clone());
        Ok(())
    }

    /// Tests put each record's tag in its timestamp.
    fn tags(&self) -> Vec<i64> {
        let tags = |batch: &RawBatch| -> Vec<_> {
            batch.open(usize::MAX).unwrap().records().map(|record| record.unwrap().timestamp).collect()
        };
        self.batches.iter().flat_map(tags).collect()
    }
}

struct World {
    dispatcher: Dispatcher,
    destination: Destination,
    pool: Pool,
    topic: Topic,
    logs: Vec<Log>,
    max_bytes: usize,
    requests: Vec<Request>,
    producer_ids: i64,
    now: Instant,
}

impl World {
    fn new(partitions: usize, max_bytes: usize, max_is_known: bool) -> Self {
        Self::in_codec(Compression::None, partitions, max_bytes, max_is_known)
    }

    fn in_codec(codec: Compression, partitions: usize, max_bytes: usize, max_is_known: bool) -> Self {
        let pool = Budget::new(1 << 20).outbound().clone();
        let env = Env::default();
        let batcher = Batcher {
            codec,
            strongest: Compression::Zstd,
            request_limit: None,
            id_bytes: 0,
            is_transactional: false,
            has_many_cores: true,
            pool: pool.clone(),
            env,
        };
        let partition = Partition { leader: 1, leader_epoch: 0, replicas: vec![] };
        let topic = Topic { name: "t".into(), id: Uuid::nil(), partitions: vec![partition] };
        let destination = Destination::new(0, &topic, max_is_known.then_some(max_bytes));
        let mut dispatcher = Dispatcher::new(batcher);
        dispatcher.register(std::slice::from_ref(&destination));
        let (logs, requests, now) = (Vec::new(), Vec::new(), Instant::now());
        let mut world = Self { dispatcher, destination, pool, topic, logs, max_bytes, requests, producer_ids: 0, now };
        world.create(partitions);
        world
    }

    fn create(&mut self, partitions: usize) {
        self.topic.id = Uuid::from_u128(self.topic.id.as_u128() + 1);
        self.topic.partitions = vec![self.topic.partitions[0].clone(); partitions];
        self.logs = (0..partitions).map(|_| Log::default()).collect();
        self.place();
    }

    fn place(&mut self) {
        self.dispatcher.place(|_| Some(Arc::new(self.topic.clone())));
    }

    fn send(&mut self, queue: &Arc<Queue>, partition: i32, tag: i64, record: Outgoing<'_>) {
        if let Some(source) = queue.push(&self.destination, partition, &Outgoing { timestamp: tag, ..record }, tag) {
            self.dispatcher.enlist(source);
        }
    }

    fn plan(&mut self) {
        self.requests.extend(self.dispatcher.plan(self.now).requests);
        if self.dispatcher.identities.wanted {
            self.producer_ids += 1;
            self.dispatcher
                .identified(Ok(Sequence { producer_id: self.producer_ids, producer_epoch: 0, first: 0 }), self.now);
        }
    }

    fn answer(&mut self, index: usize, arrives: bool, returns: bool) {
        let request = self.requests.remove(index);
        let outcomes = request.batches.iter().map(|(target, batch)| {
            let lost = || Error::new(ErrorKind::Network, "lost");
            let outcome = match self.logs.get_mut(target.partition.partition as usize) {
                _ if !arrives => return Err(lost()),
                Some(log) if target.topic_id == self.topic.id => log.append(batch.raw(), self.max_bytes),
                _ => Err(UnknownTopicId),
            };
            if returns { outcome.map(|()| -1).map_err(|code| Error::broker(code, "write")) } else { Err(lost()) }
        });
        let outcomes = outcomes.collect();
        self.dispatcher.finish(request, outcomes, self.now);
    }

    fn settle(&mut self, rounds: usize) {
        for _ in 0..rounds {
            self.now += Duration::from_millis(250);
            self.plan();
            (0..self.requests.len()).for_each(|_| self.answer(0, true, true));
        }
    }
}

fn record(value: &[u8]) -> Outgoing<'_> {
    Outgoing { key: Some(b"k"), value: Some(value), ..Outgoing::default() }
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[test]
fn no_acknowledged_record_is_lost_or_overtaken_whatever_happens() {
    for seed in 0..200 {
        let (mut rng, forgetful) = (Rng::with_seed(seed), seed % 2 == 0);
        let codec = if seed % 4 < 2 { Compression::None } else { Compression::Lz4 };
        let mut world = World::in_codec(codec, rng.usize(1..4), 2_000, rng.bool());
        let queues: Vec<_> = (0..3).map(|_| Queue::new(false, &world.pool)).collect();
        let mut sent: Vec<(usize, usize)> = Vec::new();
        for _ in 0..150 {
            world.plan();
            let partition = rng.usize(..world.logs.len());
            match rng.u8(..12) {
                0 if forgetful => world.logs[partition].producers.clear(),
                1 if forgetful => world.max_bytes = rng.usize(700..3_000),
                2 => {
                    world.topic.partitions[partition].leader = rng.i32(-1..3);
                    world.place();
                }
                3 => world.now += Duration::from_millis(rng.u64(..2_000)),
                4..8 if !world.requests.is_empty() => {
                    world.answer(rng.usize(..world.requests.len()), rng.u8(..5) > 0, rng.u8(..4) > 0)
                }
                _ => {
                    let writer = rng.usize(..3);
                    world.send(
                        &queues[writer],
                        partition as i32,
                        sent.len() as i64,
                        record(&noise(rng.choice([5, 500]).unwrap())),
                    );
                    sent.push((writer, partition));
                }
            }
            if rng.u8(..10) == 0 {
                let stored: BTreeSet<_> = world.logs.iter().flat_map(Log::tags).collect();
                let settled = |(tag, (writer, _)): &(i64, &(usize, usize))| {
                    queues[*writer].lowest_pending().is_none_or(|lowest| *tag < lowest)
                };
                assert!((0..).zip(&sent).filter(settled).all(|(tag, _)| stored.contains(&tag)), "seed {seed}");
            }
        }
        world.topic.partitions.iter_mut().for_each(|partition| partition.leader = 1);
        world.place();
        world.settle(150);
        assert!(queues.iter().all(|queue| queue.lowest_pending().is_none() && queue.fault().is_none()), "seed {seed}");
        assert_eq!(world.pool.used(), 0, "seed {seed}");
        for (partition, log) in world.logs.iter().enumerate() {
            let (mut tags, mut seen) = (log.tags(), BTreeSet::new());
            // Only a broker that forgets, or changes its mind, can be made to store a record twice.
            tags.retain(|tag| seen.insert(*tag) || !forgetful);
            for writer in 0..3 {
                let is_theirs = |tag: &i64| sent[*tag as usize] == (writer, partition);
                let expected: Vec<_> = (0..sent.len() as i64).filter(is_theirs).collect();
                assert_eq!(tags.iter().copied().filter(is_theirs).collect::<Vec<_>>(), expected, "seed {seed}");
            }
        }
    }
}

#[test]
fn many_writers_share_batches_that_fill_the_topics_limit() {
    let mut world = World::new(1, 10_000, true);
    let queues: Vec<_> = (0..20).map(|_| Queue::new(false, &world.pool)).collect();
    (0..100).for_each(|tag| world.send(&queues[tag % 20], 0, tag as i64, record(&noise(700))));
    world.settle(9);
    assert_eq!(world.logs[0].batches.iter().map(RawBatch::count).collect::<Vec<_>>(), [13, 13, 13, 13, 13, 13, 13, 9]);
}

#[test]
fn a_large_record_is_compressed_then_stripped_then_held_and_blocks_nobody_else() {
    let mut world = World::new(1, 2_000, true);
    let (large, other) = (Queue::new(false, &world.pool), Queue::new(false, &world.pool));
    let mut diagnostics = HeaderBuf::default();
    diagnostics.push("why", Some(&noise(3_000)[2_500..]));
    for (tag, value) in (0..).zip([vec![b'x'; 50_000], noise(1_800), noise(2_200)]) {
        world.send(&large, 0, tag, Outgoing { optional_headers: diagnostics.as_headers(), ..record(&value) });
    }
    world.settle(20);
    world.send(&other, 0, 3, record(b"small"));
    world.settle(5);
    let headers = |batch: &RawBatch| batch.open(usize::MAX).unwrap().records().next().unwrap().unwrap().headers.len();
    assert_eq!(world.logs[0].tags(), [0, 1, 3]);
    assert_eq!(world.logs[0].batches.iter().map(headers).collect::<Vec<_>>(), [1, 0, 0]);
    assert_eq!((large.lowest_pending(), other.fault().is_none()), (Some(2), true));

    let fault = large.fault().unwrap().to_string();
    world.max_bytes = fault.rsplit_once("max.message.bytes=").unwrap().1.parse().unwrap();
    world.settle(20);
    assert_eq!((large.lowest_pending(), large.fault().is_none()), (None, true));
    assert_eq!(headers(world.logs[0].batches.last().unwrap()), 1);
}

#[test]
fn an_invalid_record_in_a_shared_batch_faults_only_its_writer() {
    let mut world = World::new(1, 1 << 20, true);
    let queues: Vec<_> = (0..8).map(|_| Queue::new(false, &world.pool)).collect();
    (0..8).for_each(|tag| {
        world.send(&queues[tag], 0, tag as i64, Outgoing { key: (tag != 5).then_some(b"k"), ..record(&[0; 100]) })
    });
    world.settle(20);
    assert_eq!(world.logs[0].tags(), [0, 1, 2, 3, 4, 6, 7]);
    assert_eq!(
        queues.iter().map(|queue| queue.fault().and_then(|fault| fault.code())).collect::<Vec<_>>()[4..7],
        [None, Some(InvalidRecord), None]
    );
}

#[test]
fn a_topic_recreated_with_fewer_partitions_gets_what_was_pending_under_a_new_identity() {
    let mut world = World::new(3, 1 << 20, true);
    let queue = Queue::new(false, &world.pool);
    (0..3).for_each(|tag| world.send(&queue, tag, tag.into(), record(b"old")));
    world.settle(2);
    (3..6).for_each(|tag| world.send(&queue, tag, tag.into(), record(b"pending")));
    world.plan();
    world.create(2);
    world.send(&queue, 2, 6, record(b"new"));
    world.settle(5);
    assert_eq!([world.logs[0].tags(), world.logs[1].tags()], [vec![3, 5, 6], vec![4]]);
    assert_eq!(world.logs[0].batches[0].header().sequence, Sequence { producer_id: 2, producer_epoch: 0, first: 0 });
}

#[test]
fn a_pinned_identity_faults_where_another_would_be_taken() {
    let mut world = World::new(1, 1 << 20, true);
    world.dispatcher.identities.pin(Sequence { producer_id: 77, producer_epoch: 0, first: 0 });
    let queue = Queue::new(false, &world.pool);
    world.send(&queue, 0, 0, record(b"first"));
    world.settle(2);
    world.logs[0].producers.clear();
    world.send(&queue, 0, 1, record(b"second"));
    world.settle(20);
    assert_eq!((world.logs[0].tags(), world.producer_ids), (vec![0], 0));
    assert_eq!(queue.fault().unwrap().code(), Some(UnknownProducerId));
}

#[test]
fn the_sequence_wraps_to_zero() {
    let (mut identities, mut numbering) = (Identities::default(), Numbering::default());
    identities.learn(Sequence { producer_id: 1, producer_epoch: 0, first: i32::MAX - 1 });
    numbering.next(&mut identities).unwrap();
    numbering.advance(5);
    assert_eq!(numbering.next(&mut identities).unwrap().unwrap().first, 3);
}

#[test]
fn only_a_large_stream_waits_for_more_records_and_not_for_long() {
    // The sizes of a request and of what comes during it, and whether that then waits.
    for (first, next, waits) in
        [(100, 100, false), (33_000, 100, false), (100, 33_000, false), (33_000, 33_000, true), (33_000, 50_000, false)]
    {
        let mut world = World::new(1, 1 << 20, true);
        let queue = Queue::new(false, &world.pool);
        world.send(&queue, 0, 0, record(&noise(first)));
        world.plan();
        world.plan();
        world.send(&queue, 0, 1, record(&noise(next)));
        world.answer(0, true, true);
        let plan = world.dispatcher.plan(world.now);
        assert_eq!((plan.requests.is_empty(), plan.deadline.is_some()), (waits, waits), "{first}, then {next}");
        world.requests.extend(plan.requests);
        world.now += Duration::from_millis(20);
        world.plan();
        world.answer(0, true, true);
        assert_eq!(world.logs[0].tags(), [0, 1]);
    }
}

#[test]
fn a_request_fits_however_badly_its_batches_compress() {
    for codec in [Compression::None, Compression::Lz4] {
        let mut world = World::in_codec(codec, 12, 1 << 20, true);
        let queue = Queue::new(false, &world.pool);
        (0..12).for_each(|tag| world.send(&queue, tag, tag.into(), record(&noise(300_000))));
        world.plan();
        world.plan();
        let bytes =
            |request: &Request| request.batches.iter().map(|(_, batch)| batch.raw().bytes().len()).sum::<usize>();
        assert!(world.requests.len() > 1 && world.requests.iter().all(|request| bytes(request) < 1_000_000), "{codec}");
        world.settle(3);
        assert_eq!(Vec::from_iter(world.logs.iter().flat_map(Log::tags)), Vec::from_iter(0..12), "{codec}");
    }
}
