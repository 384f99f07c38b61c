//! Pipelines with stores and tables.

mod restores;
mod simulated;
mod snapshots;
mod wrong;

use std::ops::Deref;

use klamm::prelude::*;
use klamm::{Flow, Handle, HoldReason, State, Store};
use klamm_dlq::Client;
use support::{Job, Message, eventually, within};

/// A job that keeps a total for each key, and writes each new total to a topic.
struct Bank {
    job: Job,
    output: String,
    changelog: String,
}

impl Deref for Bank {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

fn totals() -> Store<i64> {
    Store::new("totals", json())
}

fn add(cents: Record<i64>, state: &mut State<'_, i64>) -> Result<i64, Failure> {
    let total = state.get().copied().unwrap_or(0) + *cents;
    if total == 0 {
        state.clear()
    } else {
        state.set(total)
    }
    if total < 0 { Err(Failure::permanent("overdrawn")) } else { Ok(total) }
}

fn booking(key: &str, cents: i64) -> Message {
    Message::new(cents.to_string()).with_key(key)
}

impl Bank {
    async fn new(partitions: i32) -> Self {
        let job = Job::new(partitions).await;
        let changelog = format!("{}.{}.totals.changelog", job.topic, job.group);
        Self { output: job.kafka.topic("totals", 1).await, changelog, job }
    }

    fn amounts(&self) -> Flow<i64> {
        Pipeline::group(&self.group).consume(&self.topic, json())
    }

    fn running(&self) -> Pipeline {
        self.amounts().stateful(totals(), add).produce(&self.output, json())
    }

    async fn try_start(&self, pipeline: Pipeline, settings: &[(&str, &str)]) -> Result<Handle, klamm::Error> {
        let config = settings.iter().fold(self.config(), |config, (name, value)| config.set(name, value).unwrap());
        within("the start", pipeline.spawn(config)).await
    }

    async fn start(&self, settings: &[(&str, &str)]) -> Handle {
        self.try_start(self.running(), settings).await.unwrap()
    }

    /// Sends bookings to one partition, and waits until they are committed.
    async fn pass(&self, partition: i32, bookings: &[(&str, i64)]) {
        self.send(bookings.iter().map(|(key, cents)| booking(key, *cents).on(partition))).await;
        let end = self.kafka.read(&self.topic).await.iter().filter(|it| it.partition == partition).count();
        self.wait_committed(partition, end as i64).await;
    }

    /// Starts, passes bookings through partition 0, and stops.
    async fn run(&self, settings: &[(&str, &str)], bookings: &[(&str, i64)]) {
        let handle = self.start(settings).await;
        self.pass(0, bookings).await;
        handle.shutdown().await.unwrap();
    }

    async fn assert_output(&self, expected: &[&str]) {
        let output = self.kafka.wait_for(&self.output, expected.len()).await;
        assert_eq!(Vec::from_iter(output.iter().map(|it| it.text().unwrap())), expected);
    }

    async fn assert_total(&self, handle: &Handle, key: &str, total: Option<i64>) {
        eventually("the restore", async || handle.store(&totals()).get(key).is_ok()).await;
        assert_eq!(handle.store(&totals()).get(key).unwrap(), total);
    }

    /// Partition 0 must come to be held for its state, with each of these words.
    async fn assert_stopped(&self, handle: &Handle, words: &[&str]) {
        let detail = self.wait_held(handle, 0, HoldReason::State).await.detail;
        assert!(words.iter().all(|word| detail.contains(word)), "{detail}");
    }

    async fn client(&self) -> Client {
        Client::connect(&self.config()).await.unwrap()
    }

    async fn reset(&self) {
        self.client().await.reset_stores(&self.topic, &self.group, &["totals".into()]).await.unwrap();
        eventually("the changelog to go", async || !self.kafka.exists(&self.changelog).await).await;
    }
}
