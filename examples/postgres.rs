//! Postgres, exactly once: each booking changes its account's balance once, however often this is killed.
//!
//! ```text
//! DATABASE_URL=postgres://localhost/bank KAFKA_BOOTSTRAP_SERVERS=localhost:9092 cargo run --example postgres -- TOPIC GROUP
//! ```
//!
//! The topic has records like `{"account": "a-1", "cents": 250}`. A booking for an account that is not in the table
//! `accounts` is a dead letter: add the account, and redrive it.

use anyhow::{Context, bail};
use deadpool_postgres::tokio_postgres::NoTls;
use deadpool_postgres::{Manager, Pool, Transaction};
use klamm::prelude::*;
use serde::Deserialize;

const TABLES: &str = "
    create table if not exists accounts (name text primary key, cents bigint not null default 0);
    create table if not exists offsets (topic text, partition int, next bigint not null, primary key (topic, partition));
    create table if not exists redriven (id text primary key);";

#[derive(Deserialize)]
struct Booking {
    account: String,
    cents: i64,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, topic, group] = &Vec::from_iter(std::env::args())[..] else { bail!("usage: postgres TOPIC GROUP") };
    let url = std::env::var("DATABASE_URL").context("DATABASE_URL names the database")?;
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(4).build()?;
    pool.get().await?.batch_execute(TABLES).await?;

    let offsets = pool.clone();
    Pipeline::group(group)
        .consume(topic, json::<Booking>())
        .for_each(async move |booking| book(&pool, &booking).await)
        .offsets_from(async move |topic, partition| {
            let query = "select next from offsets where topic = $1 and partition = $2";
            Ok(offsets.get().await?.query_opt(query, &[&topic, &partition]).await?.map(|row| row.get(0)))
        })
        // Without this, a crash could leave a letter for a record that then succeeds, and its redrive would book it again.
        .exactly_once()
        .run(Config::from_env()?)
        .await?;
    Ok(())
}

async fn book(pool: &Pool, booking: &Record<Booking>) -> Result<(), Failure> {
    let mut client = pool.get().await?;
    let transaction = client.transaction().await?;
    if !claim(&transaction, booking).await? {
        return Ok(());
    }
    let update = "update accounts set cents = cents + $2 where name = $1";
    if transaction.execute(update, &[&booking.account, &booking.cents]).await? == 0 {
        return Err(Failure::permanent(format!("no account {}", booking.account)));
    }
    Ok(transaction.commit().await?)
}

/// Notes the record as booked. False if it was already: by a call whose answer was lost, or by a member that was frozen.
async fn claim(transaction: &Transaction<'_>, booking: &Record<Booking>) -> Result<bool, Failure> {
    let changed = if booking.redrives() == 0 {
        let advance = "
            insert into offsets values ($1, $2, $3)
            on conflict (topic, partition) do update set next = excluded.next where offsets.next < excluded.next";
        transaction.execute(advance, &[&booking.topic(), &booking.partition(), &(booking.offset() + 1)]).await?
    } else {
        // A redriven record has its old offset, which the stored one has long passed.
        transaction
            .execute("insert into redriven values ($1) on conflict do nothing", &[&booking.id().to_string()])
            .await?
    };
    Ok(changed == 1)
}
