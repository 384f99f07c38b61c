//! Judges a run that was exactly once, by what librdkafka reads of its output and its dead letters.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use klamm_client::admin::open_transactions;
use support::{Kafka, eventually, stdout};
use tokio::process::Command;

use crate::consumer::{ENTRY_BYTES, GROUP};
use crate::fleet::Fleet;
use crate::source::{Source, is_poison};

/// The partition that a record was read from, and the source's partition and offset that it stands for.
type Line = (i32, i32, i64);

/// Prints the verdict, and says whether each record is there once and in order.
pub async fn judge(kafka: &Kafka, source: &Source, output: &str, fleet: &Fleet) -> Result<bool> {
    let dlq = format!("{}.{GROUP}.dlq", source.topic);
    for topic in [output, &dlq] {
        let is_stable = async || open_transactions(kafka.client(), topic).await.is_ok_and(|open| open.is_empty());
        eventually("the transactions of killed processes to time out", is_stable).await;
    }
    let copies = kcat(kafka, output, "%p %s\n", "read_committed").await;
    let copies = copies.lines().map(copy).collect::<Option<Vec<_>>>().context("an output is malformed")?;
    let letters = kcat(kafka, &dlq, "%p,%h\n", "read_committed").await;
    let letters = letters.lines().filter_map(letter).collect::<Vec<_>>();

    let mut seen = Vec::from_iter(source.ends.iter().map(|end| vec![0u32; *end as usize]));
    let mut reordered = 0;
    let mut misplaced = 0;
    for (lines, are_letters) in [(&copies, false), (&letters, true)] {
        let mut last = BTreeMap::new();
        for &(read_from, partition, offset) in lines {
            seen[partition as usize][offset as usize] += 1;
            reordered += usize::from(last.insert((read_from, partition), offset).is_some_and(|last| last > offset));
            misplaced += usize::from(is_poison(partition, offset) != are_letters);
        }
    }
    let counts = || seen.iter().flatten();
    let faults = [
        ("lost", counts().filter(|count| **count == 0).count()),
        ("twice", counts().filter(|count| **count > 1).count()),
        ("reordered", reordered),
        ("healthy records dead-lettered, or poison written", misplaced),
    ];
    let written = kcat(kafka, output, "%o\n", "read_uncommitted").await.lines().count();
    let calls = std::fs::metadata(fleet.journal())?.len() as usize / ENTRY_BYTES;
    let facts = [
        ("records", counts().count()),
        ("output", copies.len()),
        ("dead letters", letters.len()),
        ("aborted output", written - copies.len()),
        ("steps that ran again", calls.saturating_sub(copies.len())),
    ];
    facts.iter().chain(&faults).for_each(|(name, count)| println!("{count:>12}  {name}"));
    Ok(faults.iter().all(|(_, count)| *count == 0))
}

pub async fn kcat(kafka: &Kafka, topic: &str, format: &str, isolation: &str) -> String {
    let mut command = Command::new("kcat");
    command.args(["-b", kafka.direct(), "-C", "-eq", "-t", topic, "-f", format]);
    stdout(command.args(["-X", &format!("isolation.level={isolation}")])).await
}

fn copy(line: &str) -> Option<Line> {
    let mut words = line.split(' ');
    Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?, words.next()?.parse().ok()?))
}

/// `None` for the further lines of an error's text.
fn letter(line: &str) -> Option<Line> {
    let header = |name| line.split(',').find_map(|header| header.strip_prefix(name));
    let read_from = line.split(',').next()?.parse().ok()?;
    Some((read_from, header("dlq.original.partition=")?.parse().ok()?, header("dlq.original.offset=")?.parse().ok()?))
}
