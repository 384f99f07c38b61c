//! A harness that plays the coordinator and the runtime, and checks the machine's promises at every step.

mod scripted;
mod seeded;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{ConsumerGroupHeartbeatResponse, JoinGroupResponse, SyncGroupResponse};
use uuid::Uuid;

use super::*;
use crate::config::Assignor;
use crate::error::ErrorKind;
use crate::group::Tenure;
use crate::group::payload::{self, Subscription};
use crate::partition::{Position, TopicPartition};

const SESSION: Duration = Duration::from_secs(9);
const TOPIC_ID: Uuid = Uuid::from_u128(1);
const PARTITIONS: i32 = 6;

struct Harness {
    machine: Machine,
    now: Instant,
    /// What is in flight on each connection, and since when.
    calls: [Option<(Call, Instant)>; 2],
    /// What the coordinator answers with.
    assignor: &'static str,
    generation: i32,
    target: BTreeSet<i32>,
    /// When the last call that the coordinator accepted was sent.
    accepted: Instant,
    /// The last generation that came with an assignment.
    settled: i32,
    /// By partition.
    live: BTreeMap<i32, Tenure>,
    revoking: Vec<Tenure>,
    lost: usize,
    last_tenure: u64,
    offsets: i64,
    stored: BTreeMap<i32, i64>,
    failure: Option<Error>,
}

impl Harness {
    fn new(protocol: GroupProtocol, instance_id: Option<&str>) -> Self {
        let rules = Rules {
            group: "g".into(),
            topics: vec!["t".into()],
            protocol,
            assignors: vec![Assignor::CooperativeSticky, Assignor::Range],
            remote_assignor: None,
            instance_id: instance_id.map(str::to_owned),
            session_timeout: SESSION,
            heartbeat_interval: SESSION / 3,
            rebalance_timeout: SESSION * 30,
        };
        let now = Instant::now();
        let mut harness = Self {
            machine: Machine::new(Arc::new(rules), 1, now),
            now,
            calls: [None, None],
            assignor: "cooperative-sticky",
            generation: 1,
            target: (0..3).collect(),
            accepted: now,
            settled: NO_GENERATION,
            live: BTreeMap::new(),
            revoking: Vec::new(),
            lost: 0,
            last_tenure: 0,
            offsets: 0,
            stored: BTreeMap::new(),
            failure: None,
        };
        harness.machine.metadata(|_| Some((TOPIC_ID, PARTITIONS)));
        harness.turn();
        harness
    }

    /// What the driver does after each input.
    fn turn(&mut self) {
        self.machine.tick(self.now);
        while let Some(output) = self.machine.next_output() {
            self.take(output);
        }
        assert!(self.live.is_empty() || self.now < self.accepted + SESSION, "owns partitions past its session");
        for role in ConnectionRole::BOTH.into_iter().filter(|&role| !self.machine.awaits(role)) {
            self.calls[role as usize] = None;
        }
        for role in ConnectionRole::BOTH {
            if let Some(call) = self.machine.next_call(self.now, role) {
                self.check(&call);
                assert!(self.calls[role as usize].replace((call, self.now)).is_none(), "two calls on one role");
            }
        }
    }

    fn take(&mut self, output: Output) {
        match output {
            Output::Admitted => {}
            Output::Assigned(tenures) => {
                for tenure in tenures {
                    assert!(tenure.id > std::mem::replace(&mut self.last_tenure, tenure.id));
                    assert!(self.live.insert(tenure.partition.partition, tenure).is_none(), "two tenures at once");
                }
            }
            Output::Revoked(tenures) => {
                assert!(tenures.iter().all(|tenure| self.live.get(&tenure.partition.partition) == Some(tenure)));
                assert!(std::mem::replace(&mut self.revoking, tenures).is_empty(), "two revocations at once");
            }
            Output::Lost(tenures) => {
                self.lost += tenures.len();
                self.revoking.retain(|tenure| !tenures.contains(tenure));
                self.end(tenures);
            }
            Output::Failed(error) => self.failure = Some(error),
        }
    }

    fn end(&mut self, tenures: Vec<Tenure>) {
        for tenure in tenures {
            assert_eq!(self.live.remove(&tenure.partition.partition), Some(tenure));
        }
    }

    fn check(&mut self, call: &Call) {
        match call {
            Call::Join(request) => {
                assert!(self.revoking.is_empty(), "rejoined before the release");
                assert!(!matches!(self.call(ConnectionRole::Steady), Some(Call::Commit(_))), "a join races a commit");
                let claims = Subscription::decode(&request.protocols[0].metadata).unwrap().owned;
                assert!(claims.iter().map(|it| &it.partition).eq(self.live.keys()));
            }
            Call::Reconcile(request) if request.member_epoch >= 0 => {
                let topics = request.topic_partitions.as_ref().unwrap();
                let reported: BTreeSet<_> = topics.iter().flat_map(|topic| &topic.partitions).collect();
                assert!(self.live.keys().all(|index| reported.contains(index)), "reported released too early");
                assert!(request.member_epoch > 0 || reported.is_empty());
            }
            Call::Commit(request) => {
                assert!(
                    matches!(self.call(ConnectionRole::Rebalance), None | Some(Call::Describe)),
                    "a commit races a rebalance"
                );
                assert_eq!(request.generation_id_or_member_epoch, self.settled);
                for row in &request.topics[0].partitions {
                    let tenure = self.live.get(&row.partition_index).map(|tenure| tenure.id.to_string());
                    assert_eq!(row.committed_metadata.as_deref(), tenure.as_deref(), "a commit outlived its tenure");
                }
            }
            _ => {}
        }
    }

