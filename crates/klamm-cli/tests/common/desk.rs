//! A group with a DLQ, and a shell that is set up to reach it.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};

use klamm_client::admin::delete_records;
use klamm_client::batch::{Compression, HeaderBuf, RecordRef};
use klamm_client::partition::TopicPartition;
use klamm_dlq::{Cause, Mode, Origin, Overrides, Reason, RecordBuilder, Topics, prepare};
use support::{Job, Kafka, Message, Payment, is_rskafka, unique};

use super::{Ran, Running, Shell};

const HOUR_MS: i64 = 3_600_000;

/// Payments repeat after this many letters, since encoding them is slow.
const PAYMENTS: i64 = 1000;

/// Letter number N lies in partition N modulo their count, came from the same place in the source, and was written N ms
/// after `epoch`.
pub struct Desk {
    job: Job,
    /// `$IT` stands for the DLQ's `-t` and `-g`.
    pub shell: Shell,
    /// An hour ago.
    pub epoch: i64,
    compression: Compression,
    partitions: i64,
    source: Origin,
    builder: RecordBuilder,
}

impl Deref for Desk {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Desk {
    /// A new source topic, with an empty DLQ and retry topic.
    pub async fn new(partitions: i32) -> Self {
        Self::on(&Kafka::get().await, partitions, Mode::Replayable).await
    }

    pub async fn on(kafka: &Kafka, partitions: i32, mode: Mode) -> Self {
        let job = Job::on(kafka, &kafka.topic("payments", partitions).await, &unique("group"));
        let topics = Topics::derive(&job.topic, &job.group, &Overrides::default(), mode, &[]).unwrap();
        prepare(kafka.client(), &topics).await.unwrap();
        let mut shell = Shell::new();
        shell.set("KAFKA_BOOTSTRAP_SERVERS", kafka.bootstrap());
        shell.set("SCHEMA_REGISTRY_URL", kafka.registry().url());
        shell.set("KAFKA_KLAMM_ENGINE", if is_rskafka() { "rskafka" } else { "native" });
        shell.set("IT", format!("-t {} -g {}", job.topic, job.group));
        let (epoch, topic_id) =
            (kafka.client().env().now_ms() - HOUR_MS, kafka.client().topic(&job.topic).await.unwrap().id);
        let topic = job.topic.as_str().into();
        let source = Origin::of(RecordRef { timestamp: epoch, ..RecordRef::default() }, topic, topic_id, 0);
        let builder = RecordBuilder::new(&job.group, topics.retry());
        Self { job, shell, epoch, compression: Compression::None, partitions: partitions.into(), source, builder }
    }

    /// A DLQ with the letters from 0 to `count`.
    pub async fn with(partitions: i32, count: i64) -> Self {
        let desk = Self::new(partitions).await;
        desk.fill(0..count).await;
        desk
    }

    /// As [`Desk::with`], but compressed as both engines can read it, and with no proxy in the command's way.
    pub async fn for_benchmark(partitions: i32, count: i64) -> Self {
        let mut desk = Self { compression: Compression::Snappy, ..Self::new(partitions).await };
        desk.shell.set("KAFKA_BOOTSTRAP_SERVERS", desk.job.kafka.direct());
        desk.fill(0..count).await;
        desk
    }

    pub async fn keep_for_30_days(&self) {
        let client = self.kafka.client();
        let retention = ("retention.ms".to_owned(), "2592000000".to_owned());
        klamm_client::admin::alter_topic(client, &self.dlq, std::slice::from_ref(&retention), false).await.unwrap();
        support::eventually("the new retention", async || {
            klamm_client::admin::topic_config(client, &self.dlq).await.unwrap()[&retention.0] == retention.1
        })
        .await;
    }

    pub async fn delete(&self) {
        for topic in [&self.topic, &self.dlq, &self.retry] {
            self.kafka.delete(topic).await;
        }
    }

