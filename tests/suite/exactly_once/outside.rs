//! `offsets_from`: a handler that stores its own position.

use std::sync::Arc;
use std::time::Duration;

use klamm::prelude::*;
use klamm::{Flow, HoldReason};
use parking_lot::Mutex;
use support::{Api, Job, Payment, eventually};

use super::{Relay, gate};

/// The next offset of partition 0, as a database would have it.
#[derive(Clone, Default)]
struct Table(Arc<Mutex<Option<i64>>>);

impl Table {
    fn store(&self, job: &Job, payment: &Record<Payment>) -> Result<(), Failure> {
        *self.0.lock() = Some(payment.offset() + 1);
        job.calls.note(payment, Ok(()))
    }

    fn singly(&self, job: &Job, flow: Flow<Payment>) -> Pipeline {
        let (table, job) = (self.clone(), job.clone());
        self.read_by(flow.for_each(async move |payment| table.store(&job, &payment)))
    }

    fn batched(&self, job: &Job, flow: Flow<Payment>) -> Pipeline {
        let (table, job) = (self.clone(), job.clone());
        let batches = flow.batch(10, Duration::from_millis(100));
        self.read_by(batches.for_each(async move |batch| batch.iter().try_for_each(|it| table.store(&job, it))))
    }

    fn read_by(&self, pipeline: Pipeline) -> Pipeline {
        let table = self.clone();
        pipeline.offsets_from(async move |_topic, _partition| Ok(*table.0.lock()))
    }
}

#[tokio::test]
async fn a_tenure_starts_where_the_table_says_ahead_of_the_group_or_behind_it() {
    let job = Job::new(1).await;
    job.send_good(0, 0..6).await;
    let table = Table::default();
    for stored in [4, 2] {
        *table.0.lock() = Some(stored);
        let handle = job.spawn(table.singly(&job, job.flow())).await;
        eventually("the last record", async || *table.0.lock() == Some(6)).await;
        handle.shutdown().await.unwrap();
    }
    assert_eq!((job.calls.tried(0), job.committed(0).await), (vec![4, 5, 2, 3, 4, 5], 6));
}

#[tokio::test]
async fn a_letter_after_the_last_stored_offset_does_not_run_again_after_the_fix() {
    let job = Job::new(1).await;
    job.send([job.good(0), job.negative()]).await;
    let table = Table::default();
    let handle = job.spawn(table.singly(&job, job.flow())).await;
    job.wait_committed(0, 2).await;
    handle.shutdown().await.unwrap();

    let mended = Pipeline::group(&job.group).consume(&job.topic, avro::<Payment>());
    let _handle = job.spawn(table.singly(&job, mended)).await;
    job.send_good(0, 2..3).await;
    job.wait_committed(0, 3).await;
    assert_eq!(job.calls.tried(0), [0, 2]);
}

#[tokio::test]
async fn the_handler_does_not_pass_a_letter_that_a_crash_could_lose() {
    let cases = [(false, false), (false, true), (true, false), (true, true)];
    let case = |(is_batched, is_once): (bool, bool)| async move {
        let relay = Relay::new(1, false).await;
        let table = Table::default();
        let pipeline = if is_batched { Table::batched } else { Table::singly }(&table, &relay, relay.flow());
        let (withheld, let_in) = gate();
        let (_rule, written) = relay.once(Api::Produce, withheld);
        relay.send([relay.good(0), relay.garbage(), relay.good(2)]).await;
        let _handle = relay.spawn(if is_once { pipeline.exactly_once() } else { pipeline }).await;
        written.await.unwrap();
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert!(*table.0.lock() <= Some(1), "batched: {is_batched}, exactly once: {is_once}");
        drop(let_in);
        relay.wait_committed(0, 3).await;
        assert_eq!((relay.calls.tried(0), relay.kafka.wait_for(&relay.dlq, 1).await.len()), (vec![0, 2], 1));
    };
    futures_util::future::join_all(cases.map(case)).await;
}

#[tokio::test]
async fn a_table_that_cannot_be_read_holds_the_partition_and_no_record_runs() {
    let job = Job::new(1).await;
    job.send_good(0, 0..3).await;
    let answers = Arc::new(Mutex::new(Err("no route to the database")));
    let asked = answers.clone();
    let pipeline = job.pipeline(|_| Ok(())).offsets_from(async move |_, _| asked.lock().map_err(Failure::overloaded));
    let handle = job.spawn(pipeline).await;
    assert!(job.wait_held(&handle, 0, HoldReason::Offsets).await.detail.contains("no route"));
    *answers.lock() = Ok(Some(-1));
    eventually("the new cause", async || job.wait_held(&handle, 0, HoldReason::Offsets).await.detail.contains("-1"))
        .await;
    *answers.lock() = Ok(Some(2));
    job.wait_committed(0, 3).await;
    assert_eq!(job.calls.tried(0), [2]);
}
