//! Judges a run with state by a plain sequential model, on what librdkafka reads of its output and its changelog.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use klamm_dlq::{Client, Filter, Job, Redrive, Signature, Target, Verb};
use support::Kafka;
use tokio::time::{Instant, sleep};

use crate::PATIENCE;
use crate::books::{WINDOW_OFFSETS, add};
use crate::consumer::GROUP;
use crate::fleet::Fleet;
use crate::once::kcat;
use crate::source::{Source, account};

async fn redrive(kafka: &Kafka, topic: &str) -> klamm_dlq::Result<u64> {
    let dlq = Client::connect(&kafka.config()).await?.open(Target::of(topic, GROUP)).await?;
    let mut filter = Filter::pending();
    filter.reasons.push("rejected".into());
    let job = Job::new(Verb::Redrive(Redrive::default()), filter, Signature::default());
    Ok(dlq.start(&job).await?.complete().await?.0.taken)
}

/// A redrive among the faults may fail.
pub async fn keep_redriving(kafka: &Kafka, topic: &str, end: Instant) {
    while Instant::now() < end {
        sleep(Duration::from_secs(3)).await;
        let _ = redrive(kafka, topic).await;
    }
}

/// Mends the cause and redrives once. Then it prints the verdict, and says whether all is as the model has it.
pub async fn judge(kafka: &Kafka, source: &Source, output: &str, fleet: &Fleet, keeps_order: bool) -> Result<bool> {
    fleet.mend()?;
    // Each consumer looks for that ten times a second, and a window may still be closing.
    sleep(Duration::from_secs(5)).await;
    let redriven = redrive(kafka, &source.topic).await?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        sleep(Duration::from_secs(5)).await;
        let counts = compare(kafka, source, output, keeps_order).await?;
        let has_passed = counts.iter().all(|(name, count)| !name.starts_with("wrong") || *count == 0);
        if has_passed || Instant::now() > deadline {
            println!("{redriven:>12}  letters in the last redrive");
            counts.iter().for_each(|(name, count)| println!("{count:>12}  {name}"));
            return Ok(has_passed);
        }
    }
}

async fn compare(
    kafka: &Kafka,
    source: &Source,
    output: &str,
    keeps_order: bool,
) -> Result<Vec<(&'static str, usize)>> {
    let side = |end: &str| format!("{}.{GROUP}.{end}", source.topic);
    let letters = kafka.read(&side("dlq")).await;
    let late = letters.iter().filter(|letter| letter.header_text("dlq.reason") == Some("late"));
    let late: BTreeSet<(i64, i64)> = late
        .filter_map(|it| Some((it.partition.into(), it.header_text("dlq.original.offset")?.parse().ok()?)))
        .collect();

    let mut totals = BTreeMap::new();
    let mut sums = BTreeMap::<_, i64>::new();
    let mut early = BTreeMap::<_, Vec<_>>::new();
    for (partition, end) in (0..).zip(&source.ends) {
        for offset in (0..*end).filter(|offset| keeps_order || !late.contains(&(partition, *offset))) {
            let owner = (partition, account(offset));
            let total = totals.entry(owner.clone()).or_default();
            *total = add(keeps_order, *total, offset + 1);
            early.entry(owner.clone()).or_default().push((offset, if keeps_order { *total } else { 0 }));
            let start = offset - offset % WINDOW_OFFSETS;
            if start + WINDOW_OFFSETS < *end {
                *sums.entry((owner, start)).or_default() += offset + 1;
            }
        }
    }

    let mut found_sums = BTreeMap::<_, Vec<_>>::new();
    let mut found_early = BTreeMap::<_, Vec<_>>::new();
    for line in kcat(kafka, output, "%k %s\n", "read_committed").await.lines() {
        let [key, stage, numbers @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else {
            anyhow::bail!("{line} is malformed")
        };
        let numbers = numbers.iter().map(|number| number.parse()).collect::<Result<Vec<i64>, _>>()?;
        let [partition, place, value] = numbers.try_into().ok().context("an output is malformed")?;
        let owner = (partition, key.to_string());
        match *stage {
            "final" => found_sums.entry((owner, place)).or_default().push(value),
            _ => found_early.entry(owner).or_default().push((place, if keeps_order { value } else { 0 })),
        }
    }
    if !keeps_order {
        found_early.values_mut().for_each(|lines| lines.sort_unstable());
    }
    let changelog = kcat(kafka, &side("totals.changelog"), "%p %k %s\n", "read_committed").await;
    let total = |line: &str| {
        let mut words = line.split(' ');
        Some(((words.next()?.parse().ok()?, words.next()?.to_owned()), words.next()?.parse().ok()?))
    };
    let found_totals =
        changelog.lines().map(total).collect::<Option<BTreeMap<_, i64>>>().context("a total is malformed")?;

    let sums = sums.into_iter().map(|(window, sum)| (window, vec![sum])).collect();
    let deferred =
        if keeps_order { kcat(kafka, &side("deferred"), "%o\n", "read_committed").await.lines().count() } else { 0 };
    Ok(vec![
        ("records", source.ends.iter().sum::<i64>() as usize),
        ("dead letters", letters.len()),
        ("of them late after a redrive", late.len()),
        ("records in the deferred topic", deferred),
        ("windows", found_sums.len()),
        ("wrong totals", differences(&found_totals, &totals)),
        ("wrong windows", differences(&found_sums, &sums)),
        ("wrong outputs, in keys", differences(&found_early, &early)),
    ])
}

fn differences<K: Ord, V: PartialEq>(found: &BTreeMap<K, V>, expected: &BTreeMap<K, V>) -> usize {
    BTreeSet::from_iter(found.keys().chain(expected.keys()))
        .into_iter()
        .filter(|key| found.get(key) != expected.get(key))
        .count()
}
