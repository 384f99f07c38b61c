//! Dead letters, parked copies and ledger entries in the transaction.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::EndTxnRequest;
use klamm::prelude::*;
use klamm::{HoldReason, Route};
use support::{Action, Api, Message, eventually, unique};

use super::{Relay, in_both_versions, transactions};

fn actions(entries: &[Message]) -> Vec<&str> {
    entries.iter().map(|entry| entry.header_text("dlq.action").unwrap()).collect()
}

/// Every other transaction of the pipeline is aborted, after all of its writes.
async fn everything_commits_once(relay: Relay, protocol: &str) {
    let step = |payment: &Record<support::Payment>| match payment.offset() {
        1 if payment.redrives() == 0 => Err(Failure::permanent("no account")),
        _ => Ok(()),
    };
    let is_early = std::sync::atomic::AtomicBool::new(true);
    let ids = relay.ids(move |payment| match payment.offset() {
        2 if is_early.swap(false, std::sync::atomic::Ordering::Relaxed) => Err(Failure::not_ready("early")),
        _ => step(payment),
    });
    let mut aborts = false;
    let _rule = relay.kafka.intercept(move |request| {
        let is_pipelines =
            request.decode::<EndTxnRequest>().is_some_and(|it| !it.transactional_id.ends_with(".redrive"));
        aborts ^= is_pipelines;
        if aborts && is_pipelines { Action::Error(TransactionAbortable.code()) } else { Action::Pass }
    });
    relay.send_good(0, 0..4).await;
    let pipeline = relay.finish(ids).parking_lot([Duration::from_secs(1)]);
    let handle = relay.spawn_with(pipeline, &[("group.protocol", protocol)]).await;
    relay.assert_output(0, [0, 3, 2]).await;
    assert_eq!(relay.redrive().await, 1);
    relay.assert_output(0, [0, 3, 2, 1]).await;
    handle.shutdown().await.unwrap();

    assert_eq!(relay.reasons().await, [(1, "rejected".into())]);
    assert_eq!(actions(&relay.kafka.read(&format!("{}.{}.parked.1s", relay.topic, relay.group)).await), ["park"]);
    assert_eq!(actions(&relay.kafka.wait_for(&relay.retry, 3).await), ["done", "redrive", "done"]);
    assert_eq!(relay.calls.tried(0), [0, 1, 2, 3, 2, 1]);
    assert!(transactions(&handle).aborted > 2);
    assert!(relay.kafka.committed(&relay.group, &relay.retry, 0).await > Some(0));
}

#[tokio::test]
async fn letters_copies_and_entries_are_there_once_however_often_they_were_aborted() {
    in_both_versions(1, |relay| everything_commits_once(relay, "classic")).await;
}

#[tokio::test]
async fn so_they_are_under_kip848_which_assigns_no_retry_or_parked_partition() {
    in_both_versions(1, |relay| everything_commits_once(relay, "consumer")).await;
}

#[tokio::test]
async fn refused_output_costs_one_letter_and_leaves_none_of_its_siblings() {
    in_both_versions(2, |mut relay| async move {
        relay.output = unique("small");
        relay.kafka.create(&relay.output, 2, &[("max.message.bytes", "2000")]).await;
        let noise = || std::iter::repeat_with(fastrand::alphanumeric).take(9000).collect::<String>();
        let children = move |id: Record<String>| match (id.partition(), id.offset()) {
            (0, 2) => vec![id.to_string(), noise(), id.to_string()],
            _ => vec![id.to_string()],
        };
        relay.send_good(0, 0..5).await;
        relay.send_good(1, 0..5).await;
        let handle = relay.spawn(relay.finish(relay.ids(|_| Ok(())).flat_map(children))).await;
        relay.wait_committed(0, 5).await;
        relay.assert_output(0, [0, 1, 3, 4]).await;
        relay.assert_output(1, 0..5).await;
        relay.kafka.wait_for(&relay.dlq, 1).await;
        assert_eq!(relay.reasons().await, [(2, "rejected".into())]);
        assert_eq!([relay.calls.tried(0), relay.calls.tried(1)], [[0, 1, 2, 3, 4]; 2]);
        assert_eq!(handle.status().counts.handled, 9);

        // A copy whose output is refused again must not pass for recovered.
        assert_eq!(relay.redrive().await, 1);
        relay.kafka.wait_for(&relay.dlq, 2).await;
        handle.shutdown().await.unwrap();
        assert_eq!(actions(&relay.kafka.read(&relay.retry).await), ["redrive"]);
        relay.assert_output(0, [0, 1, 3, 4]).await;
    })
    .await;
}

