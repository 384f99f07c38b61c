//! What a test does about dead letters.

use klamm_dlq::{Client, Filter, Job, Redrive, Signature, Target, Verb};

use super::Cluster;

impl Cluster {
    /// Redrives the pending letters that `group` has left of `topic`, as `klamm dlq redrive` does, and says how many.
    ///
    /// It returns once the copies are written. A running pipeline then takes them.
    pub async fn redrive(&self, topic: &str, group: &str) -> u64 {
        self.redrive_from(&Target::of(topic, group).dlq).await
    }

    /// As [`redrive`](Self::redrive), for a DLQ of any name.
    pub async fn redrive_from(&self, dlq: &str) -> u64 {
        let job = Job::new(Verb::Redrive(Redrive::default()), Filter::pending(), Signature::default());
        let redrive = async {
            let dlq = Client::connect(&self.config()).await?.open(Target::named(dlq)).await?;
            dlq.start(&job).await?.complete().await
        };
        redrive.await.unwrap_or_else(|error| panic!("could not redrive {dlq}: {error}")).0.taken
    }

    /// Lets pipelines panic.
    ///
    /// Otherwise dropping the cluster fails the test if a panic, such as that of an `assert_eq!` in a handler, became
    /// a dead letter which [`records`](Self::records) has not given to the test.
    pub fn expect_panics(&self) {
        *self.panics.seen.lock() = None;
    }
}
