//! Requests that fail, are lost, or come late.

use kafka_protocol::ResponseError::*;
use klamm::HoldReason;
use support::{Action, Api, eventually, within};

use super::{Relay, gate, in_both_versions, transactions};

#[tokio::test]
async fn each_version_sends_its_own_requests_and_every_transaction_has_offsets() {
    in_both_versions(1, |relay| async move {
        let requests = relay.kafka.observe();
        let handle = relay.start().await;
        relay.pass(0, 0..3).await;
        relay.pass(0, 3..6).await;
        handle.shutdown().await.unwrap();
        relay.assert_output(0, 0..6).await;

        let requests = requests.requests();
        let versions = |api| Vec::from_iter(requests.iter().filter(|it| it.api() == api).map(|it| it.version()));
        let is_second = relay.is_second_version;
        for (api, last_of_first) in [(Api::Produce, 11), (Api::TxnOffsetCommit, 4), (Api::EndTxn, 4)] {
            assert!(
                !versions(api).is_empty() && versions(api).iter().all(|it| (*it > last_of_first) == is_second),
                "{api:?}"
            );
        }
        assert_eq!([Api::AddPartitionsToTxn, Api::AddOffsetsToTxn].map(|api| versions(api).is_empty()), [is_second; 2]);
        assert!(versions(Api::AddPartitionsToTxn).iter().all(|version| *version <= 3));
        assert!(versions(Api::OffsetCommit).is_empty());
        let counts = transactions(&handle);
        assert!(
            counts.committed >= 2 && counts.committed as usize <= versions(Api::TxnOffsetCommit).len(),
            "{counts:?}"
        );
        assert!(counts.aborted == 0 && !counts.commit_time.is_zero(), "{counts:?}");
    })
    .await;
}

#[tokio::test]
async fn no_error_of_a_transaction_skips_or_repeats_a_record_or_runs_its_steps_again() {
    in_both_versions(1, |relay| async move {
        let handle = relay.start().await;
        relay.pass(0, 0..1).await;
        let fences =
            [ProducerFenced, InvalidProducerEpoch, InvalidTxnState, InvalidProducerIdMapping, TransactionAbortable];
        let mut faults = vec![(Api::Produce, OutOfOrderSequenceNumber), (Api::TxnOffsetCommit, UnknownMemberId)];
        faults.extend(
            [Api::Produce, Api::TxnOffsetCommit, Api::EndTxn].iter().flat_map(|api| fences.map(|it| (*api, it))),
        );
        faults.push((Api::EndTxn, NotCoordinator));
        if !relay.is_second_version {
            faults
                .extend([(Api::AddPartitionsToTxn, ProducerFenced), (Api::AddOffsetsToTxn, InvalidProducerIdMapping)]);
        }
        for (number, (api, error)) in (1..).zip(&faults) {
            let _rule = relay.once(*api, Action::Error(error.code()));
            relay.pass(0, number..number + 1).await;
            assert_eq!(transactions(&handle).aborted as i64, number, "{api:?} {error}");
        }
        let all = 0..=faults.len() as i64;
        relay.assert_output(0, all.clone()).await;
        assert_eq!((relay.calls.tried(0), relay.dead_letters().await), (Vec::from_iter(all), vec![]));
        assert!(relay.kafka.read_uncommitted(&relay.output).await.len() > faults.len() + 1);
    })
    .await;
}

#[tokio::test]
async fn an_error_that_passes_or_a_new_generation_costs_no_abort() {
    in_both_versions(1, |relay| async move {
        let handle = relay.start().await;
        relay.pass(0, 0..1).await;
        let faults = [
            (Api::Produce, NotLeaderOrFollower),
            (Api::Produce, ConcurrentTransactions),
            (Api::TxnOffsetCommit, IllegalGeneration),
            (Api::TxnOffsetCommit, NotCoordinator),
            (Api::TxnOffsetCommit, CoordinatorLoadInProgress),
            (Api::EndTxn, ConcurrentTransactions),
        ];
        for (number, (api, error)) in (1..).zip(faults) {
            let (_rule, done) = relay.once(api, Action::Error(error.code()));
            relay.pass(0, number..number + 1).await;
            done.await.unwrap();
        }
        relay.assert_output(0, 0..7).await;
        assert_eq!(transactions(&handle).aborted, 0);
    })
    .await;
}

