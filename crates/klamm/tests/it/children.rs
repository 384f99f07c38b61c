//! The children of a `flat_map`, when one of them fails.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use klamm::Route;
use klamm::prelude::*;
use klamm::testing::Outcome;

use crate::{Log, counting, numbers, outcomes};

/// Four children, in an order that differs each time.
fn shuffled() -> klamm::Flow<String> {
    numbers()
        .flat_map(|n| (0..4).map(|child| (child, format!("{}.{child}", *n))).collect::<HashMap<_, _>>().into_values())
}

#[tokio::test(start_paused = true)]
async fn children_in_any_order_are_each_sent_once_where_the_handler_only_borrows_them() {
    let (log, calls) = Log::<(i64, String, bool)>::new();
    let pipeline = shuffled().for_each(async move |child| {
        let is_third = log.entries().iter().filter(|call| call.0 == child.offset()).count() == 2;
        log.push((child.offset(), child.to_string(), !is_third));
        if is_third { Err(Failure::transient("later")) } else { Ok(()) }
    });
    assert_eq!(outcomes(counting(pipeline, 50)).await, ["handled"; 50]);
    let sent: Vec<_> = calls.entries().into_iter().filter(|call| call.2).map(|call| call.1).collect();
    assert_eq!((sent.len(), BTreeSet::from_iter(sent).len()), (200, 200));
}

#[tokio::test(start_paused = true)]
async fn none_is_left_out_where_the_handler_takes_or_changes_them() {
    for takes in [true, false] {
        let (log, calls) = Log::<(i64, String, bool)>::new();
        let pipeline = shuffled().for_each(async move |mut child| {
            let offset = child.offset();
            let is_third = log.entries().iter().filter(|call| call.0 == offset).count() == 2;
            log.push((offset, if takes { child.into_value() } else { std::mem::take(&mut *child) }, !is_third));
            if is_third { Err(Failure::overloaded("later")) } else { Ok(()) }
        });
        assert_eq!(outcomes(counting(pipeline, 50)).await, ["handled"; 50]);
        let sent: BTreeSet<_> = calls.entries().into_iter().filter(|call| call.2).map(|call| call.1).collect();
        assert!(sent.len() == 200 && !sent.contains(""), "{sent:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn none_is_left_out_of_batches() {
    let (log, calls) = Log::<Vec<String>>::new();
    let pipeline = shuffled().batch(3, Duration::ZERO).for_each(async move |batch| {
        let fails = log.entries().len() % 2 == 1;
        log.push(batch.iter().filter(|_| !fails).map(|child| child.to_string()).collect());
        if fails { Err(Failure::overloaded("later")) } else { Ok(()) }
    });
    assert_eq!(outcomes(counting(pipeline, 50)).await, ["handled"; 50]);
    assert_eq!(BTreeSet::from_iter(calls.entries().concat()).len(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_always_fails_ends_its_record_though_its_siblings_pass_each_time() {
    let handler =
        async |child: Record<i64>| if child.into_value() == 1 { Err(Failure::transient("no")) } else { Ok(()) };
    assert_eq!(outcomes(counting(numbers().flat_map(|_| 0..3).for_each(handler), 1)).await, ["exhausted"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_child_is_found_in_batches_whose_items_the_handler_takes() {
    for (max, is_permanent, outcome) in [(100, true, "rejected"), (2, true, "rejected"), (2, false, "exhausted")] {
        let (log, calls) = Log::<()>::new();
        let children = numbers().flat_map(|n| (0..4).map(|child| *n * 10 + child).collect::<Vec<_>>());
        let pipeline = children.batch(max, Duration::ZERO).for_each(async move |batch| {
            log.push(());
            let values: Vec<_> = batch.into_iter().map(Record::into_value).collect();
            match values.contains(&13) && log.entries().len() < 1000 {
                true if is_permanent => Err(Failure::permanent("no")),
                true => Err(Failure::transient("no")),
                false => Ok(()),
            }
        });
        assert_eq!(outcomes(counting(pipeline, 3)).await, ["handled", outcome, "handled"]);
        assert!(calls.entries().len() < 100, "{} calls", calls.entries().len());
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_is_not_sent_again_because_the_service_was_not_ready_for_the_next() {
    #[derive(Clone)]
    struct Flaky(Log<i64>, Arc<AtomicBool>);

    impl tower::Service<Record<i64>> for Flaky {
        type Response = ();
        type Error = io::Error;
        type Future = std::future::Ready<io::Result<()>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            let fails = self.0.entries().len() == 1 && !self.1.swap(true, Relaxed);
            Poll::Ready(if fails { Err(io::Error::other("not ready")) } else { Ok(()) })
        }

        fn call(&mut self, child: Record<i64>) -> Self::Future {
            self.0.push(child.into_value());
            std::future::ready(Ok(()))
        }
    }

    let (log, calls) = Log::<i64>::new();
    assert_eq!(outcomes(counting(numbers().flat_map(|_| 0..3).call(Flaky(log, Arc::default())), 1)).await, ["handled"]);
    assert_eq!(calls.entries(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_fails_leaves_no_output_of_its_other_children() {
    let route = |child: &Record<i64>| Route::to(if **child == 11 { "no spaces" } else { "out" });
    let pipeline = numbers().flat_map(|n| [*n * 10, *n * 10 + 1]).route(route, json::<i64>());
    let report = counting(pipeline, 3).run().await.unwrap();
    assert!(matches!(report.outcomes[..], [Outcome::Handled, Outcome::DeadLettered { .. }, Outcome::Handled]));
    let output: Vec<_> = report.output.iter().map(|it| str::from_utf8(it.as_deref().unwrap()).unwrap()).collect();
    assert_eq!(output, ["0", "1", "20", "21"]);
}
