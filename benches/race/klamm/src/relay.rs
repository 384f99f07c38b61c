//! The races that write a topic.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use klamm::prelude::*;
use klamm::{Delivery, Producer, Store};

use crate::handler::{env, now_ns};
use crate::sales::{Sale, TIMED, load_sales, pace, report_publishing, rounds};

#[derive(serde::Serialize)]
struct Receipt {
    id: String,
    cents: i64,
    fee: i64,
}

pub async fn relay(work: &str) -> Result<(), klamm::Error> {
    for (group, output) in rounds() {
        let first = Arc::new(OnceLock::new());
        let clock = first.clone();
        let sales = Pipeline::group(group).consume(env("RACE_TOPIC"), json::<Sale>());
        let pipeline = if work == "total" {
            let totals = sales.stateful(Store::new("totals", json::<i64>()), move |sale, total| {
                clock.get_or_init(now_ns);
                let sum = total.get().unwrap_or(&0) + sale.cents;
                total.set(sum);
                Ok(sum)
            });
            totals.produce(output, json::<i64>())
        } else {
            let receipts = sales.map(move |sale| {
                clock.get_or_init(now_ns);
                let Sale { id, cents, .. } = sale.into_value();
                Receipt { id, cents, fee: cents / 50 }
            });
            receipts.produce(output, json::<Receipt>())
        };
        if work == "relay" { pipeline } else { pipeline.exactly_once() }.run_to_end(Config::from_env()?).await?;
        println!("{{\"first_record_ns\":{}}}", first.get().expect("a record"));
    }
    Ok(())
}

pub async fn publish(is_live: bool) -> Result<(), klamm::Error> {
    let sales = load_sales(&env("RACE_FILES"));
    let count = env("RACE_RECORDS").parse().expect("RACE_RECORDS is a number");
    for (_, output) in rounds() {
        let producer = Producer::connect(Config::from_env()?).await?;
        let topic = producer.topic(output, json::<&Sale>());
        let (timed, mut deliveries) = tokio::sync::mpsc::unbounded_channel::<(Instant, Delivery)>();
        let delays = tokio::spawn(async move {
            let mut delays = Vec::new();
            while let Some((sent, delivery)) = deliveries.recv().await {
                delivery.await.expect("it is written");
                delays.push(sent.elapsed());
            }
            delays
        });

        let first_record_ns = now_ns();
        let began = Instant::now();
        for (number, sale) in sales.iter().cycle().take(count).enumerate() {
            if is_live {
                pace(began, number);
            }
            let sent = (number % TIMED == 0).then(Instant::now);
            let delivery = topic.enqueue(Record::new(sale).with_key(&sale.account)).await?;
            if let Some(sent) = sent {
                timed.send((sent, delivery)).expect("the task lives");
            }
        }
        drop(timed);
        producer.close().await?;
        report_publishing(first_record_ns, delays.await.expect("the task ends"));
    }
    Ok(())
}
