//! The night that tests/console/run works through: a bad deploy has left dead letters, among other queues.
//!
//! Its argument is their number. It prints its addresses as JSON, obeys one word a line on standard input, and answers
//! each with what the handlers saw.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use klamm::prelude::*;
use klamm_client::batch::RecordRef;
use klamm_dlq::{Cause, Mode, Origin, Overrides, Reason, RecordBuilder, Topics, prepare};
use serde_json::json;
use support::{Action, Api, Job, Kafka, Message, Payment, eventually};
use tokio::sync::watch;

const PARTITIONS: i64 = 3;
const MINUTE_MS: i64 = 60_000;
const TOPIC_AUTHORIZATION_FAILED: i16 = 29;

/// The letters from last week.
const STALE: i64 = 120;

/// The payments that the bad deploy fails on here, of which the first few are wrong in themselves.
const LIVE: i64 = 880;
const NEGATIVE: i64 = 2;
const CUT_SHORT: i64 = 1;

#[tokio::main]
async fn main() {
    let earlier = std::env::args().nth(1).expect("a number of letters").parse::<i64>().unwrap() - STALE - LIVE;
    let kafka = Kafka::brokers(1).await;
    let cluster = kafka.embedded().unwrap().clone();
    cluster.create_topic("payments", PARTITIONS as i32);
    let (job, now) = (Job::on(&kafka, "payments", "notifier"), kafka.client().env().now_ms());
    earlier_letters(&job, earlier, now).await;
    connect_queue(&kafka, now);

    let record = |number: i64| match number - earlier {
        ..NEGATIVE => job.payments.message(&Payment { cents: -4200, ..Payment::new(number) }),
        live if live < NEGATIVE + CUT_SHORT => Message::new(&job.good(number).value.unwrap()[..9]),
        _ => job.good(number),
    };
    cluster.send("payments", (earlier..earlier + LIVE).map(|n| record(n).on((n % PARTITIONS) as i32)));
    let no_route = |payment: &Record<Payment>| Failure::permanent(no_route(&payment.id));
    let bad_deploy = job.flow().for_each(async move |payment| Err(no_route(&payment)));
    // Without an allowance, a deploy that fails every call is slowed long before it has made so many.
    let mut pipeline = job.spawn(bad_deploy.max_dead_letters(LIVE as usize, Duration::from_secs(3600))).await;
    let audited = Arc::new(AtomicU64::new(0));
    let audit = audited.clone();
    let count = async move |_| Ok(_ = audit.fetch_add(1, Relaxed));
    let _audit = job.spawn(Pipeline::group("audit").consume("payments", bytes()).map(|_| ()).for_each(count)).await;
    eventually("the bad deploy", async || pipeline.status().counts.dead_lettered() == LIVE as u64).await;
    println!("{}", json!({"brokers": cluster.bootstrap(), "registry": cluster.registry_url()}));

    let handled = Arc::new(Mutex::new(BTreeMap::<String, u32>::new()));
    let mut _fault = None;
    while let Some(Ok(word)) = tokio::task::block_in_place(|| std::io::stdin().lines().next()) {
        match &*word {
            "fix" => {
                pipeline.shutdown().await.unwrap();
                let handled = handled.clone();
                let note = move |id: &str| *handled.lock().unwrap().entry(id.into()).or_default() += 1;
                pipeline = job
                    .spawn(job.flow().for_each(async move |payment| {
                        note(&payment.id);
                        Ok(())
                    }))
                    .await;
            }
            "stall" => {
                let (ended, gate) = watch::channel(());
                let rule = cluster.intercept(move |request| match (request.api(), request.client_id(), gate.clone()) {
                    (Api::Fetch, "klamm-cli", mut gate) => {
                        Action::Wait(Box::pin(async move { _ = gate.changed().await }))
                    }
                    _ => Action::Pass,
                });
                _fault = Some((rule, Some(ended)));
            }
            "deny" => {
                let deny = || Action::TopicError("orders-dlt".into(), TOPIC_AUTHORIZATION_FAILED);
                _fault = Some((cluster.intercept(move |_| deny()), None));
            }
            "heal" => _fault = None,
            "count" => {}
            other => panic!("there is no word {other}"),
        }
        let handled = handled.lock().unwrap();
        let calls: u32 = handled.values().sum();
        println!("{}", json!({"payments": handled.len(), "calls": calls, "audited": audited.load(Relaxed)}));
    }
}

