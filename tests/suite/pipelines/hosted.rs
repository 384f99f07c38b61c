//! What hosted services refuse, on the simulated cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use klamm::prelude::*;
use klamm::{Handle, HoldReason};
use klamm_client::batch::Compression;
use klamm_testkit::{Cluster, Restriction};
use support::{Action, Api, Calls, Message, eventually};
use tokio::time::sleep;

const DAY_MS: i64 = 86_400_000;

fn restricted(restrictions: &[Restriction]) -> Cluster {
    let cluster = Cluster::simulated(1);
    cluster.create_topic("t", 4);
    restrictions.iter().for_each(|restriction| cluster.restrict(*restriction));
    cluster
}

async fn start(config: Config, calls: &Calls) -> Result<Handle, klamm::Error> {
    let calls = calls.clone();
    Pipeline::group("g").consume("t", json::<i64>()).for_each(async move |n| calls.note(&n, Ok(()))).spawn(config).await
}

/// Sends records that do not decode, and waits for their letters.
async fn dead_letter(cluster: &Cluster, records: impl IntoIterator<Item = Message>) {
    let records: Vec<_> = records.into_iter().collect();
    let count = cluster.records("t.g.dlq").len() + records.len();
    cluster.send("t", records);
    eventually("the letters", async || cluster.records("t.g.dlq").len() >= count).await;
    assert_eq!(cluster.records("t.g.dlq").len(), count);
}

fn noise(bytes: usize, partition: i32) -> Message {
    let random = &mut fastrand::Rng::with_seed(partition as u64);
    Message::new((0..bytes).map(|_| random.u8(..)).collect::<Vec<_>>()).on(partition)
}

