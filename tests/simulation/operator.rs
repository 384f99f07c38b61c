//! Redrives, and what the ledger must say at the end.

use std::collections::BTreeSet;

use klamm_dlq::{Client, Dlq, Filter, Job, Redrive, Signature, State, Target, Verb};
use klamm_testkit::Message;
use tokio::time::timeout;

use crate::world::{DLQ, RETRY, World};

const MAX_REDRIVES: u32 = 2;
/// A run may be refused the lock that a killed one has left.
const TRIES: usize = 5;

/// A redrive among the faults. It may fail, but must leave the ledger sound.
pub async fn redrive(world: &World, is_killed: bool) -> Option<()> {
    let name = format!("operator-{}", world.number(..));
    let run = run(world, &name, world.pick(&[None, Some(3.0), Some(30.0)]));
    if !is_killed {
        return run.await.inspect_err(|error| tracing::info!(name, %error)).ok().map(drop);
    }
    let outcome = timeout(world.millis(..4_000), run).await;
    world.network.lock().killed.insert(name);
    outcome.is_err().then_some(())
}

/// Says whether there were any letters left to redrive.
pub async fn redrive_the_rest(world: &World) -> bool {
    let mut errors = Vec::new();
    while errors.len() < TRIES {
        match run(world, "operator", None).await {
            Ok(taken) => return taken > 0,
            Err(error) => errors.push(error.to_string()),
        }
    }
    world.complain(format!("no redrive succeeds after the faults: {errors:?}"));
    false
}

pub async fn open(world: &World, name: &str) -> klamm_dlq::Result<Dlq> {
    // A member with a small budget could not unpack a whole redrive's batch.
    let config = world.config(name).set("compression.type", "none")?;
    Client::connect(&config).await?.open(Target::named(DLQ)).await
}

async fn run(world: &World, name: &str, rate: Option<f64>) -> klamm_dlq::Result<u64> {
    let mut redrive = Redrive::default();
    redrive.max_redrives = MAX_REDRIVES;
    let mut job = Job::new(Verb::Redrive(redrive), Filter::default(), Signature::default());
    job.rate = rate;
    Ok(open(world, name).await?.start(&job).await?.complete().await?.0.taken)
}

/// Every dead letter is listed once, none was redriven twice, and each is closed or at the cap.
///
/// A record whose commit was lost can fail anew after its letter has recovered. As after a rewind, that is another letter.
pub async fn check_ledger(world: &World) {
    let header = |message: &Message, name| message.header_text(name).unwrap().to_owned();
    let time = |message: &Message, name| header(message, name).parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let identity = |message: &Message| {
        ["dlq.original.partition", "dlq.original.offset", "dlq.redrives"].map(|name| header(message, name))
    };
    let ledger = world.cluster.records(RETRY);
    let entries = |action| ledger.iter().filter(move |entry| entry.header_text("dlq.action") == Some(action));
    let recoveries: Vec<_> = entries("done")
        .filter(|entry| entry.header_text("dlq.original.offset").is_some())
        .map(|entry| (identity(entry), time(entry, "dlq.timestamp")))
        .collect();
    let recoveries_before = |identity: &[String; 3], failed_ms| {
        recoveries.iter().filter(|(recovered, at)| recovered[..2] == identity[..2] && *at < failed_ms).count()
    };

    let mut copies = BTreeSet::new();
    for copy in entries("redrive") {
        if !copies.insert((identity(copy), recoveries_before(&identity(copy), time(copy, "dlq.first.failure")))) {
            world.complain(format!("the letter of {:?} was redriven twice", identity(copy)));
        }
    }
    world.count("redriven", copies.len() as u64);

    let mut unlisted: BTreeSet<_> = world.cluster.records(DLQ).iter().map(identity).collect();
    let mut listed = BTreeSet::new();
    let mut scan = open(world, "operator").await.unwrap().scan(Filter::default());
    while let Some(letter) = scan.next().await.unwrap() {
        let (facts, state) = (letter.facts(), letter.state());
        let origin = facts.origin.unwrap();
        let identity = [origin.partition.to_string(), origin.offset.to_string(), facts.redrives.to_string()];
        let is_closed = matches!(state, State::Recovered | State::FailedAgain) || facts.redrives == MAX_REDRIVES;
        unlisted.remove(&identity);
        let is_first = listed.insert((identity.clone(), recoveries_before(&identity, facts.first_failure.unwrap())));
        if !is_first || !is_closed {
            world.complain(format!("the letter of {identity:?} is {state}, or is listed twice"));
        }
    }
    if !unlisted.is_empty() {
        world.complain(format!("the letters of {unlisted:?} are not listed"));
    }
}
