//! Windows, as Kafka Streams cuts them.

use std::collections::BTreeSet;
use std::time::Duration;

use klamm::prelude::*;
use klamm::{Merges, Store, Windows};
use support::{Job, Kafka, Message, eventually, stdout, unique};
use tokio::process::Command;

const SECOND: Duration = Duration::from_secs(1);

fn sums(source: &str, output: &str, kind: &'static str, windows: Windows<impl Merges<i64>>) -> Pipeline {
    let windows = windows.grace(10 * SECOND).close_when_idle(None);
    let sums = Pipeline::group(unique(kind)).consume(source, json::<i64>()).window(
        Store::new("sums", json()),
        windows,
        |sum, cents| {
            *sum += **cents;
            Ok(())
        },
    );
    sums.map(move |it| format!("{kind} {} {} {}", it.start, it.end, it.value)).produce(output, text())
}

/// Half an hour of payments by 100 accounts, each up to 9 s out of order.
#[tokio::test]
async fn the_final_windows_of_each_kind_equal_those_of_kafka_streams() {
    let kafka = Kafka::real().await;
    let [source, ours, theirs] =
        [kafka.topic("payments", 1).await, kafka.topic("ours", 1).await, kafka.topic("theirs", 1).await];
    let start = kafka.client().env().now_ms() - 3_000_000;
    let mut random = fastrand::Rng::with_seed(1);
    let payments = (0..10_000).map(|number| {
        let account = random.u32(..100).min(random.u32(..100));
        Message::new(random.u32(1..9999).to_string())
            .with_key(format!("a-{account}"))
            .with_timestamp(start + number * 180 - random.i64(0..9000))
    });
    kafka.send(&source, payments.chain([Message::new("0").with_key("last").with_timestamp(start + 2_400_000)])).await;

    let streams = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/pipeline/streams");
    let jars = stdout(&mut Command::new(format!("{streams}/classpath"))).await;
    let state = tempfile::tempdir().unwrap();
    let mut java = Command::new("java");
    java.args(["-cp", jars.trim(), "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", &format!("{streams}/Sums.java")]);
    java.args([kafka.direct(), &unique("streams"), &source, &theirs]).arg(state.path());
    let _streams = java.kill_on_drop(true).spawn().unwrap();

    let job = Job::on(&kafka, &source, "unused");
    let pipelines = [
        sums(&source, &ours, "tumbling", Windows::tumbling(60 * SECOND)),
        sums(&source, &ours, "hopping", Windows::hopping(60 * SECOND, 25 * SECOND)),
        sums(&source, &ours, "session", Windows::session(20 * SECOND, |sum: &mut i64, later| *sum += later)),
    ];
    let mut handles = Vec::new();
    for pipeline in pipelines {
        handles.push(job.spawn(pipeline).await);
    }
    let results = async |topic| BTreeSet::from_iter(kafka.read(topic).await.into_iter().map(|it| (it.key, it.value)));
    let has_one_open = |handle: &klamm::Handle| {
        handle.status().counts.handled > 10_001 && handle.status().state.unwrap().stores[0].keys <= 3
    };
    eventually("klamm's windows", async || handles.iter().all(has_one_open)).await;
    for handle in handles {
        handle.shutdown().await.unwrap();
    }
    kafka.wait_for(&theirs, 10_000).await;
    eventually("the same windows", async || results(&ours).await == results(&theirs).await).await;
    assert_eq!(kafka.read(&ours).await.len(), results(&ours).await.len());
}
