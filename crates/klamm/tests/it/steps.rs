use std::collections::BTreeSet;
use std::task::{Context, Poll};
use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome};
use klamm::{Payload, Route, Verdict};
use tokio::time::sleep;
use tower::ServiceBuilder;

use crate::{Log, counting, numbers, outcomes};

#[tokio::test(start_paused = true)]
async fn steps_run_in_order_and_metadata_survives_them() {
    let (log, seen) = Log::new();
    let pipeline = numbers()
        .filter(|n| **n != 1)
        .validate(|n| if **n == 2 { Err("two is refused") } else { Ok(()) })
        .try_map(|n| if *n == 3 { Err(Failure::permanent("three")) } else { Ok(*n * 10) })
        .then(async |n| Ok(*n + 1))
        .map(|n| format!("#{}", *n))
        .for_each(async move |text| log.accept((text.offset(), text.topic().to_owned(), text.into_value())));
    assert_eq!(outcomes(counting(pipeline, 5)).await, ["handled", "dropped", "rejected", "rejected", "handled"]);
    assert_eq!(seen.entries(), [(0, "t".into(), "#1".into()), (4, "t".into(), "#41".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_raw_filter_keeps_bytes_from_the_decoder() {
    let pipeline = numbers().filter_raw(|raw| raw.header("kind") == Some(b"number")).for_each(async |_| Ok(()));
    let driver = Driver::new(pipeline).send(Record::new("junk")).send(Record::new("7").with_header("kind", "number"));
    assert_eq!(outcomes(driver).await, ["dropped", "handled"]);
}

#[tokio::test(start_paused = true)]
async fn finished_children_are_not_sent_again_and_each_has_its_own_stable_id() {
    let (log, seen) = Log::new();
    let pipeline = numbers().flat_map(|_| ["a", "b", "c"]).for_each(async move |child| {
        log.push((*child, child.id()));
        if *child == "b" && child.attempt() < 3 { Err(Failure::transient("later")) } else { Ok(()) }
    });
    assert_eq!(outcomes(counting(pipeline, 1)).await, ["handled"]);
    let (children, ids): (Vec<_>, BTreeSet<_>) = seen.entries().into_iter().unzip();
    assert_eq!((children, ids.len()), (vec!["a", "b", "b", "b", "c"], 3));
}

#[tokio::test(start_paused = true)]
async fn an_async_step_fails_and_times_out_as_a_handler_does() {
    let (log, seen) = Log::new();
    let step = async |n: Record<i64>| match (*n, n.attempt()) {
        (0, 1) => std::future::pending().await,
        (1, _) => Err(Failure::permanent("no")),
        _ => Ok(*n),
    };
    let pipeline = numbers().then(step).for_each(async move |n| log.accept(*n));
    assert_eq!(outcomes(counting(pipeline, 3)).await, ["handled", "rejected", "handled"]);
    assert!((30.0..31.0).contains(&seen.times()[0]), "{:?}", seen.times());
}

#[tokio::test(start_paused = true)]
async fn a_panic_anywhere_in_user_code_is_a_dead_letter() {
    #[derive(Clone)]
    struct Fragile;
    impl Decoder for Fragile {
        type Value = u8;
        fn decode(&mut self, payload: Payload<'_>) -> Verdict<u8> {
            let digit = payload.bytes().unwrap()[0] - b'0';
            assert_ne!(digit, 0, "in the decoder");
            Verdict::Decoded(digit)
        }
    }
    let flow = Pipeline::group("g").consume("t", Fragile).map(|n| if *n == 1 { panic!("in a step") } else { *n });
    let pipeline = flow.for_each(async |n| {
        assert_ne!(*n, 2, "at once");
        sleep(Duration::from_millis(1)).await;
        assert_ne!(*n, 3, "after a wait");
        Ok(())
    });
    let report = counting(pipeline, 5).expect_panics().run().await.unwrap();
    for (outcome, text) in report.outcomes.iter().zip(["in the decoder", "in a step", "at once", "after a wait"]) {
        assert!(matches!(outcome, Outcome::DeadLettered { reason: "panic", error, .. } if error.contains(text)));
    }
    assert_eq!(report.outcomes[4], Outcome::Handled);
}

#[tokio::test(start_paused = true)]
async fn output_keeps_the_key_and_headers_but_not_the_old_schema_id() {
    let (log, runs) = Log::new();
    let pipeline = numbers().map(move |n| (log.push(()), *n + 1).1).produce("out", json::<i64>());
    let record = Record::new("1").with_key("k").with_header("trace", "x").with_header("__value_schema_id", "old");
    let output = Driver::new(pipeline).send(record).run().await.unwrap().output;
    assert_eq!((output[0].topic(), output[0].key(), output[0].as_deref()), ("out", Some(&b"k"[..]), Some(&b"2"[..])));
    assert_eq!(output[0].headers().map(|(name, _)| name).collect::<Vec<_>>(), ["trace"]);
    assert_eq!((output.len(), runs.entries().len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn output_never_has_credentials_and_describes_only_bytes_that_are_still_there() {
    let credentials = ["authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "x_auth_token", "clientSecret"];
    let of_value = ["__TypeId__", "__KeyTypeId__", "content-type", "contentType", "apicurio.value.globalId"];
    let of_key = ["__key_schema_id", "__Key_TypeId__", "apicurio.key.globalId"];
    let others = ["traceparent", "tracestate", "kafka_correlationId", "authorization-code", "idempotency-token"];
    let names = [&credentials[..], &of_value, &of_key, &others].concat();
    let record = names.iter().fold(Record::new("1").with_key("k"), |record, name| record.with_header(name, "x"));
    let record = record.with_header("caller", "Bearer abc");
    let carried = async |add: i64, key: &'static str| {
        let pipeline = numbers().map(move |n| *n + add).route(move |_| Route::to("out").key(key), json::<i64>());
        let output = Driver::new(pipeline).send(record.clone()).run().await.unwrap().output;
        output[0].headers().map(|(name, _)| name.into_owned()).collect::<Vec<_>>()
    };
    assert_eq!(carried(0, "k").await, [&of_value[..], &of_key, &others].concat());
    assert_eq!(carried(1, "k").await, [&of_key[..], &others].concat());
    assert_eq!(carried(1, "new").await, others);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "offset 1 of t[0]: assertion")]
async fn a_failed_assertion_in_a_handler_fails_the_test() {
    let pipeline = numbers().for_each(async |n| {
        assert_eq!(*n, 0);
        Ok(())
    });
    let _ = counting(pipeline.dead_letters(DeadLetters::hold()), 2).run().await;
}

#[tokio::test(start_paused = true)]
async fn a_driver_gives_a_record_its_redrives_and_attempt() {
    let (log, seen) = Log::new();
    let driver = Driver::new(numbers().for_each(async move |n| log.accept((n.redrives(), n.attempt()))));
    outcomes(driver.send(Record::new("1")).send(Record::new("2").with_redrives(2).with_attempt(3))).await;
    assert_eq!(seen.entries(), [(0, 1), (2, 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_would_loop_or_cannot_exist_is_a_dead_letter() {
    let topics = ["even", "t", "t.g.dlq", "t.g.retry", "no spaces"];
    let route = move |n: &Record<i64>| Route::to(topics[**n as usize]).key("new").header("h", "v");
    let report = counting(numbers().route(route, json::<i64>()), 5).run().await.unwrap();
    assert_eq!(report.outcomes[0], Outcome::Handled);
    assert!(report.outcomes[1..].iter().all(|it| matches!(it, Outcome::DeadLettered { reason: "rejected", .. })));
    let [written] = &report.output[..] else { panic!("{:?}", report.output) };
    assert_eq!((written.topic(), written.key(), written.header("h")), ("even", Some(&b"new"[..]), Some(&b"v"[..])));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_not_ready_is_waited_for_past_the_time_out() {
    let (log, seen) = Log::new();
    let service = ServiceBuilder::new().concurrency_limit(1).service_fn(move |n: Record<i64>| {
        log.push((*n, n.attempt()));
        async move {
            sleep(Duration::from_secs(20)).await;
            if *n == 3 { Err(Failure::permanent("three").into_error()) } else { Ok(()) }
        }
    });
    let send = |driver: Driver, n: i32| driver.send(Record::new(n.to_string()).with_partition(n));
    let driver = (0..4).fold(Driver::new(numbers().call(service)), send);
    assert_eq!(outcomes(driver).await, ["handled", "handled", "handled", "rejected"]);
    assert_eq!(seen.entries(), [(0, 1), (1, 1), (2, 1), (3, 1)]);
    assert_eq!(seen.times(), [0.0, 20.0, 40.0, 60.0]);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_fails_before_it_sees_a_record_blames_none() {
    #[derive(Clone)]
    struct Broken;
    impl tower::Service<Record<i64>> for Broken {
        type Response = ();
        type Error = &'static str;
        type Future = std::future::Ready<Result<(), &'static str>>;
        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
            Poll::Ready(Err("its worker is gone"))
        }
        fn call(&mut self, _: Record<i64>) -> Self::Future {
            unreachable!("it is never ready")
        }
    }
    assert_eq!(outcomes(counting(numbers().call(Broken), 2)).await, ["overload", "waiting"]);
}

#[tokio::test(start_paused = true)]
async fn unknown_schema_ids_share_one_wait() {
    let (log, seen) = Log::new();
    let pipeline = Pipeline::group("g").consume("t", avro::<i64>()).for_each(async move |n| log.accept(*n));
    let framed = |id: u32| Record::new([&[0][..], &id.to_be_bytes(), &[14]].concat());
    let driver = (2..300).chain([1]).fold(Driver::new(pipeline), |driver, id| driver.send(framed(id)));
    let outcomes = outcomes(driver.avro_schema(1, r#""long""#)).await;
    assert_eq!(outcomes, [vec!["unknown-schema"; 298], vec!["handled"]].concat());
    assert_eq!(seen.entries(), [7]);
    assert!((5.0..15.0).contains(&seen.times()[0]), "{:?}", seen.times());
}
