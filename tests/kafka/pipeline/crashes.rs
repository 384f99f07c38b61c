//! `quarantine_crashes`, with records that really abort the process.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;

use klamm_client::group::committed_offsets;
use klamm_client::partition::TopicPartition;
use support::{Payment, eventually};
use tokio::process::Child;

use crate::PARTITIONS;
use crate::fleet::{Fleet, stop};

const RECORDS: i64 = 40;
const SIGABRT: i32 = 6;

/// A backlog in every partition, with a killer at each of these partitions and offsets.
async fn backlog(killers: &[(i32, i64)]) -> Fleet {
    let fleet = Fleet::new().await;
    let payment = |place: (i32, i64)| {
        let good = Payment::new(place.1);
        let payment = if killers.contains(&place) { Payment { id: "abort".into(), ..good } } else { good };
        fleet.job.payments.message(&payment).on(place.0)
    };
    fleet.job.send(places().map(payment)).await;
    fleet
}

fn places() -> impl Iterator<Item = (i32, i64)> {
    (0..PARTITIONS).flat_map(|partition| (0..RECORDS).map(move |offset| (partition, offset)))
}

/// A static member, so that no start waits for the session of the process that died.
fn spawn(fleet: &Fleet, options: &[&str], commit_interval_ms: &str) -> Child {
    let settings = [("KAFKA_GROUP_INSTANCE_ID", "only"), ("KAFKA_AUTO_COMMIT_INTERVAL_MS", commit_interval_ms)];
    // A core dump lands in the working directory.
    fleet.command().arg("quarantine").args(options).envs(settings).current_dir(std::env::temp_dir()).spawn().unwrap()
}

/// The offset and the metadata that the group has stored.
async fn commit(fleet: &Fleet, partition: i32) -> (i64, String) {
    let (job, partition) = (&fleet.job, [TopicPartition::new(&*fleet.job.topic, partition)]);
    let stored = committed_offsets(job.kafka.client(), &job.group, &partition).await.unwrap().remove(0).unwrap();
    (stored.position.offset, stored.metadata)
}

/// Whether the process has died, which must have been by an abort.
fn has_aborted(process: &mut Child) -> bool {
    process.try_wait().unwrap().inspect(|status| assert_eq!(status.signal(), Some(SIGABRT), "{status}")).is_some()
}

async fn is_finished(fleet: &Fleet) -> bool {
    let commits = (0..PARTITIONS).map(|partition| fleet.job.committed(partition));
    futures_util::future::join_all(commits).await == [RECORDS; PARTITIONS as usize]
}

/// Stops the process in good order. The killers must be dead letters, the others handled, and no mark left.
async fn assert_only_the_killers_are_blamed(fleet: &Fleet, process: Child, killers: &[(i32, i64)]) {
    stop(process, "TERM").await;
    let handled: BTreeSet<_> = fleet.handled().iter().map(|handled| (handled.partition, handled.offset)).collect();
    assert_eq!(handled, places().filter(|place| !killers.contains(place)).collect());
    let mut blamed = BTreeSet::new();
    for letter in fleet.job.dead_letters().await {
        assert_eq!(letter.header_text("dlq.reason"), Some("crash"));
        blamed.insert((letter.partition, letter.header_text("dlq.original.offset").unwrap().parse().unwrap()));
    }
    assert_eq!(Vec::from_iter(blamed), killers);
    for partition in 0..PARTITIONS {
        let (offset, metadata) = commit(fleet, partition).await;
        assert!(
            offset == RECORDS && (metadata.is_empty() || metadata.starts_with("klamm:1 txn=")),
            "{offset} {metadata}"
        );
    }
}

#[tokio::test]
async fn a_record_that_aborts_the_process_is_a_dead_letter_after_four_deaths_and_no_other_is() {
    let killers = [(2, 25)];
    let fleet = backlog(&killers).await;
    for (offset, metadata) in [
        (0, "klamm:1 starts=1 deaths=0"),
        (0, "klamm:1 starts=2 deaths=0"),
        (25, "klamm:1 starts=1 deaths=0 intent"),
        (25, "klamm:1 starts=2 deaths=1 intent"),
    ] {
        // With no commit by the clock, the counts do not depend on how far a run gets before it dies.
        let mut process = spawn(&fleet, &[], "3600000");
        eventually("a death", async || has_aborted(&mut process)).await;
        assert_eq!((commit(&fleet, 2).await, fleet.job.dead_letters().await), ((offset, metadata.into()), vec![]));
    }
    let process = spawn(&fleet, &[], "200");
    eventually("the rest of the backlog", async || is_finished(&fleet).await).await;
    assert_only_the_killers_are_blamed(&fleet, process, &killers).await;
    assert_eq!(fleet.job.dead_letters().await.len(), 1);
}

async fn restart_until_finished(option: &str) -> Fleet {
    let killers = [(1, 12), (1, 13), (4, 30)];
    let fleet = backlog(&killers).await;
    fleet.job.kafka.create(&fleet.copies(), PARTITIONS, &[]).await;
    for _ in 0..100 {
        let mut process = spawn(&fleet, &[option], "200");
        eventually("a death or the end", async || has_aborted(&mut process) || is_finished(&fleet).await).await;
        if !has_aborted(&mut process) {
            assert_only_the_killers_are_blamed(&fleet, process, &killers).await;
            return fleet;
        }
    }
    panic!("the process keeps dying");
}

#[tokio::test]
async fn several_killers_are_found_among_calls_that_run_at_once() {
    restart_until_finished("by-key").await;
}

#[tokio::test]
async fn several_killers_are_found_inside_batches() {
    restart_until_finished("batch").await;
}

#[tokio::test]
async fn under_exactly_once_no_intent_commits_past_output_and_no_crash_repeats_any() {
    let fleet = restart_until_finished("relay").await;
    let copies = fleet.job.kafka.read(&fleet.copies()).await;
    let copies = Vec::from_iter(copies.iter().map(|copy| (copy.partition, copy.text().unwrap().parse().unwrap())));
    let handled: BTreeSet<_> = fleet.handled().iter().map(|handled| (handled.partition, handled.offset)).collect();
    assert_eq!((copies, fleet.job.dead_letters().await.len()), (Vec::from_iter(handled), 3));
}