fn no_route(payment: &str) -> String {
    format!("no route to the bank for payment {payment}")
}

/// Letters of the past, which no pipeline of today could stamp.
async fn earlier_letters(job: &Job, earlier: i64, now: i64) {
    let topics = Topics::derive(&job.topic, &job.group, &Overrides::default(), Mode::Replayable, &[]).unwrap();
    prepare(job.kafka.client(), &topics).await.unwrap();
    let (mut builder, mut random) = (RecordBuilder::new(&job.group, topics.retry()), fastrand::Rng::with_seed(3));
    let topic_id = job.kafka.client().topic(&job.topic).await.unwrap().id;
    let mut times: Vec<_> = (0..earlier).map(|_| random.f64().powf(0.75)).collect();
    times.sort_by(f64::total_cmp);
    let stale = (0..STALE).map(|n| (-1 - n, now - 8 * 1440 * MINUTE_MS + n * 7 * MINUTE_MS));
    let tonight = (0..).zip(times).map(|(n, share)| (n, now - ((1.0 - share) * 95.0 * MINUTE_MS as f64) as i64));
    let letter = |(number, time): (i64, i64)| {
        let (reason, error) = match number {
            ..0 => (Reason::Exhausted, format!("the webhook of account a-{} answered 500", -number % 10)),
            _ if number > earlier / 2 && random.u8(..5) == 0 => {
                (Reason::Exhausted, "routing table v41 is not loaded".into())
            }
            _ => (Reason::Rejected, no_route(&format!("p-{number}"))),
        };
        // Past the offsets of the live payments, so that none is taken for a duplicate.
        let (partition, offset) = (number.rem_euclid(PARTITIONS) as i32, 1_000_000 + number);
        let bare = RecordRef { offset, timestamp: time, ..RecordRef::default() };
        let origin = Origin::of(bare, "payments".into(), topic_id, partition);
        let schema_id = Some(&job.payments.registered.id as _);
        let cause = Cause { reason, error: Some(&error), error_type: "", source: None, schema_id, attempts: 1 };
        let written = builder.dead_letter(bare, &origin, None, &cause, time);
        let add = |letter: Message, (name, value)| letter.with_header(String::from_utf8_lossy(name), value);
        let record = job.good(number.abs()).on(partition).with_timestamp(time);
        written.headers.iter().chain(written.optional_headers).fold(record, add)
    };
    job.kafka.embedded().unwrap().send(&job.dlq, stale.chain(tonight).map(letter));
}

/// A queue of Kafka Connect's, with markup in its letters.
fn connect_queue(kafka: &Kafka, now: i64) {
    let cluster = kafka.embedded().unwrap();
    cluster.create_topic("orders", 1);
    cluster.create_topic("orders-dlt", 1);
    cluster.set_topic_config("orders-dlt", "retention.ms", &(2 * 1440 * MINUTE_MS).to_string());
    let letter = |number: i64| {
        let headers = [
            ("topic", "orders"),
            ("partition", "0"),
            ("offset", &number.to_string()),
            ("connector.name", "warehouse-sink"),
            ("stage", "VALUE_CONVERTER"),
            ("exception.class.name", "org.apache.kafka.connect.errors.DataException"),
            ("exception.message", "Converting byte[] to Kafka Connect data failed: Unexpected character ('<')"),
        ];
        let add = |letter: Message, (name, value): (&str, &str)| {
            letter.with_header(format!("__connect.errors.{name}"), Some(value.as_bytes()))
        };
        let record = Message::new("<marquee>502 Bad Gateway</marquee>").with_key(format!("o-{number}"));
        headers.into_iter().fold(record.with_timestamp(now - (37 - number).pow(2) * MINUTE_MS), add)
    };
    cluster.send("orders-dlt", (0..37).map(letter));
}