#[tokio::test]
async fn a_commit_with_no_answer_is_written_again_only_if_it_never_arrived() {
    in_both_versions(1, |relay| async move {
        let handle = relay.start().await;
        relay.pass(0, 0..1).await;
        for (number, action) in [(1, Action::CutResponse), (2, Action::Cut)] {
            let _rule = relay.once(Api::EndTxn, action);
            relay.pass(0, number..number + 1).await;
        }
        relay.pass(0, 3..4).await;
        relay.assert_output(0, 0..4).await;
        assert_eq!((transactions(&handle).aborted, relay.calls.tried(0)), (1, vec![0, 1, 2, 3]));
    })
    .await;
}

#[tokio::test]
async fn a_commit_that_comes_late_cannot_end_a_later_transaction() {
    in_both_versions(1, |relay| async move {
        let _handle = relay.start().await;
        relay.pass(0, 0..1).await;
        let (late, let_in) = gate();
        let (_end, asked) = relay.once(Api::EndTxn, late);
        relay.send_good(0, 1..2).await;
        asked.await.unwrap();
        // The record has been written again, and its offset has not. A commit now would tear the two apart.
        let (stalled, go_on) = gate();
        let (_offsets, asked) = relay.once(Api::TxnOffsetCommit, stalled);
        within("the next transaction", asked).await.unwrap();
        drop(let_in);
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        relay.assert_output(0, 0..1).await;
        drop(go_on);
        relay.pass(0, 2..3).await;
        relay.assert_output(0, 0..3).await;
    })
    .await;
}

#[tokio::test]
async fn a_lost_coordinator_holds_every_partition_with_its_cause_and_loses_nothing() {
    in_both_versions(2, |relay| async move {
        let handle = relay.start().await;
        relay.pass(0, 0..1).await;
        let lost = relay.kafka.intercept(|request| match request.api() {
            Api::EndTxn | Api::InitProducerId => Action::Error(CoordinatorNotAvailable.code()),
            _ => Action::Pass,
        });
        relay.send_good(0, 1..3).await;
        for partition in 0..2 {
            let hold = relay.wait_held(&handle, partition, HoldReason::Commit).await;
            assert!(hold.detail.contains("CoordinatorNotAvailable"), "{hold:?}");
        }
        drop(lost);
        relay.pass(0, 3..4).await;
        relay.assert_output(0, 0..4).await;
        assert_eq!(relay.calls.tried(0), [0, 1, 2, 3]);
        eventually("the holds to end", async || handle.status().partitions.iter().all(|it| it.holds.is_empty())).await;
    })
    .await;
}

#[tokio::test]
async fn the_last_epochs_of_a_producer_id_pass_even_if_the_answer_with_the_next_id_is_lost() {
    let relay = Relay::new(1, false).await;
    let mut earlier = relay.kafka.transaction(&format!("{}-seat", relay.group)).await;
    let id = earlier.producer.0;
    while earlier.producer.1 < i16::MAX - 8 {
        earlier.raise_epoch().await;
    }
    let _handle = relay.spawn_with(relay.relay(), &[("group.instance.id", "seat")]).await;
    let _rule = relay.kafka.intercept(|request| {
        let end = request.decode::<kafka_protocol::messages::EndTxnRequest>();
        // In the first version only a recovery raises the epoch, so there every answer is lost.
        let is_lost = end.is_some_and(|end| end.producer_epoch == i16::MAX - 1 || request.version() < 5);
        if is_lost { Action::CutResponse } else { Action::Pass }
    });
    for number in 0..16 {
        relay.pass(0, number..number + 1).await;
    }
    relay.assert_output(0, 0..16).await;
    assert_ne!(relay.kafka.batches(&relay.output, 0).await.last().unwrap().header().sequence.producer_id, id);
}
