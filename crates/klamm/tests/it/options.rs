use std::time::Duration;

use klamm::ErrorKind;
use klamm::prelude::*;
use klamm::testing::Driver;

use crate::numbers;

fn reading(topics: impl klamm::Topics) -> Pipeline {
    Pipeline::group("g").consume(topics, bytes()).for_each(async |_| Ok(()))
}

fn stored(pipeline: Pipeline) -> Pipeline {
    pipeline.offsets_from(async |topic, partition| Ok((topic == "t" && partition == 0).then_some(2)))
}

#[tokio::test(start_paused = true)]
async fn a_driver_starts_where_offsets_from_says_and_needs_no_transactions() {
    let driver = crate::counting(stored(reading("t")).exactly_once(), 4).send(Record::new("0").with_partition(1));
    assert_eq!(crate::outcomes(driver).await, ["passed", "passed", "handled", "handled", "handled"]);
}

#[tokio::test]
async fn options_that_cannot_work_are_refused_with_their_cause() {
    let batches = |max| numbers().batch(max, Duration::ZERO).for_each(async |_| Ok(()));
    let refusals = [
        (reading(["t", "t.g.dlq"]), "consumes t.g.dlq"),
        (reading(["t", "t.g.retry"]), "consumes t.g.retry"),
        (reading(["a", "b"]).dead_letters(DeadLetters::replayable().topic("dlq")), "{topic}"),
        (reading(Vec::<String>::new()), "no topic"),
        (numbers().produce("t", json::<i64>()), "allow_output_to_source"),
        (numbers().produce("t.g.dlq", json::<i64>()).allow_output_to_source(true), "own dead"),
        (numbers().produce("t.g.retry", json::<i64>()), "own dead"),
        (batches(0), "at least 1"),
        (batches(9).ordered_by_key(2), "exclude each other"),
        (reading("t").ordered_by_key(0), "ordered_by_key"),
        (stored(reading("t")).ordered_by_key(2), "one offset cannot say"),
        (stored(reading("t")).parking_lot([Duration::from_secs(1)]), "like a repeat"),
        (stored(numbers().produce("out", json::<i64>())), "use `exactly_once`"),
        (reading("t").rate_limit(0), "rate_limit"),
        (reading("t").rate_limit(f64::NAN), "rate_limit"),
        (reading("t").dead_letters(DeadLetters::hold()).quarantine_crashes(true), "quarantine_crashes"),
    ];
    for (pipeline, cause) in refusals {
        let error = Driver::new(pipeline).run().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error} lacks {cause:?}");
    }
}

#[tokio::test]
async fn names_with_placeholders_and_an_allowed_loop_are_accepted() {
    let names = DeadLetters::replayable().topic("dlq.{group}.{topic}");
    Driver::new(reading(["a", "b"]).dead_letters(names)).run().await.unwrap();
    Driver::new(numbers().produce("t", json::<i64>()).allow_output_to_source(true)).run().await.unwrap();
}

#[tokio::test]
async fn a_format_that_needs_a_registry_is_refused_without_one_before_any_connection() {
    let pipeline = Pipeline::group("g").consume("t", avro::<i64>()).for_each(async |_| Ok(()));
    let error = pipeline.spawn(Config::new("127.0.0.1:1")).await.unwrap_err();
    assert!(error.to_string().contains("SCHEMA_REGISTRY_URL"), "{error}");
}
