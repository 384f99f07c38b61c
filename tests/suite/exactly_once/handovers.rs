//! Partitions that change their owner.

use klamm::Handle;
use support::{Action, Api, Message, Rule, eventually};

use super::{Relay, gate, in_both_versions, transactions};

/// A member whose session is short, and which would wait long for an answer.
const SLEEPER: [(&str, &str); 3] =
    [("client.id", "sleeper"), ("session.timeout.ms", "6000"), ("transaction.timeout.ms", "120000")];

/// Makes the group give up on the sleeper, and another member take its place.
async fn replace_sleeper(relay: &Relay) -> (Rule, Handle) {
    let silence = relay.kafka.intercept(|request| match request.api() {
        Api::Heartbeat | Api::JoinGroup if request.client_id() == "sleeper" => Action::DropRequest,
        _ => Action::Pass,
    });
    let heir = relay.start().await;
    eventually("the new member's assignment", async || heir.status().rebalances > 0).await;
    (silence, heir)
}

async fn members_come_and_go(relay: Relay, protocol: (&str, &str)) {
    let first = relay.spawn_with(relay.relay(), &[protocol]).await;
    let mut sent = 0;
    let mut send_until = async |what, is_done: &dyn Fn() -> bool| {
        eventually(what, async || {
            for partition in 0..2 {
                relay.send_good(partition, sent..sent + 5).await;
            }
            sent += 5;
            is_done()
        })
        .await;
    };
    send_until("the first member", &|| relay.owned(&first) == 2).await;
    let second = relay.spawn_with(relay.relay(), &[protocol]).await;
    send_until("the group to share", &|| relay.owned(&first) == 1 && relay.owned(&second) == 1).await;
    let has_all = || relay.owned(&second) == 2;
    let (ended, ()) = tokio::join!(first.shutdown(), send_until("the handover", &has_all));
    ended.unwrap();
    for partition in 0..2 {
        relay.wait_committed(partition, sent).await;
        relay.assert_output(partition, 0..sent).await;
        // A record that is waiting for its output topic to be looked up has not settled.
        let mut tried = relay.calls.tried(partition);
        tried.dedup();
        assert_eq!(tried, Vec::from_iter(0..sent), "a handover runs no settled record again");
    }
}

#[tokio::test]
async fn a_partition_is_handed_over_with_its_transaction_committed() {
    for assignor in ["cooperative-sticky", "range"] {
        in_both_versions(2, |relay| members_come_and_go(relay, ("partition.assignment.strategy", assignor))).await;
    }
}

#[tokio::test]
async fn so_it_is_under_kip848() {
    in_both_versions(2, |relay| members_come_and_go(relay, ("group.protocol", "consumer"))).await;
}

#[tokio::test]
async fn a_zombie_cannot_commit_after_its_partition_has_moved() {
    in_both_versions(1, |relay| async move {
        let sleeper = relay.spawn_with(relay.relay(), &SLEEPER).await;
        relay.pass(0, 0..1).await;
        let (late, let_in) = gate();
        let (_rule, asked) = relay.once(Api::TxnOffsetCommit, late);
        relay.send_good(0, 1..3).await;
        asked.await.unwrap();
        let _heir = replace_sleeper(&relay).await;
        relay.wait_committed(0, 3).await;
        drop(let_in);
        eventually("the zombie's abort", async || transactions(&sleeper).aborted > 0).await;
        relay.assert_output(0, 0..3).await;
        assert_eq!(relay.calls.tried(0), [0, 1, 2, 1, 2]);
    })
    .await;
}

#[tokio::test]
async fn a_new_owner_waits_for_the_transaction_that_the_old_one_has_yet_to_end() {
    in_both_versions(1, |relay| async move {
        let _sleeper = relay.spawn_with(relay.relay(), &SLEEPER).await;
        relay.pass(0, 0..1).await;
        let (late, let_in) = gate();
        let (_rule, asked) = relay.once(Api::EndTxn, late);
        relay.send_good(0, 1..3).await;
        asked.await.unwrap();
        let requests = relay.kafka.observe();
        let (_silence, heir) = replace_sleeper(&relay).await;
        eventually("it to ask again", async || requests.count(|it| it.api() == Api::OffsetFetch) > 2).await;
        assert_eq!(relay.owned(&heir), 0);
        drop(let_in);
        relay.pass(0, 3..4).await;
        relay.assert_output(0, 0..4).await;
        assert_eq!(relay.calls.tried(0), [0, 1, 2, 3]);
    })
    .await;
}

#[tokio::test]
async fn a_static_member_aborts_at_once_what_it_left_open_when_it_died() {
    in_both_versions(1, |relay| async move {
        let mut dead = relay.kafka.transaction(&format!("bank-{}-seat", relay.group)).await;
        dead.send(&relay.output, Message::new("left open")).await;
        let _handle =
            relay.spawn_with(relay.relay(), &[("group.instance.id", "seat"), ("transactional.id", "bank")]).await;
        let open = klamm_client::admin::open_transactions(relay.kafka.client(), &relay.output).await.unwrap();
        assert!(open.is_empty(), "{open:?}");
        relay.pass(0, 0..2).await;
        relay.assert_output(0, 0..2).await;
    })
    .await;
}

#[tokio::test]
async fn it_is_turned_on_and_off_by_replacing_one_member_at_a_time() {
    let relay = Relay::new(2, false).await;
    let output = relay.output.clone();
    let at_least_once = || {
        let output = output.clone();
        relay.ids(|_| Ok(())).route(move |_| klamm::Route::to(&output).without_key(), klamm::text())
    };
    let mut old = relay.spawn(at_least_once()).await;
    for (round, pipeline) in [(0, relay.relay()), (1, at_least_once())] {
        let new = relay.spawn(pipeline).await;
        eventually("the group to share", async || relay.owned(&old) == 1 && relay.owned(&new) == 1).await;
        for partition in 0..2 {
            relay.pass(partition, round * 10..round * 10 + 5).await;
        }
        std::mem::replace(&mut old, new).shutdown().await.unwrap();
        for partition in 0..2 {
            relay.pass(partition, round * 10 + 5..round * 10 + 10).await;
        }
    }
    relay.assert_output(0, 0..20).await;
    relay.assert_output(1, 0..20).await;
}
