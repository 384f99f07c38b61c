//! The Postgres example, killed again and again.

use std::collections::BTreeMap;

use deadpool_postgres::tokio_postgres::{self, Client, NoTls};
use klamm_dlq::{Filter, Redrive, Signature, Target, Verb};
use support::{Job, Kafka, Message, eventually};
use tokio::process::{Child, Command};

use crate::server::Server;
use crate::{PARTITIONS, job};

const BOOKINGS: i64 = 6000;
/// The last of the accounts does not exist at first.
const ACCOUNTS: i64 = 13;
const KILLS: i64 = 3;

async fn number(database: &Client, query: &str) -> i64 {
    database.query_one(query, &[]).await.unwrap().get(0)
}

/// A static member, so that a restart need not wait for the killed one's session.
fn spawn(job: &Job, url: &str) -> Child {
    let test = std::env::current_exe().unwrap();
    let mut command = Command::new(test.ancestors().nth(2).unwrap().join("examples/postgres"));
    command.args([&job.topic, &job.group]).env_clear().env("DATABASE_URL", url);
    command.envs([("KAFKA_BOOTSTRAP_SERVERS", job.kafka.direct()), ("KAFKA_GROUP_INSTANCE_ID", "one")]);
    command.stderr(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap()
}

/// Kills the process several times while `progress` grows to `total`, and lets a last one run.
async fn run_with_kills(job: &Job, url: &str, database: &Client, progress: &str, total: i64) -> Child {
    for kill in 1..=KILLS {
        let mut process = spawn(job, url);
        eventually("progress", async || number(database, progress).await >= total * kill / (KILLS + 2)).await;
        process.kill().await.unwrap();
    }
    spawn(job, url)
}

#[tokio::test]
async fn each_booking_and_each_redriven_one_changes_the_table_once() {
    let postgres = Server::postgres().await;
    let url = format!("postgres://klamm@127.0.0.1:{}/postgres", postgres.port);
    let (database, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    tokio::spawn(connection);
    let job = job(Kafka::real().await).await;
    let mut first = spawn(&job, &url);
    eventually("the tables", async || database.batch_execute("select from redriven").await.is_ok()).await;
    first.kill().await.unwrap();
    let open = |from, to| format!("insert into accounts select 'a-' || generate_series({from}, {to})");
    database.batch_execute(&open(0, ACCOUNTS - 2)).await.unwrap();

    let mut expected = BTreeMap::<String, i64>::new();
    let booking = |number: i64| {
        let account = format!("a-{}", number % ACCOUNTS);
        *expected.entry(account.clone()).or_default() += number;
        Message::new(serde_json::json!({"account": account, "cents": number}).to_string())
            .on(number as i32 % PARTITIONS)
    };
    job.send(Vec::from_iter((0..BOOKINGS).map(booking))).await;
    let booked = "select coalesce(sum(next), 0)::bigint from offsets";
    let mut process = run_with_kills(&job, &url, &database, booked, BOOKINGS).await;
    for partition in 0..PARTITIONS {
        job.wait_committed(partition, BOOKINGS / i64::from(PARTITIONS)).await;
    }
    let letters = BOOKINGS / ACCOUNTS;
    assert_eq!(job.kafka.wait_for(&job.dlq, letters as usize).await.len(), letters as usize);
    process.kill().await.unwrap();

    database.batch_execute(&open(ACCOUNTS - 1, ACCOUNTS - 1)).await.unwrap();
    let client = klamm_dlq::Client::connect(&job.config()).await.unwrap();
    let dlq = client.open(Target::of(&job.topic, &job.group)).await.unwrap();
    let redrive = klamm_dlq::Job::new(Verb::Redrive(Redrive::default()), Filter::pending(), Signature::default());
    let (_, mut outcomes) = dlq.start(&redrive).await.unwrap().complete().await.unwrap();
    let _last = run_with_kills(&job, &url, &database, "select count(*) from redriven", letters).await;
    eventually("the copies", async || outcomes.check().await.unwrap().recovered == letters as u64).await;

    let rows = database.query("select name, cents from accounts", &[]).await.unwrap();
    assert_eq!(BTreeMap::from_iter(rows.iter().map(|row| (row.get(0), row.get(1)))), expected);
}