async fn config_of(cluster: &Cluster, topic: &str) -> BTreeMap<String, String> {
    let client = klamm_client::cluster::Cluster::connect(&cluster.config()).await.unwrap();
    klamm_client::admin::topic_config(&client, topic).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_a_producer_id_only_a_pipeline_that_never_writes_starts() {
    let cluster = restricted(&[Restriction::NoProducerIds]);
    let error = start(cluster.config(), &Calls::default()).await.unwrap_err().to_string();
    assert!(error.contains("WriteDataIdempotently") && error.contains("IdempotentWrite"), "{error}");
    let flow = || Pipeline::group("g").consume("t", text());
    let routing = flow().route(|_| klamm::Route::to("out"), text()).dead_letters(DeadLetters::hold());
    assert!(routing.spawn(cluster.config()).await.is_err());
    flow().for_each(async |_| Ok(())).dead_letters(DeadLetters::hold()).spawn(cluster.config()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_codec_that_is_refused_gives_way_to_one_that_is_taken() {
    for (restriction, taken) in
        [(Restriction::OnlyGzip, Compression::Gzip), (Restriction::NoCompression, Compression::None)]
    {
        for codec in ["lz4", "zstd", "snappy"] {
            let cluster = restricted(&[restriction]);
            start(cluster.config().set("compression.type", codec).unwrap(), &Calls::default()).await.unwrap();
            let letters = || (0..8).map(|number| Message::new("garbage ".repeat(100)).on(number % 4));
            dead_letter(&cluster, letters()).await;

            let requests = cluster.observe();
            dead_letter(&cluster, letters()).await;
            let writes = requests
                .requests()
                .into_iter()
                .filter_map(|it| it.decode::<kafka_protocol::messages::ProduceRequest>());
            let data = writes.flat_map(|write| write.topic_data).flat_map(|topic| topic.partition_data);
            let batches = data.flat_map(|data| klamm_client::batch::split(data.records.unwrap()));
            let mut codecs: Vec<_> = batches.map(|batch| batch.unwrap().compression()).collect();
            codecs.dedup();
            assert_eq!(codecs, [Some(taken)]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_request_passes_event_hubs_limit_by_default_nor_a_max_request_size() {
    for limit in [None, Some(100_000)] {
        let cluster = restricted(&[Restriction::RequestBytes(limit.unwrap_or(1_046_528))]);
        let config = limit.into_iter().fold(cluster.config(), |config, it| config.set("max.request.size", it).unwrap());
        start(config, &Calls::default()).await.unwrap();
        dead_letter(&cluster, (0..160).map(|number| noise(32_000, number % 4))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_past_max_request_size_is_a_hold_that_names_it() {
    let cluster = restricted(&[Restriction::RequestBytes(100_000)]);
    let handle = start(cluster.config().set("max.request.size", 100_000).unwrap(), &Calls::default()).await.unwrap();
    cluster.send("t", [noise(100_000, 0)]);
    dead_letter(&cluster, [noise(98_000, 1)]).await;
    sleep(Duration::from_secs(10)).await;
    let hold = handle.status().partition("t", 0).unwrap().holds[0].clone();
    assert!(hold.reason == HoldReason::Dlq && hold.detail.contains("max.request.size=100000"), "{hold:?}");
}

#[tokio::test(start_paused = true)]
async fn a_start_needs_no_describe_configs() {
    let cluster = restricted(&[Restriction::NoDescribeConfigs]);
    start(cluster.config(), &Calls::default()).await.unwrap();
    dead_letter(&cluster, [Message::new("garbage")]).await;

    // UNSUPPORTED_VERSION, INVALID_REQUEST and POLICY_VIOLATION
    for code in [35, 42, 44] {
        let cluster = restricted(&[]);
        let _refusing = cluster
            .intercept(move |it| if it.api() == Api::DescribeConfigs { Action::Error(code) } else { Action::Pass });
        start(cluster.config(), &Calls::default()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn topics_are_created_with_as_much_as_the_policy_allows() {
    let cluster = restricted(&[
        Restriction::FixedConfig("min.insync.replicas"),
        Restriction::CappedConfig("max.message.bytes", 8_388_608),
        Restriction::CappedConfig("retention.ms", 90 * DAY_MS),
    ]);
    cluster.set_topic_config("t", "max.message.bytes", "8388608");
    cluster.set_topic_config("t", "min.insync.replicas", "2");
    let client = klamm_client::cluster::Cluster::connect(&cluster.config()).await.unwrap();
    let topics = klamm_dlq::Topics::derive("t", "g", &Default::default(), Default::default(), &[]).unwrap();
    let said = klamm_dlq::prepare(&client, &topics).await.unwrap().join("\n");
    for words in ["no min.insync.replicas=2", "max.message.bytes=8388608 in place of", "may expire while it is pending"]
    {
        assert!(said.contains(words), "{said}");
    }
    for topic in ["t.g.dlq", "t.g.retry"] {
        let config = config_of(&cluster, topic).await;
        let found = ["max.message.bytes", "retention.ms", "min.insync.replicas"]
            .map(|name| config[name].parse::<i64>().unwrap());
        assert_eq!(found, [8_388_608, 90 * DAY_MS, 1]);
    }
    start(cluster.config(), &Calls::default()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_place_the_epoch_has_another_log() {
    for (reset, handled) in [("earliest", &[0, 1, 0, 1, 2][..]), ("latest", &[0, 1, 2])] {
        let cluster = restricted(&[Restriction::NoEpochHistory]);
        let calls = Calls::default();
        start(cluster.config().set("auto.offset.reset", reset).unwrap(), &calls).await.unwrap();
        eventually("the start", async || cluster.committed("g", "t", 0).is_some()).await;
        cluster.send("t", [Message::new("0"), Message::new("1")]);
        eventually("the commit", async || cluster.committed("g", "t", 0) == Some(2)).await;
        cluster.move_leader("t", 0, 1);
        sleep(Duration::from_secs(5)).await;
        cluster.send("t", [Message::new("2")]);
        eventually("the commit", async || cluster.committed("g", "t", 0) == Some(3)).await;
        assert_eq!(calls.handled(0), handled);
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_older_than_the_commit_is_waited_out() {
    let cluster = restricted(&[]);
    let calls = Calls::default();
    cluster.move_leader("t", 0, 1);
    cluster.send("t", [Message::new("0")]);
    let handle = start(cluster.config(), &calls).await.unwrap();
    eventually("the commit", async || cluster.committed("g", "t", 0) == Some(1)).await;
    handle.shutdown().await.unwrap();

    let stale = cluster.intercept(|request| match request.api() {
        Api::Metadata => Action::rewrite::<MetadataRequest>(request, |answer| {
            answer.topics.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(|it| it.leader_epoch = 0);
        }),
        _ => Action::Pass,
    });
    let requests = cluster.observe();
    cluster.send("t", [Message::new("1")]);
    let handle = start(cluster.config(), &calls).await.unwrap();
    sleep(Duration::from_secs(30)).await;
    let hold = handle.status().partition("t", 0).unwrap().holds[0].clone();
    assert!(hold.reason == HoldReason::Fetch && hold.detail.contains("leader epoch 1"), "{hold:?}");
    assert_eq!(requests.count(|it| it.api() == Api::Fetch && it.names("t", 0)), 0);
    drop(stale);
    eventually("the commit", async || cluster.committed("g", "t", 0) == Some(2)).await;
    assert_eq!(calls.handled(0), [0, 1]);
}
