//! Each way in which state could become wrong stops the pipeline, and its remedy lets it go on.

use klamm::prelude::*;
use klamm_client::admin::add_partitions;
use klamm_client::group::{Committed, set_offsets};
use klamm_client::partition::{Position, TopicPartition};

use super::{Bank, add, booking, totals};

async fn assert_refused(bank: &Bank, pipeline: Pipeline, words: &[&str]) {
    let error = bank.try_start(pipeline, &[]).await.unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

#[tokio::test]
async fn a_source_that_gains_partitions_commits_nothing_more() {
    let bank = Bank::new(1).await;
    let handle = bank.start(&[]).await;
    bank.pass(0, &[("a", 5)]).await;
    add_partitions(bank.kafka.client(), &bank.topic, 2).await.unwrap();
    bank.send([booking("a", 1).on(1), booking("a", 2)]).await;
    bank.assert_stopped(&handle, &["has 2 partitions, and had 1", "klamm state reset"]).await;
    let _ = handle.shutdown().await;
    bank.assert_output(&["5"]).await;

    assert_refused(&bank, bank.running(), &["keys no longer go where their state is", "klamm state reset"]).await;
    bank.reset().await;
    for side in [&bank.dlq, &bank.retry] {
        assert_refused(&bank, bank.running(), &[&format!("--alter --topic {side} --partitions 2")]).await;
        add_partitions(bank.kafka.client(), side, 2).await.unwrap();
    }
    let handle = bank.start(&[]).await;
    bank.wait_committed(0, 2).await;
    bank.assert_total(&handle, "a", Some(2)).await;
}

#[tokio::test]
async fn a_changelog_that_is_gone_or_not_compacted_stops_the_start() {
    let bank = Bank::new(1).await;
    bank.run(&[], &[("a", 5)]).await;
    bank.kafka.delete(&bank.changelog).await;
    assert_refused(&bank, bank.running(), &["was deleted", "klamm state reset"]).await;
    bank.reset().await;

    bank.kafka.create(&bank.changelog, 1, &[]).await;
    assert_refused(&bank, bank.running(), &["cleanup.policy=delete", "--add-config cleanup.policy=compact"]).await;
    bank.reset().await;
    bank.run(&[], &[("a", 1)]).await;
    bank.assert_output(&["5", "1"]).await;
}

#[tokio::test]
async fn a_value_that_no_longer_fits_holds_its_partition_until_its_key_is_removed() {
    let bank = Bank::new(1).await;
    bank.run(&[], &[("a", 500), ("b", 500), ("b", -499)]).await;
    let small = klamm::Store::new("totals", json::<u8>());
    let pipeline =
        || bank.amounts().stateful(small.clone(), |_, state| Ok(state.get().copied())).produce(&bank.output, json());
    let handle = bank.spawn(pipeline()).await;
    bank.assert_stopped(&handle, &["1 keys", "\"a\"", "--key"]).await;

    let changelog = bank.client().await.changelog(&bank.topic, &bank.group, "totals").await.unwrap();
    let values = changelog.read(0, |key| key == b"a", usize::MAX).await.unwrap();
    let remove = async || changelog.remove(&bank.topic, &bank.group, "totals", &values).await;
    assert!(remove().await.is_err(), "the group has a member");
    handle.shutdown().await.unwrap();
    remove().await.unwrap();
    let _handle = bank.spawn(pipeline()).await;
    bank.pass(0, &[("a", 0), ("b", 0)]).await;
    bank.assert_output(&["500", "500", "1", "null", "1"]).await;
}

#[tokio::test]
async fn a_group_that_is_rewound_behind_its_state_counts_nothing_twice() {
    let bank = Bank::new(1).await;
    let move_to = async |offset| {
        let commit = Committed { position: Position::at(offset), metadata: String::new() };
        set_offsets(bank.kafka.client(), &bank.group, &[(TopicPartition::new(&*bank.topic, 0), commit)]).await.unwrap();
    };
    bank.run(&[], &[("a", 1), ("a", 2)]).await;
    move_to(1).await;
    for _ in 0..2 {
        let handle = bank.start(&[]).await;
        bank.assert_stopped(&handle, &["klamm state reset", "--to-offset 2"]).await;
        handle.shutdown().await.unwrap();
    }
    move_to(2).await;
    bank.run(&[], &[("a", 4)]).await;

    move_to(0).await;
    bank.reset().await;
    let _handle = bank.start(&[]).await;
    bank.assert_output(&["1", "3", "7", "1", "3", "7"]).await;
}

#[tokio::test]
async fn sources_with_unequal_counts_of_partitions_are_refused() {
    let bank = Bank::new(1).await;
    let other = bank.kafka.topic("refunds", 2).await;
    let flow = Pipeline::group(&bank.group).consume([&bank.topic, &other], json()).stateful(totals(), add);
    assert_refused(&bank, flow.produce(&bank.output, json()), &["would not meet in one store"]).await;
}
