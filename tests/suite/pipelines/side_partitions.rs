//! Retry partitions beside their source: who reads them, and when their records run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use klamm::prelude::*;
use klamm_testkit::{Cluster, Message};
use parking_lot::Mutex;
use support::{Job, eventually};
use tokio::time::sleep;

#[tokio::test]
async fn a_redriven_record_never_runs_beside_a_live_one_of_its_partition_or_key() {
    for calls in [1, 4] {
        let job = Job::new(1).await;
        let running = Arc::new(Mutex::new(BTreeMap::<Option<Vec<u8>>, u32>::new()));
        let noted = job.calls.clone();
        let pipeline = job.flow().for_each(async move |payment| {
            let scope = payment.key().filter(|_| calls > 1).map(Vec::from);
            *running.lock().entry(scope.clone()).or_default() += 1;
            sleep(Duration::from_millis(5)).await;
            let at_once = running.lock().remove(&scope);
            noted.note(&payment, if at_once == Some(1) { Ok(()) } else { Err(Failure::permanent("overlap")) })
        });
        job.spawn(pipeline.ordered_by_key(calls)).await;
        let payment = |n: i64| job.good(n).with_key((n % 2).to_string());
        job.send((0..600).map(payment)).await;
        eventually("live calls", async || !job.calls.all().is_empty()).await;
        job.kafka.send(&job.retry, (0..20).map(payment)).await;
        eventually("every call", async || job.calls.all().len() == 620).await;
        assert!(job.calls.all().iter().all(|call| call.succeeded));
    }
}

#[tokio::test(start_paused = true)]
async fn each_retry_partition_has_one_reader_while_the_source_gains_a_partition() {
    for (seed, protocol) in (0..6).zip(["classic", "consumer"].into_iter().cycle()) {
        let cluster = Cluster::simulated(seed);
        cluster.create_topic("t", 2);
        cluster.create_topic("t.g.dlq", 6);
        cluster.create_topic("t.g.retry", 6);
        let seen = Arc::new(Mutex::new(Vec::new()));
        for max_age in [1000, 300_000] {
            let seen = seen.clone();
            let pipeline = Pipeline::group("g").consume("t", json::<i32>()).for_each(async move |n| {
                sleep(Duration::from_millis(200)).await;
                seen.lock().push(*n);
                Ok(())
            });
            let config = cluster.config().set("group.protocol", protocol).unwrap();
            pipeline.spawn(config.set("metadata.max.age.ms", max_age).unwrap()).await.unwrap();
        }
        sleep(Duration::from_secs(20)).await;
        cluster.send("t.g.retry", (0..420).map(|n| Message::new(n.to_string()).on(n % 6)));
        sleep(Duration::from_secs(3)).await;
        cluster.add_partitions("t", 3);
        sleep(Duration::from_secs(90)).await;
        let mut seen = seen.lock().clone();
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..420), "seed {seed}");
    }
}
