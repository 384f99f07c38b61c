//! A ledger: it drops repeated payments, converts each to euros, keeps each account's balance, and reports each minute's
//! turnover.
//!
//! ```text
//! cargo run --example ledger
//! ```
//!
//! One payment overdraws its account after it has changed the balance, and one is in a currency that has no rate yet.
//! Both become dead letters that leave no trace, so one redrive gives the right balances.

use std::time::Duration;

use anyhow::{Context, ensure};
use klamm::prelude::*;
use klamm::{Store, Table, Windows};
use klamm_testkit::{Cluster, Message};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Deserialize)]
struct Payment {
    id: String,
    currency: String,
    cents: i64,
}

fn ledger(balances: Store<i64>) -> Pipeline {
    // Euro cents for each hundred cents of a currency.
    let rates = Table::new("rates", text(), json::<i64>());
    let minutes = Windows::tumbling(MINUTE).close_when_idle(Duration::from_secs(1));
    Pipeline::group("ledger")
        .consume("payments", json::<Payment>())
        .dedup("seen", DAY, |payment| payment.id.clone())
        .lookup(
            rates,
            |payment| payment.currency.clone(),
            |payment, rate| match rate {
                Some(rate) => Ok(payment.cents * rate / 100),
                None => Err(Failure::permanent(format!("no rate for {}", payment.currency))),
            },
        )
        .stateful(balances, |cents, balance| {
            let new = balance.get().unwrap_or(&0) + *cents;
            balance.set(new);
            if new < 0 { Err(Failure::permanent("overdrawn")) } else { Ok(*cents) }
        })
        .window(Store::new("turnover", json::<i64>()), minutes, |sum, cents| {
            *sum += cents.abs();
            Ok(())
        })
        .map(|minute| json!({ "from": minute.start, "cents": minute.value }))
        .produce("turnover", json())
}

async fn until(what: &'static str, is_done: impl Fn() -> bool) -> anyhow::Result<()> {
    let wait = async {
        while !is_done() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(2 * MINUTE, wait).await.context(what)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cluster = Cluster::start().await?;
    ["payments", "rates", "turnover"].into_iter().for_each(|topic| cluster.create_topic(topic, 1));
    cluster.set_topic_config("rates", "cleanup.policy", "compact");
    let rate = |currency, cents: &str| Message::new(cents).with_key(currency);
    cluster.send("rates", [rate("EUR", "100"), rate("USD", "90")]);

    // The later minute is still open when the letters are redriven.
    let now = jiff::Timestamp::now().as_millisecond();
    let payment = |id: &str, account, currency: &str, cents: i64, time| {
        Message::new(json!({ "id": id, "currency": currency, "cents": cents }).to_string())
            .with_key(account)
            .with_timestamp(time)
    };
    let (earlier, later) = (now - 120_000, now + 120_000);
    let payments = [
        payment("p-1", "ann", "EUR", 5000, earlier),
        payment("p-1", "ann", "EUR", 5000, earlier),
        payment("p-2", "ann", "USD", -1000, earlier),
        payment("p-3", "bob", "EUR", -700, later),
        payment("p-4", "ann", "CHF", 1000, later),
        payment("p-5", "bob", "EUR", 1000, later),
    ];
    cluster.send("payments", payments);

    let balances = Store::new("balances", json::<i64>());
    let handle = ledger(balances.clone()).spawn(cluster.config()).await?;
    let read = || ["ann", "bob"].map(|account| handle.store(&balances).get(account).ok().flatten());
    until("the payments did not settle", || cluster.committed("ledger", "payments", 0) == Some(6)).await?;
    for letter in cluster.records("payments.ledger.dlq") {
        println!("dead letter: {}", letter.header_text("dlq.error").unwrap_or_default());
    }
    println!("balances: {:?}", read());
    ensure!(read() == [Some(4100), Some(1000)], "a failed payment has left a trace");

    cluster.send("rates", [rate("CHF", "105")]);
    until("the rate did not arrive", || handle.status().state.is_some_and(|state| state.tables[0].keys == 3)).await?;
    cluster.redrive("payments", "ledger").await;
    until("the redrive gave other balances", || read() == [Some(5150), Some(300)]).await?;
    println!("balances after one redrive: {:?}", read());

    until("the first minute did not close", || !cluster.records("turnover").is_empty()).await?;
    let turnover = cluster.records("turnover").remove(0);
    println!("ann's first minute: {}", turnover.text().unwrap_or_default());
    ensure!(turnover.text().is_some_and(|text| text.contains(r#""cents":5900"#)), "the turnover is wrong");
    Ok(handle.shutdown().await?)
}
