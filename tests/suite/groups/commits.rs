//! Commits are stored and read back right, whatever the group is going through.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::OffsetFetchRequest;
use klamm::{DeadLetters, Handle};
use parking_lot::Mutex;
use support::{Action, Api, eventually, within};

use super::crew::{Crew, Protocol, stop};

/// A member that costs little. Twenty with dead-letter topics would starve the tests that share their I/O thread.
async fn start_light(crew: &Crew, name: &str) -> Handle {
    let pipeline = crew.pipeline(async |_, _| Ok(())).dead_letters(DeadLetters::hold());
    let config = crew.config(name, &[("heartbeat.interval.ms", "1000"), ("fetch.max.wait.ms", "5000")]);
    within("the start", pipeline.spawn(config)).await.unwrap()
}

/// Leaves the group with commits at 5 and a backlog up to 10.
async fn commit_half(crew: &Crew) {
    crew.send(5).await;
    let first = start_light(crew, "first").await;
    crew.committed(5).await;
    stop([first]).await;
    crew.send(5).await;
}

pub async fn commits_that_race_rebalances_repeat_no_record(protocol: Protocol) {
    let crew = Crew::new(protocol, 6).await;
    let often = [("auto.commit.interval.ms", "10")];
    let (a, b) = (crew.start("a", &often).await, crew.start("b", &often).await);
    let churn = async {
        for _ in 0..3 {
            let c = crew.start("c", &often).await;
            crew.balanced(&[&a, &b, &c]).await;
            stop([c]).await;
        }
        crew.balanced(&[&a, &b]).await;
    };
    let (sent, ()) = crew.with_traffic(Duration::from_millis(50), churn).await;
    crew.handled_once(0..sent).await;
    assert_eq!((a.status().commit_failures, b.status().commit_failures), (0, 0));
    stop([a, b]).await;
}

pub async fn a_failed_read_of_the_commit_is_not_taken_for_no_commit(protocol: Protocol) {
    let crew = Crew::new(protocol, 2).await;
    commit_half(&crew).await;
    let log = crew.kafka.observe();
    let mut reads = 0;
    let _rule = crew.kafka.intercept(move |request| {
        if request.api() != Api::OffsetFetch || request.client_id() != "a" {
            return Action::Pass;
        }
        reads += 1;
        match reads {
            1 => Action::Error(CoordinatorLoadInProgress.code()),
            2 => Action::Error(NotCoordinator.code()),
            3 => Action::Error(StaleMemberEpoch.code()),
            4 => Action::CutResponse,
            5 => Action::rewrite::<OffsetFetchRequest>(request, |response| {
                let topics = response.groups.iter_mut().flat_map(|group| &mut group.topics);
                for row in topics.flat_map(|topic| &mut topic.partitions) {
                    (row.committed_offset, row.error_code) = (-1, UnstableOffsetCommit.code());
                }
            }),
            _ => Action::Pass,
        }
    });
    let a = crew.start("a", &[]).await;
    crew.handled_once(0..10).await;
    let requests = log.requests();
    let ours = requests.iter().filter(|request| request.client_id() == "a");
    let before_fetching = ours.take_while(|request| request.api() != Api::Fetch || !request.names_topic(&crew.topic));
    assert!(before_fetching.filter(|request| request.api() == Api::OffsetFetch).count() >= 6);
    stop([a]).await;
}

pub async fn twenty_members_that_start_together_resume_at_the_commits(protocol: Protocol) {
    let crew = Crew::new(protocol, 20).await;
    commit_half(&crew).await;
    let members = join_all((0..20).map(|_| start_light(&crew, "one-of-twenty"))).await;
    crew.balanced(&members.iter().collect::<Vec<_>>()).await;
    crew.handled_once(0..10).await;
    join_all(members.into_iter().map(|member| stop([member]))).await;
}

pub async fn a_commit_is_retried_through_errors_that_pass(protocol: Protocol) {
    let crew = Crew::new(protocol, 2).await;
    let a = crew.start("a", &[]).await;
    crew.balanced(&[&a]).await;
    let stale = if protocol == Protocol::Classic { RebalanceInProgress } else { StaleMemberEpoch };
    let codes = [stale, NotCoordinator, CoordinatorLoadInProgress, CoordinatorNotAvailable, RequestTimedOut];
    let faults = Arc::new(Mutex::new(Vec::from(codes.map(|code| Action::Error(code.code())))));
    faults.lock().push(Action::Cut);
    let left = faults.clone();
    let _rule = crew.kafka.intercept(move |request| match request.api() {
        Api::OffsetCommit => left.lock().pop().unwrap_or(Action::Pass),
        _ => Action::Pass,
    });
    crew.send(5).await;
    crew.handled_once(0..5).await;
    eventually("every fault to be met", async || faults.lock().is_empty()).await;
    assert_eq!(a.status().commit_failures, 0);
    stop([a]).await;
}
