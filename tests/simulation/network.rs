//! What becomes of each request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, TxnOffsetCommitRequest,
};
use klamm_testkit::{Action, Api, Request, Rule};
use tokio::time::Instant;

use crate::world::World;

#[derive(Default)]
pub struct Network {
    /// Clients that are never heard again.
    pub killed: BTreeSet<String>,
    /// Clients that are cut off, and until when. A request of theirs is lost, or arrives then.
    pub isolated: BTreeMap<String, Instant>,
    /// Members that were frozen past their session and have not noticed, and until when. Their heartbeats reach no broker.
    pub zombies: BTreeMap<String, Instant>,
    /// The share of requests that go wrong, in percent.
    pub loss: u64,
    /// Topics that refuse writes.
    pub unwritable: BTreeMap<String, ResponseError>,
}

pub fn intercept(world: &Arc<World>) -> Rule {
    let shared = world.clone();
    world.cluster.intercept(move |request| {
        shared.trace((request.broker(), request.frame()));
        shared.count("requests", 1);
        let (what, action) = decide(&shared, request);
        tracing::trace!(?request, what);
        action
    })
}

fn decide(world: &World, request: &Request) -> (&'static str, Action) {
    let (network, client) = (world.network.lock(), request.client_id());
    if network.killed.contains(client) {
        return ("killed", Action::DropRequest);
    }
    if let Some(until) = network.isolated.get(client).filter(|until| **until > Instant::now()) {
        let is_lost = world.pick(&[true, false]);
        return if is_lost { ("lost", Action::DropRequest) } else { ("late", Action::Delay(*until - Instant::now())) };
    }
    if network.zombies.get(client).is_some_and(|until| *until > Instant::now())
        && let Some(answer) = reassure(request)
    {
        return ("reassured", answer);
    }
    if let Some(commit) = request.decode::<TxnOffsetCommitRequest>().filter(|_| !world.setup.is_fenced) {
        let nameless = commit.with_generation_id(-1).with_member_id("".into()).with_group_instance_id(None);
        return ("unfenced", Action::replace(request, &nameless));
    }
    if world.number(..100) < network.loss {
        return match world.number(..7) {
            0 => ("cut", Action::Cut),
            1 => ("response cut", Action::CutResponse),
            2 => ("lost", Action::DropRequest),
            3 => ("response lost", Action::DropResponse),
            4 => ("late", Action::Delay(world.millis(..8_000))),
            5 => ("response late", Action::DelayResponse(world.millis(..8_000))),
            _ => ("refused", passing_error(world, request.api()).map_or(Action::Cut, |it| Action::Error(it.code()))),
        };
    }
    let is_written = |(topic, _): &(&String, _)| request.api() == Api::Produce && request.names_topic(topic);
    if let Some((topic, error)) = network.unwritable.iter().find(is_written) {
        return ("unwritable", Action::TopicError(topic.clone(), error.code()));
    }
    // With no delay, a request and its response would be one step that nothing could come between.
    let latency = world.millis(1..30);
    ("", if world.pick(&[true, false]) { Action::Delay(latency) } else { Action::DelayResponse(latency) })
}

/// The answer that keeps a member thinking that it is one.
fn reassure(request: &Request) -> Option<Action> {
    if request.api() == Api::Heartbeat {
        return Some(Action::answer::<HeartbeatRequest>(request, &Default::default()));
    }
    let beat = request.decode::<ConsumerGroupHeartbeatRequest>().filter(|beat| beat.member_epoch > 0)?;
    let answer = ConsumerGroupHeartbeatResponse::default().with_member_epoch(beat.member_epoch);
    Some(Action::answer::<ConsumerGroupHeartbeatRequest>(request, &answer.with_heartbeat_interval_ms(3000)))
}

/// An error that a healthy Kafka gives now and then.
fn passing_error(world: &World, api: Api) -> Option<ResponseError> {
    use Api::*;
    let errors: &[_] = match api {
        Produce => &[NotLeaderOrFollower, NotEnoughReplicas, RequestTimedOut, KafkaStorageError],
        Fetch | ListOffsets => &[NotLeaderOrFollower, OffsetNotAvailable, UnknownLeaderEpoch, KafkaStorageError],
        FindCoordinator => &[CoordinatorNotAvailable],
        JoinGroup
        | SyncGroup
        | Heartbeat
        | LeaveGroup
        | ConsumerGroupHeartbeat
        | OffsetCommit
        | OffsetFetch
        | InitProducerId => &[NotCoordinator, CoordinatorNotAvailable, CoordinatorLoadInProgress],
        AddPartitionsToTxn | AddOffsetsToTxn | TxnOffsetCommit | EndTxn => {
            &[NotCoordinator, CoordinatorNotAvailable, CoordinatorLoadInProgress, ConcurrentTransactions]
        }
        _ => return None,
    };
    Some(world.pick(errors))
}
