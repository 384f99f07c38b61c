//! Nothing that waits keeps a transaction open.

use std::sync::Arc;
use std::time::Duration;

use klamm::prelude::*;
use klamm::{HoldReason, Route};
use klamm_client::admin::open_transactions;
use support::{Api, Downstream, Scraper, eventually};

use super::{Relay, in_both_versions, transactions};

#[tokio::test]
async fn an_overloaded_partition_leaves_nothing_open_and_the_others_commit() {
    in_both_versions(2, |relay| async move {
        let downstream = Downstream::overloaded();
        let called = downstream.clone();
        let ids = relay.ids(move |it| if (it.partition(), it.offset()) == (0, 2) { called.call() } else { Ok(()) });
        relay.send_good(0, 0..4).await;
        let handle = relay.spawn(relay.finish(ids)).await;
        relay.wait_held(&handle, 0, HoldReason::Overload).await;
        relay.pass(1, 0..3).await;
        relay.assert_output(0, 0..2).await;
        relay.assert_output(1, 0..3).await;
        assert!(open_transactions(relay.kafka.client(), &relay.output).await.unwrap().is_empty());

        downstream.recover();
        relay.assert_output(0, 0..4).await;
        assert_eq!(transactions(&handle).aborted, 0);
    })
    .await;
}

#[tokio::test]
async fn by_key_output_waits_for_the_records_before_it_and_a_stop_repeats_none() {
    in_both_versions(1, |relay| async move {
        let slow = Arc::new(tokio::sync::Semaphore::new(0));
        let pipeline = || {
            let slow = slow.clone();
            let ids = relay.ids(|_| Ok(())).then(async move |id| {
                if id.offset() == 2 {
                    drop(slow.acquire().await);
                }
                Ok(id.into_value())
            });
            relay.finish(ids).ordered_by_key(4).shutdown_timeout(Duration::from_secs(2))
        };
        relay.send_good(0, 0..6).await;
        let handle = relay.spawn(pipeline()).await;
        eventually("the later keys", async || handle.status().counts.handled == 5).await;
        relay.wait_committed(0, 2).await;
        handle.shutdown().await.unwrap();
        assert_eq!(relay.kafka.read_uncommitted(&relay.output).await.len(), 2);

        slow.add_permits(1);
        let _handle = relay.spawn(pipeline()).await;
        relay.assert_output(0, 0..6).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn commits_aborts_and_their_time_are_in_the_metrics() {
    let relay = Relay::new(1, false).await;
    let output = relay.output.clone();
    let _rule = relay.once(Api::EndTxn, support::Action::Cut);
    relay.send_good(0, 0..2).await;
    let (handle, scraper) =
        Scraper::spawn(&relay, relay.ids(|_| Ok(())).route(move |_| Route::to(&output), text()).exactly_once()).await;
    eventually("the commit", async || {
        handle.status().partition(&relay.topic, 0).is_some_and(|it| it.committed == Some(2))
    })
    .await;
    let metrics = scraper.metrics().await;
    let counts = transactions(&handle);
    for (outcome, count, time) in
        [("committed", counts.committed, counts.commit_time), ("aborted", 1, counts.abort_time)]
    {
        let get = |name| metrics.get(name, &[("outcome", outcome)]);
        assert_eq!(
            [get("klamm_transactions_total"), get("klamm_transaction_duration_seconds_count")],
            [count as f64; 2]
        );
        assert!((get("klamm_transaction_duration_seconds_sum") - time.as_secs_f64()).abs() < 1e-6);
    }
}
