//! Logs that Java's producer and Kafka's cleaner have made.

use klamm::HoldReason;
use klamm_client::batch::{BatchHeader, Compression, RawBatch};
use klamm_client::budget::Budget;
use klamm_client::produce::{Outgoing, Producer};
use support::{Job, Kafka, Message, eventually, java, stdout, unique, within};

use crate::control::start_on_text;

async fn write_with_java(kafka: &Kafka, what: &str, topics: &[&str]) {
    stdout(&mut java("tests/kafka/cluster/Writer.java", &[&[what, kafka.direct()], topics].concat())).await;
}

#[tokio::test]
async fn aborted_records_are_never_handled_and_markers_leave_no_lag() {
    let kafka = Kafka::real().await;
    let topic = kafka.topic("transactions", 1).await;
    write_with_java(&kafka, "transactions", &[&topic]).await;
    let markers = async || kafka.batches(&topic, 0).await.iter().filter(|batch| batch.header().control).count();
    eventually("the last marker", async || markers().await == 5).await;
    let (end, records) =
        (kafka.batches(&topic, 0).await.last().unwrap().next_offset(), kafka.read_uncommitted(&topic).await);

    let committed = ["1", "2", "3", "4", "5"].as_slice();
    let all = ["1", "2", "3", "aborted", "4", "aborted", "aborted", "5"].as_slice();
    for (setting, expected) in [
        (("max.partition.fetch.bytes", "1048576"), committed),
        (("max.partition.fetch.bytes", "1"), committed),
        (("isolation.level", "read_uncommitted"), all),
    ] {
        let job = Job::on(&kafka, &topic, &unique("group"));
        let handle = start_on_text(&job, &[setting]).await;
        job.wait_committed(0, end).await;
        let text = |offset| records.iter().find(|record| record.offset == offset).unwrap().text().unwrap();
        assert_eq!(job.calls.tried(0).into_iter().map(text).collect::<Vec<_>>(), expected, "{setting:?}");
        eventually("no lag", async || handle.status().partition(&topic, 0).unwrap().lag == Some(0)).await;
        assert!(job.dead_letters().await.is_empty());
        handle.shutdown().await.unwrap();
    }

    let job = Job::on(&kafka, &topic, &unique("group"));
    let handle = start_on_text(&job, &[("klamm.engine", "rskafka")]).await;
    let hold = job.wait_held(&handle, 0, HoldReason::Fetch).await;
    assert!(hold.detail.contains("klamm.engine=native"), "{}", hold.detail);
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn javas_batches_in_every_codec_arrive_with_their_own_time_or_the_brokers() {
    let kafka = Kafka::real().await;
    let jobs = [0, 1].map(|_| Job::on(&kafka, &unique("codecs"), &unique("group")));
    for (job, kind) in jobs.iter().zip(["CreateTime", "LogAppendTime"]) {
        kafka.create(&job.topic, 5, &[("message.timestamp.type", kind), ("retention.ms", "-1")]).await;
    }
    let began = kafka.client().env().now_ms();
    write_with_java(&kafka, "codecs", &[&jobs[0].topic, &jobs[1].topic]).await;

    for (job, is_append_time) in jobs.iter().zip([false, true]) {
        let handle = start_on_text(job, &[]).await;
        for (partition, codec) in (0..).zip(Compression::ALL) {
            let count = if codec == Compression::None { 14 } else { 250 };
            job.wait_committed(partition, count).await;
            assert_eq!(kafka.batches(&job.topic, partition).await[0].compression(), Some(codec));
            assert_eq!(job.calls.tried(partition), Vec::from_iter(0..count));
        }
        for Message { offset: n, timestamp, key, headers, .. } in job.calls.all().into_iter().map(|call| call.message) {
            assert_eq!(
                (key, headers.len()),
                ((n % 7 != 0).then(|| format!("k{n}").into()), if n % 5 == 0 { 5 } else { 0 })
            );
            let created = 1_700_000_000_050 + n * 37 % 101 - n % 3 * 20;
            assert!(if is_append_time { timestamp >= began } else { timestamp == created }, "{n} has {timestamp}");
        }
        handle.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_key_goes_to_the_partition_where_java_puts_it() {
    let kafka = Kafka::real().await;
    let topic = kafka.topic("keys", 7).await;
    write_with_java(&kafka, "keys", &[&topic]).await;
    let destination = Producer::new(kafka.client(), &Budget::new(1 << 20)).unwrap().topic(&topic).await.unwrap();
    for record in kafka.wait_for(&topic, 40).await {
        assert_eq!(destination.partition_for(record.key.as_ref().unwrap()), record.partition);
    }
}

#[tokio::test]
async fn gaps_and_empty_batches_of_a_compacted_log_are_passed_from_any_position() {
    let kafka = Kafka::real().await;
    let topic = unique("compacted");
    let compacted = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    kafka.create(&topic, 1, &compacted).await;
    // Each batch has a producer of its own. The cleaner keeps a producer's last batch, even when it is empty.
    let write = async |keys: &[&str]| {
        let producer = Producer::new(kafka.client(), &Budget::new(1 << 20)).unwrap();
        let (producer_id, producer_epoch) = producer.pin_identity().await.unwrap().unwrap();
        let messages = keys.iter().map(|key| Message::new("value").with_key(key));
        let (_, batch) = Message::pack(messages, kafka.client().env().now_ms(), Compression::Gzip).remove(0);
        let sequence = klamm_client::batch::Sequence { producer_id, producer_epoch, first: 0 };
        let header = BatchHeader { sequence, ..batch.header() };
        kafka.send_batch(&topic, 0, batch.with_header(header).bytes().clone()).await;
    };
    write(&["a", "b", "c", "d", "e"]).await;
    write(&["f", "g"]).await;
    // This group stops in the middle of the first batch, at a record that the cleaner will remove.
    let midway = Job::on(&kafka, &topic, &unique("group"));
    let flow = klamm::Pipeline::group(&midway.group).consume(&topic, klamm::text());
    let refuse = async |record: klamm::Record<String>| {
        if record.offset() < 3 { Ok(()) } else { Err(klamm::Failure::overloaded("busy")) }
    };
    let handle = midway.spawn(flow.for_each(refuse)).await;
    midway.wait_committed(0, 3).await;
    handle.shutdown().await.unwrap();
    write(&["b", "d", "e", "f", "g"]).await;
    // The cleaner leaves the newest segment alone, so a later record must begin another.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    write(&["z"]).await;
    let counts = async || kafka.batches(&topic, 0).await.iter().map(RawBatch::count).collect::<Vec<_>>();
    eventually("the cleaner", async || counts().await == [2, 0, 5, 1]).await;

    let fresh = || Job::on(&kafka, &topic, &unique("group"));
    for (job, setting, first) in [
        (fresh(), ("max.partition.fetch.bytes", "1048576"), vec![0, 2]),
        (fresh(), ("max.partition.fetch.bytes", "1"), vec![0, 2]),
        (midway, ("max.partition.fetch.bytes", "1"), vec![]),
    ] {
        let handle = start_on_text(&job, &[setting]).await;
        job.wait_committed(0, 13).await;
        assert_eq!(job.calls.tried(0), Vec::from_iter(first.into_iter().chain(7..13)));
        handle.shutdown().await.unwrap();
    }
    let job = fresh();
    let handle = start_on_text(&job, &[("klamm.engine", "rskafka"), ("max.partition.fetch.bytes", "1")]).await;
    job.wait_committed(0, 13).await;
    assert_eq!(job.calls.tried(0), [0, 2, 7, 8, 9, 10, 11, 12]);
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn kafka_accepts_and_recompresses_what_the_producer_writes_in_every_codec() {
    let kafka = Kafka::real().await;
    let topic = unique("recompressed");
    kafka.create(&topic, 5, &[("compression.type", "uncompressed")]).await;
    let values: Vec<_> = (0..300).map(|number| format!("value {number} ").repeat(100)).collect();
    for (partition, codec) in (0..).zip(Compression::ALL) {
        let config = kafka.config().set("compression.type", codec).unwrap();
        let cluster = klamm_client::cluster::Cluster::connect(&config).await.unwrap();
        let producer = Producer::new(&cluster, &Budget::new(8 << 20)).unwrap();
        let (destination, writer, timestamp) =
            (producer.topic(&topic).await.unwrap(), producer.writer(), cluster.env().now_ms());
        for value in &values {
            writer.send(
                &destination,
                partition,
                Outgoing { timestamp, value: Some(value.as_bytes()), ..Outgoing::default() },
                0,
            );
        }
        within("the acknowledgements", writer.flush()).await;
    }
    let stored = kafka.read(&topic).await;
    assert!(stored.iter().map(|record| record.text().unwrap()).eq(values.iter().cycle().take(5 * 300)));
}
