//! Logs and spans. They have a process of their own, since a subscriber is global.

use std::sync::Arc;

use klamm::prelude::*;
use klamm::testing::Driver;

#[tokio::test(start_paused = true)]
async fn a_handler_runs_in_its_records_span_and_a_flood_is_logged_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::DEBUG);
    subscriber.with_writer(Arc::new(file.reopen().unwrap())).init();

    let pipeline = Pipeline::group("g").consume("t", json::<u32>()).for_each(async |number| {
        tokio::task::yield_now().await;
        tracing::info!("handling {}", *number);
        if *number == 2 && number.attempt() == 1 { Err(Failure::overloaded("the bank is busy")) } else { Ok(()) }
    });
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let traced = Record::new("1").with_header("traceparent", format!("00-{trace}-{parent}-01"));
    let driver = Driver::new(pipeline).send(traced).send(Record::new("2"));
    (0..1000).fold(driver, |driver, _| driver.send(Record::new("{"))).run().await.unwrap();

    let log = std::fs::read_to_string(&file).unwrap();
    let lines = |text: &str| log.lines().filter(|line| line.contains(text)).collect::<Vec<_>>();
    let span =
        format!(r#"record{{topic="t" partition=0 offset=0 attempt=1 trace_id="{trace}" parent_span_id="{parent}"}}"#);
    assert!(lines("handling 1")[0].contains(&span), "{log}");
    assert!(lines("handling 2")[1].contains(r#"record{topic="t" partition=0 offset=1 attempt=2}"#), "{log}");
    assert_eq!(lines("the bank is busy").len(), 1, "{log}");
    assert_eq!(lines("dead letter").len(), 1, "{log}");
    // With no RUST_LOG, an environment filter lets only errors through.
    assert!(["the bank is busy", "dead letter"].iter().all(|text| lines(text)[0].contains("ERROR")), "{log}");
}
