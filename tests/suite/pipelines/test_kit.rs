//! What a user's own test can ask of the embedded cluster.

use std::time::Duration;

use klamm::prelude::*;
use klamm_testkit::{Cluster, Message};
use support::eventually;

async fn run(cluster: &Cluster, handler: fn(&Record<i64>) -> Result<(), Failure>) -> klamm::Handle {
    cluster.create_topic("t", 1);
    cluster.send("t", [Message::new("1"), Message::new("2")]);
    let pipeline = Pipeline::group("g").consume("t", json::<i64>()).for_each(async move |n| handler(&n));
    let handle = pipeline.spawn(cluster.config()).await.unwrap();
    eventually("both records", async || cluster.committed("g", "t", 0) == Some(2)).await;
    handle
}

fn expects_one(number: &Record<i64>) -> Result<(), Failure> {
    assert_eq!(**number, 1, "the wrong number");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cluster_redrives_each_pending_letter_once() {
    let cluster = Cluster::simulated(1);
    let handle = run(&cluster, |n| if n.redrives() == 0 { Err(Failure::permanent("not yet")) } else { Ok(()) }).await;
    assert_eq!([cluster.redrive("t", "g").await, cluster.redrive("t", "g").await], [2, 0]);
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert_eq!(handle.status().counts.handled, 2);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "the wrong number")]
async fn a_panic_that_the_test_never_saw_fails_it() {
    run(&Cluster::simulated(1), expects_one).await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_whose_letter_the_test_has_read_does_not() {
    let cluster = Cluster::simulated(1);
    run(&cluster, expects_one).await;
    assert_eq!(cluster.records("t.g.dlq")[0].header_text("dlq.reason"), Some("panic"));
}