    /// The letter that `record` would become.
    pub fn letter(&self, number: i64, record: Message, reason: Reason, error: &str) -> Message {
        let (partition, offset) = ((number % self.partitions) as i32, number / self.partitions);
        let (mut origin, now) = (self.source.clone(), self.epoch + number);
        (origin.partition, origin.offset) = (partition, offset);
        let (mut headers, mut builder) = (HeaderBuf::default(), self.builder.clone());
        record.headers.iter().for_each(|(name, value)| headers.push(name, value.as_deref()));
        let (id, headers) = (self.payments.registered.id, headers.as_headers());
        let schema_id = record.value.as_ref().is_some_and(|value| value.starts_with(&[0])).then_some(&id as _);
        let cause = Cause { reason, error: Some(&error), error_type: "", source: None, schema_id, attempts: 1 };
        let bare = RecordRef { offset, timestamp: 0, append_time: false, key: None, value: None, headers };
        let written = builder.dead_letter(bare, &origin, None, &cause, now);
        let mut letter = record.on(partition).with_timestamp(now);
        let owned =
            |(name, value): (&[u8], Option<&[u8]>)| (str::from_utf8(name).unwrap().into(), value.map(Into::into));
        letter.headers = written.headers.iter().chain(written.optional_headers).map(owned).collect();
        letter
    }

    /// Writes letters of good payments.
    pub async fn fill(&self, numbers: Range<i64>) {
        let mut payments = BTreeMap::new();
        for start in numbers.clone().step_by(10_000) {
            let letter = |number: i64| {
                let encode = || self.payments.message(&Payment::new(number % PAYMENTS));
                let payment = payments.entry(number % PAYMENTS).or_insert_with(encode).clone();
                self.letter(number, payment, Reason::Rejected, &format!("no route for payment p-{number}"))
            };
            let letters = (start..numbers.end.min(start + 10_000)).map(letter);
            for (partition, batch) in Message::pack(letters, 0, self.compression) {
                self.kafka.send_batch(&self.dlq, partition, batch.bytes().clone()).await;
            }
        }
    }

    pub async fn post(&self, letters: impl IntoIterator<Item = Message>) {
        self.kafka.send(&self.dlq, letters).await;
    }

    /// Does what retention does to partition 0.
    pub async fn expire(&self, topic: &str, before: i64) {
        delete_records(self.kafka.client(), &TopicPartition::new(topic, 0), before).await.unwrap();
    }

    /// Starts `klamm dlq ARGUMENTS` on this DLQ.
    pub fn begin(&self, arguments: &str) -> Running {
        self.shell.start(&format!("exec klamm dlq {arguments} $IT"))
    }

    /// Runs `klamm dlq ARGUMENTS` on this DLQ.
    pub async fn klamm(&self, arguments: &str) -> Ran {
        self.begin(arguments).end().await
    }

    /// The ids of the letters that `list` gives for these filters.
    pub async fn ids(&self, filters: &str) -> Vec<String> {
        let lines = self.klamm(&format!("list --json {filters}")).await.json();
        lines.iter().map(|line| line["id"].as_str().unwrap().into()).collect()
    }

    /// The state of every letter, oldest first.
    pub async fn states(&self) -> Vec<String> {
        let lines = self.klamm("list --json --state all").await.json();
        lines.iter().map(|line| line["state"].as_str().unwrap().into()).collect()
    }

    /// The entries of the retry topic that have this action, by partition and offset.
    pub async fn entries(&self, action: &str) -> Vec<Message> {
        let mut entries = self.kafka.read(&self.retry).await;
        entries.retain(|entry| entry.header_text("dlq.action") == Some(action));
        entries
    }

    /// Each of the letters from 0 to `count` must have one copy, in its own partition and in order.
    pub async fn assert_each_redriven_once(&self, count: i64) {
        let copies = self.entries("redrive").await;
        let mut expected: Vec<_> = (0..count).map(|n| ((n % self.partitions) as i32, n / self.partitions)).collect();
        expected.sort();
        let found = places(&copies);
        let differs = found.iter().zip(&expected).find(|(found, expected)| found != expected);
        assert!(found == expected, "{} copies of {count} letters; the first to differ is {differs:?}", found.len());
    }
}

/// The partition that each entry is in, and the original offset that it names.
pub fn places(entries: &[Message]) -> Vec<(i32, i64)> {
    let offset = |entry: &Message| entry.header_text("dlq.original.offset").unwrap().parse().unwrap();
    entries.iter().map(|entry| (entry.partition, offset(entry))).collect()
}