    fn call(&self, role: ConnectionRole) -> Option<&Call> {
        self.calls[role as usize].as_ref().map(|(call, _)| call)
    }

    /// Answers the call in `role`, if there is one: with success, or with `error`.
    fn answer(&mut self, role: ConnectionRole, error: Option<ResponseError>) {
        let Some((call, sent)) = self.calls[role as usize].take() else { return };
        let code = error.map_or(0, |error| error.code());
        let is_heartbeat = matches!(call, Call::Heartbeat(_));
        if error.is_none() && !matches!(call, Call::Describe | Call::Commit(_))
            || is_heartbeat && error == Some(ResponseError::RebalanceInProgress)
        {
            self.accepted = self.accepted.max(sent);
        }
        let answer = match call {
            Call::Join(_) => Answer::Join(
                JoinGroupResponse::default()
                    .with_error_code(code)
                    .with_member_id("me".into())
                    .with_leader("another".into())
                    .with_generation_id(self.generation)
                    .with_protocol_name(Some(self.assignor.into())),
            ),
            Call::Sync(request) => {
                self.settled = if code == 0 { request.generation_id } else { self.settled };
                let share = self.target.iter().map(|&index| TopicPartition::new("t", index)).collect();
                Answer::Sync(
                    SyncGroupResponse::default()
                        .with_error_code(code)
                        .with_assignment(payload::encode_assignment(&share)),
                )
            }
            Call::Reconcile(_) => {
                self.settled = if code == 0 { self.generation } else { self.settled };
                let topic = TopicPartitions::default()
                    .with_topic_id(TOPIC_ID)
                    .with_partitions(self.target.iter().copied().collect());
                Answer::Reconcile(
                    ConsumerGroupHeartbeatResponse::default()
                        .with_error_code(code)
                        .with_member_epoch(self.generation)
                        .with_heartbeat_interval_ms(3_000)
                        .with_assignment(Some(Assignment::default().with_topic_partitions(vec![topic]))),
                )
            }
            Call::Commit(request) => {
                let rows = request.topics[0].partitions.iter().map(|row| {
                    if code == 0 {
                        let before = self.stored.insert(row.partition_index, row.committed_offset);
                        assert!(before <= Some(row.committed_offset), "commits out of order");
                    }
                    OffsetCommitResponsePartition::default()
                        .with_partition_index(row.partition_index)
                        .with_error_code(code)
                });
                let topic =
                    OffsetCommitResponseTopic::default().with_name(text("t").into()).with_partitions(rows.collect());
                Answer::Commit(OffsetCommitResponse::default().with_topics(vec![topic]))
            }
            Call::Describe => Answer::Describe(Default::default()),
            Call::Heartbeat(_) => Answer::Heartbeat(code),
            Call::Leave { .. } => Answer::Leave(code),
            Call::Count { .. } => unreachable!("another member leads"),
        };
        self.reply(role, Ok(answer));
    }

    fn cut(&mut self, role: ConnectionRole) {
        self.reply(role, Err(Error::new(ErrorKind::Network, "cut")));
    }

    fn reply(&mut self, role: ConnectionRole, answer: Result<Answer>) {
        self.calls[role as usize] = None;
        self.machine.answered(self.now, role, answer);
        self.turn();
    }

    /// Sleeps until the machine's own deadline, so that a deadline which it forgets shows as a stall.
    fn sleep(&mut self) {
        self.now = self.machine.deadline(self.now).expect("a deadline");
        self.turn();
    }

    /// Answers everything with success for a while.
    fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            match ConnectionRole::BOTH.into_iter().find(|&role| self.call(role).is_some()) {
                Some(role) => self.answer(role, None),
                None => self.sleep(),
            }
        }
        ConnectionRole::BOTH.into_iter().for_each(|role| self.answer(role, None));
    }

    /// The coordinator has a new assignment, and the next heartbeat hears of it.
    fn rebalance_to(&mut self, target: &[i32]) {
        (self.target, self.generation) = (target.iter().copied().collect(), self.generation + 1);
        while !matches!(self.call(ConnectionRole::Steady), Some(Call::Heartbeat(_) | Call::Reconcile(_))) {
            if self.call(ConnectionRole::Steady).is_some() {
                self.answer(ConnectionRole::Steady, None)
            } else {
                self.sleep()
            }
        }
        self.answer(
            ConnectionRole::Steady,
            self.machine.classic.is_some().then_some(ResponseError::RebalanceInProgress),
        );
    }

    fn release(&mut self) {
        let released = std::mem::take(&mut self.revoking);
        self.end(released);
        self.machine.released(self.now);
        self.turn();
    }

    /// Commits an offset higher than any before, and gives it with the place where its result will be.
    fn commit(&mut self, tenure: &Tenure) -> (i64, oneshot::Receiver<Vec<Result<()>>>) {
        self.offsets += 1;
        let (reply, results) = oneshot::channel();
        let (partition, position) = (tenure.partition.clone(), Position::at(self.offsets));
        self.machine
            .commit(vec![Commit { tenure: tenure.id, partition, position, metadata: tenure.id.to_string() }], reply);
        self.turn();
        (self.offsets, results)
    }

    fn leave(&mut self) {
        self.machine.leave(self.now);
        self.live.clear();
        self.turn();
    }

    fn owned(&self) -> Vec<i32> {
        self.live.keys().copied().collect()
    }
}
