//! The commands of docs/runbook.md, typed at a terminal after a bad deploy.

use std::time::Duration;

use klamm::prelude::*;
use support::{Job, Payment, eventually, unique};

use crate::common::{Desk, Ran};

const RUNBOOK: &str = include_str!("../../../../docs/runbook.md");
const PARTITIONS: i64 = 4;
const PAYMENTS: i64 = 40_000;

fn is_negative(number: i64) -> bool {
    number % 8000 == 4321
}

fn is_stale(number: i64) -> bool {
    number % 40 == 20
}

/// The commands under one heading, in order.
fn commands(heading: &str) -> impl Iterator<Item = &'static str> {
    let section = RUNBOOK.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines())
}

async fn type_in(desk: &Desk, command: &str) -> Ran {
    let command = command.replace("payments", &desk.topic).replace("notifier", &desk.group);
    desk.shell.on_terminal(160, &command, "y\n").await
}

fn deploy(desk: &Desk, is_broken: bool) -> Pipeline {
    desk.pipeline(move |payment| match payment.id[2..].parse().unwrap() {
        number if is_stale(number) => Err(Failure::permanent(format!("the quote for {} has expired", payment.id))),
        _ if is_broken => Err(Failure::permanent(format!("no route for account {}", payment.account))),
        _ => Ok(()),
    })
}

/// Waits for all of the source, for as long as the group makes progress.
async fn drain(job: &Job) {
    for partition in 0..PARTITIONS as i32 {
        for offset in (1000..=PAYMENTS / PARTITIONS).step_by(1000) {
            eventually("the group to go on", async || job.committed(partition).await >= offset).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_runbook_takes_40_000_dead_letters_to_zero() {
    let desk = crate::desk(PARTITIONS as i32).await;
    let payment = |number| {
        let cents = if is_negative(number) { -number } else { number + 1 };
        desk.payments.message(&Payment { cents, ..Payment::new(number) }).on((number % PARTITIONS) as i32)
    };
    desk.send((0..PAYMENTS).map(payment)).await;
    let other = Job::on(&desk.kafka, &desk.topic, &unique("audit"));
    let seen = other.calls.clone();
    let audit = Pipeline::group(&other.group).consume(&other.topic, bytes());
    other.spawn(audit.for_each(async move |record| seen.note(&record, Ok(())))).await;
    // Without an allowance, a deploy that fails every call is slowed long before it has made so many.
    let bad = desk.spawn(deploy(&desk, true).max_dead_letters(PAYMENTS as usize, Duration::from_secs(3600))).await;
    drain(&desk).await;

    let mut commands = commands("Dead letters are pending");
    let mut next = async |texts: &[&str]| type_in(&desk, commands.next().unwrap()).await.says(0, texts);
    next(&["40,000"]).await;
    next(&["40,000 pending", "38,995", "no route for account #", "1,000", "the quote for # has expired"]).await;
    next(&["no route for account a-", "\"cents\""]).await;

    bad.shutdown().await.unwrap();
    desk.spawn(deploy(&desk, false)).await;
    next(&["Would redrive 38,995 letters", "38,995 would decode now"]).await;
    next(&["Redrive 10 letters", "10 recovered, 0 failed again"]).await;
    next(&["Redrove 38,985 letters", " left", "38,985 recovered, 0 failed again"]).await;
    next(&["Exported 5 letters"]).await;
    next(&[]).await;
    next(&["5 letters (5 edited)", "5 recovered, 0 failed again"]).await;
    next(&["Discarded 1,000 letters"]).await;
    next(&[": 0 pending"]).await;
    assert_eq!(commands.next(), None, "the runbook has a command that this test does not run");

    drain(&other).await;
    for partition in 0..PARTITIONS {
        let offsets = || 0..PAYMENTS / PARTITIONS;
        let (repaired, mut expected): (Vec<_>, Vec<_>) = offsets()
            .filter(|offset| !is_stale(offset * PARTITIONS + partition))
            .partition(|offset| is_negative(offset * PARTITIONS + partition));
        expected.extend(repaired);
        assert!(desk.calls.handled(partition as i32) == expected, "each is handled once, in order");
        assert!(other.calls.tried(partition as i32).into_iter().eq(offsets()), "the other group sees each record once");
    }
    assert_eq!(desk.kafka.read(&desk.topic).await.len(), PAYMENTS as usize);
}
