//! The machine against a model of a coordinator, on a network that loses and delays requests.

use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::{self, *};
use tokio::time::Instant;

use super::machine::{Answer, Call, Identity, Machine, Version};
use crate::error::{Error, ErrorKind};

/// So that the epochs run out in every run.
const LAST_EPOCH: i16 = 7;

struct Coordinator {
    version: Version,
    producer: (i64, i16),
    has_partitions: bool,
    has_group: bool,
    /// The writes and the offset of the open transaction, each as the number of the transaction that made it.
    open: (Vec<u32>, Option<u32>),
    written: Vec<u32>,
    offset: Option<u32>,
}

impl Coordinator {
    fn bump(&mut self) -> Answer {
        let (id, epoch) = self.producer;
        self.producer = if epoch == LAST_EPOCH { (id + 1, 0) } else { (id, epoch + 1) };
        self.close();
        Answer::Identity(self.producer.0, self.producer.1)
    }

    fn close(&mut self) {
        self.open = Default::default();
        self.has_partitions = false;
        self.has_group = false;
    }

    fn serve(&mut self, call: Call, number: u32) -> Result<Answer, ResponseError> {
        use Call::*;
        let Identity { producer_id, epoch, version } = match call {
            Features => return Ok(Answer::Version(self.version)),
            Init => return Ok(self.bump()),
            Check => return Ok(Answer::IsCommitted(self.offset == Some(number))),
            AddPartitions(it) | Write(it) | AddOffsets(it) | Offsets(it) | End(it) => it,
        };
        if (producer_id, epoch) != self.producer {
            return Err(ProducerFenced);
        }
        let is_second = version == Version::Two;
        assert!(!is_second || !matches!(call, AddPartitions(_) | AddOffsets(_)));
        match call {
            AddPartitions(_) => self.has_partitions = true,
            AddOffsets(_) => self.has_group = true,
            Write(_) if is_second || self.has_partitions => self.open.0.push(number),
            Offsets(_) if is_second || self.has_group => self.open.1 = Some(number),
            End(_) if self.open != Default::default() => {
                self.written.append(&mut self.open.0);
                self.offset = self.open.1.or(self.offset);
                self.close();
                return Ok(if is_second { self.bump() } else { Answer::Done });
            }
            _ => return Err(InvalidTxnState),
        }
        Ok(Answer::Done)
    }
}

struct World {
    random: Rng,
    coordinator: Coordinator,
    machine: Machine,
    /// Requests that are still on their way.
    late: Vec<(Call, u32)>,
    now: Instant,
}

impl World {
    fn finish(&mut self, number: u32) {
        let Self { random, coordinator, machine, late, now } = self;
        let silence = || Err(Error::new(ErrorKind::Network, "no answer"));
        while let Some((pause, call)) = machine.next() {
            *now += pause + Duration::from_millis(random.u64(..900));
            for (call, number) in late.extract_if(.., |_| random.u8(..4) == 0) {
                let _ = coordinator.serve(call, number);
            }
            let refuse = |code| Error::broker(code, "call");
            let answer = match random.u8(..40) {
                0 => silence(),
                1 => coordinator.serve(call, number).map_err(refuse).and(silence()),
                2 | 3 => {
                    late.push((call, number));
                    silence()
                }
                4 => Err(refuse(random.choice([ConcurrentTransactions, NotCoordinator, IllegalGeneration]).unwrap())),
                // The coordinator gave up waiting for its own log, which has the entry all the same.
                5 => coordinator.serve(call, number).and(Err(CoordinatorNotAvailable)).map_err(refuse),
                6 => {
                    coordinator.bump();
                    continue;
                }
                _ => coordinator.serve(call, number).map_err(refuse),
            };
            machine.answered(answer, false, *now);
        }
    }
}

#[test]
fn a_transaction_is_whole_or_nothing_and_its_outcome_is_known_whatever_is_lost_or_late() {
    let mut outcomes = [0, 0];
    for seed in 0..500 {
        let coordinator = Coordinator {
            version: if seed % 2 == 0 { Version::One } else { Version::Two },
            producer: (0, 0),
            has_partitions: false,
            has_group: false,
            open: Default::default(),
            written: Vec::new(),
            offset: None,
        };
        let machine = Machine::new(Duration::from_secs(10));
        let mut world =
            World { random: Rng::with_seed(seed), coordinator, machine, late: Vec::new(), now: Instant::now() };
        world.finish(0);
        let mut expected = (Vec::new(), None);
        for number in 1..40 {
            if world.random.u8(..30) == 0 {
                world.coordinator.version = world.random.choice([Version::One, Version::Two]).unwrap();
            }
            let has_writes = world.random.u8(..5) > 0;
            world.machine.begin(has_writes, true, world.now);
            world.finish(number);
            let is_committed = world.machine.outcome().is_ok();
            outcomes[usize::from(is_committed)] += 1;
            if is_committed {
                expected.0.extend(has_writes.then_some(number));
                expected.1 = Some(number);
            }
            let Coordinator { written, offset, open, .. } = &world.coordinator;
            assert_eq!((written, offset), (&expected.0, &expected.1), "seed {seed}, transaction {number}");
            assert_eq!(*open, Default::default(), "seed {seed}: transaction {number} is left open");
        }
    }
    assert!(outcomes.iter().all(|count| *count > 2000), "{outcomes:?}");
}
