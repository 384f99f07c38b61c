//! Pipelines with `exactly_once`, in both versions of the protocol, and those with `offsets_from`.

mod broker;
mod handovers;
mod letters;
mod outside;
mod recovery;
mod simulated;
mod starts;
mod waits;

use std::ops::{Deref, Range};

use klamm::prelude::*;
use klamm::{Flow, Handle, Transactions};
use klamm_dlq::{Client, Filter, Redrive, Signature, Target, Verb};
use support::{Action, Api, Job, Rule, eventually, within};
use tokio::sync::{oneshot, watch};

/// A job that copies each payment's id to a topic with as many partitions. Each run of its steps is a call.
struct Relay {
    job: Job,
    output: String,
    is_second_version: bool,
    _features: Option<Rule>,
}

impl Deref for Relay {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

/// Runs a test in the first version of transactions, and in the cluster's own.
async fn in_both_versions<F: Future>(partitions: i32, test: impl Fn(Relay) -> F) {
    let (first, own) = tokio::join!(Relay::new(partitions, true), Relay::new(partitions, false));
    tokio::join!(test(first), test(own));
}

impl Relay {
    async fn new(partitions: i32, hides_features: bool) -> Self {
        let job = Job::new(partitions).await;
        Self {
            output: job.kafka.topic("copies", partitions).await,
            is_second_version: !hides_features && job.kafka.has_second_transactions().await,
            _features: hides_features.then(|| job.kafka.hide_features()),
            job,
        }
    }

    fn ids(
        &self,
        step: impl Fn(&Record<support::Payment>) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Flow<String> {
        let calls = self.calls.clone();
        self.flow().try_map(move |payment| calls.note(&payment, step(&payment)).map(|()| payment.id.clone()))
    }

    /// Each output keeps its source's partition.
    fn finish(&self, ids: Flow<String>) -> Pipeline {
        let output = self.output.clone();
        ids.route(move |_| klamm::Route::to(&output).without_key(), text()).exactly_once()
    }

    fn relay(&self) -> Pipeline {
        self.finish(self.ids(|_| Ok(())))
    }

    async fn start(&self) -> Handle {
        self.spawn(self.relay()).await
    }

    async fn spawn_with(&self, pipeline: Pipeline, settings: &[(&str, &str)]) -> Handle {
        let config = settings.iter().fold(self.config(), |config, (name, value)| config.set(name, value).unwrap());
        within("the start", pipeline.spawn(config)).await.unwrap()
    }

    /// Sends these payments, and waits until they are committed.
    async fn pass(&self, partition: i32, numbers: Range<i64>) {
        self.send_good(partition, numbers.clone()).await;
        self.wait_committed(partition, numbers.end).await;
    }

    /// The committed output of a partition must come to be exactly the payments with these numbers.
    async fn assert_output(&self, partition: i32, numbers: impl IntoIterator<Item = i64>) {
        let expected: Vec<_> = numbers.into_iter().map(|number| format!("p-{number}")).collect();
        let read = async || {
            let output = self.kafka.read(&self.output).await.into_iter().filter(|it| it.partition == partition);
            Vec::from_iter(output.map(|it| it.text().unwrap().to_owned()))
        };
        // Kafka writes the markers of a transaction one partition after another.
        eventually("the output", async || read().await.len() >= expected.len()).await;
        assert_eq!(read().await, expected);
    }

    /// Does this to the next request of a kind. The receiver tells when it has.
    fn once(&self, api: Api, action: Action) -> (Rule, oneshot::Receiver<()>) {
        let (tell, told) = oneshot::channel();
        let mut pending = Some((action, tell));
        let rule = self.kafka.intercept(move |request| match pending.take_if(|_| request.api() == api) {
            Some((action, tell)) => {
                let _ = tell.send(());
                action
            }
            None => Action::Pass,
        });
        (rule, told)
    }

    async fn redrive(&self) -> u64 {
        let dlq =
            Client::connect(&self.config()).await.unwrap().open(Target::of(&self.topic, &self.group)).await.unwrap();
        let job = klamm_dlq::Job::new(Verb::Redrive(Redrive::default()), Filter::pending(), Signature::default());
        dlq.start(&job).await.unwrap().complete().await.unwrap().0.taken
    }
}

/// An action that keeps a request from the broker until the other half is dropped.
fn gate() -> (Action, impl Sized) {
    let (open, mut opened) = watch::channel(());
    (Action::Wait(Box::pin(async move { opened.changed().await.unwrap_or_default() })), open)
}

fn transactions(handle: &Handle) -> Transactions {
    handle.status().transactions.unwrap()
}