#[tokio::test]
async fn a_missing_topic_holds_only_the_partition_that_writes_there_at_the_record_that_does() {
    in_both_versions(2, |relay| async move {
        let handle = relay.start().await;
        relay.pass(0, 0..1).await;
        relay.kafka.delete(&relay.dlq).await;
        relay.send([relay.good(1), relay.garbage(), relay.good(3)]).await;
        assert!(relay.wait_held(&handle, 0, HoldReason::Dlq).await.detail.contains(&relay.dlq));
        relay.wait_committed(0, 2).await;
        for number in 0..3 {
            relay.pass(1, number..number + 1).await;
        }
        relay.assert_output(0, 0..2).await;
        assert!(handle.status().partition(&relay.topic, 1).unwrap().holds.is_empty());

        relay.kafka.create(&relay.dlq, 1, &[]).await;
        relay.wait_committed(0, 4).await;
        relay.assert_output(0, [0, 1, 3]).await;
        relay.assert_output(1, 0..3).await;
        assert_eq!(relay.kafka.wait_for(&relay.dlq, 1).await.len(), 1);
        assert_eq!([relay.calls.tried(0), relay.calls.tried(1)], [[0, 1, 3], [0, 1, 2]]);
    })
    .await;
}

#[tokio::test]
async fn with_no_dlq_nothing_passes_refused_output_until_it_is_skipped() {
    in_both_versions(1, |mut relay| async move {
        relay.output = unique("compacted");
        relay.kafka.create(&relay.output, 1, &[("cleanup.policy", "compact")]).await;
        let output = relay.output.clone();
        let route = move |id: &Record<String>| match id.offset() {
            1 => Route::to(&output).without_key(),
            _ => Route::to(&output).key(&**id),
        };
        relay.send_good(0, 0..3).await;
        let pipeline = relay.ids(|_| Ok(())).route(route, text()).exactly_once().dead_letters(DeadLetters::hold());
        let handle = relay.spawn(pipeline).await;
        assert_eq!(relay.wait_held(&handle, 0, HoldReason::BadRecord).await.offset, Some(1));
        relay.wait_committed(0, 1).await;
        eventually("a skip", async || handle.skip(&relay.topic, 0, 1)).await;
        relay.wait_committed(0, 3).await;
        relay.assert_output(0, [0, 2]).await;
    })
    .await;
}

#[tokio::test]
async fn a_redrive_sees_the_copies_behind_an_open_transaction_and_ends_at_its_marker() {
    let relay = Relay::new(1, false).await;
    relay.send([relay.garbage()]).await;
    let handle = relay.start().await;
    let letter = relay.kafka.wait_for(&relay.dlq, 1).await.remove(0);
    handle.shutdown().await.unwrap();
    let mut other = relay.kafka.transaction(&unique("other")).await;
    other.send(&relay.retry, Message::new("never committed")).await;
    let topic_id = relay.kafka.client().topic(&relay.dlq).await.unwrap().id;
    let id = klamm_dlq::LetterId { topic_id, partition: 0, offset: letter.offset }.to_string();
    let headers = [("dlq.action", "redrive"), ("dlq.redrives", "1"), ("dlq.previous", &id)];
    let copy = headers.iter().fold(letter, |copy, (name, value)| copy.with_header(*name, Some(value.as_bytes())));
    relay.kafka.send(&relay.retry, [copy]).await;

    let requests = relay.kafka.observe();
    let abort = async {
        eventually("a read of the ledger", async || {
            requests.count(|it| it.api() == Api::Fetch && it.names_topic(&relay.retry)) > 0
        })
        .await;
        assert_eq!(other.end(false).await, 0);
    };
    assert_eq!(tokio::join!(relay.redrive(), abort).0, 0);
}

#[tokio::test]
async fn an_aborted_copy_is_not_handled_even_where_the_source_is_read_uncommitted() {
    let relay = Relay::new(1, false).await;
    let _handle = relay.spawn_with(relay.pipeline(|_| Ok(())), &[("isolation.level", "read_uncommitted")]).await;
    let mut killed = relay.kafka.transaction(&unique("killed")).await;
    killed.send(&relay.retry, relay.good(0)).await;
    killed.send(&relay.topic, relay.good(1)).await;
    assert_eq!(killed.end(false).await, 0);
    relay.kafka.wait_committed(&relay.group, &relay.retry, 0, 2).await;
    relay.wait_committed(0, 2).await;
    assert_eq!(Vec::from_iter(relay.calls.all().into_iter().map(|call| call.topic)), [relay.topic.as_str()]);
}
