//! Pipelines under a driver: no broker, and paused time.

mod batches;
mod by_key;
mod children;
mod downstream;
mod failures;
mod keys;
mod options;
mod outages;
mod state;
mod steps;
mod throttle;
mod windows;

use std::sync::Arc;

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome};
use parking_lot::Mutex;
use tokio::time::Instant;

fn numbers() -> klamm::Flow<i64> {
    Pipeline::group("g").consume("t", json::<i64>())
}

/// A driver with the numbers from 0 to `count` on one partition, so that each is its own offset.
fn counting(pipeline: Pipeline, count: i64) -> Driver {
    (0..count).fold(Driver::new(pipeline), |driver, n| driver.send(Record::new(n.to_string())))
}

/// The outcomes in a word each: a dead letter's is its reason, and a held record's the hold's.
async fn outcomes(driver: Driver) -> Vec<String> {
    let word = |outcome| match outcome {
        Outcome::DeadLettered { reason, .. } => reason.to_owned(),
        Outcome::Held(reason) => reason.to_string(),
        other => format!("{other:?}").to_lowercase(),
    };
    driver.run().await.unwrap().outcomes.into_iter().map(word).collect()
}

/// What a handler saw, each with the seconds since the log was made.
#[derive(Clone)]
struct Log<T>(Instant, Arc<Mutex<Vec<(f64, T)>>>);

impl<T: Clone> Log<T> {
    fn new() -> (Self, Self) {
        let log = Self(Instant::now(), Arc::default());
        (log.clone(), log)
    }

    fn now(&self) -> f64 {
        self.0.elapsed().as_secs_f64()
    }

    fn push(&self, entry: T) {
        self.1.lock().push((self.now(), entry));
    }

    /// Notes an entry, and answers as a handler that succeeded.
    fn accept(&self, entry: T) -> Result<(), Failure> {
        self.push(entry);
        Ok(())
    }

    fn entries(&self) -> Vec<T> {
        self.1.lock().iter().map(|(_, entry)| entry.clone()).collect()
    }

    fn times(&self) -> Vec<f64> {
        self.1.lock().iter().map(|(time, _)| *time).collect()
    }
}
