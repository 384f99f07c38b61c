//! Judges a run with state: by a plain sequential model, and where keys keep their order by a run with no faults.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::Driver;
use klamm_dlq::stores::split_window_key;
use klamm_dlq::{Filter, Job, Redrive, Signature, Verb};
use klamm_testkit::Message;
use tokio::time::{Instant, sleep};

use crate::books::{self, BLOCKED, TOTALS, WINDOW_OFFSETS, WINDOWS};
use crate::operator;
use crate::setup::{Kind, Shape};
use crate::traffic::{NEVER, Nature, place};
use crate::world::{DLQ, GROUP, OUTPUT, PATIENCE, RETRY, SOURCE, World};

/// A partition and a key.
type Owner = (i32, u8);

#[derive(Default)]
struct Books {
    totals: BTreeMap<Owner, i64>,
    /// By their starts: each final result, and what is still open.
    windows: BTreeMap<(Owner, i64), BTreeSet<Vec<i64>>>,
    open: BTreeSet<(Owner, i64)>,
    /// Each key's early results, in order.
    early: BTreeMap<Owner, Vec<String>>,
}

pub async fn judge(world: &Arc<World>) {
    if !mend(world).await {
        world.complain("the group did not catch up".to_owned());
        return world.fleet.lock().log_status();
    }
    for entry in [DLQ, RETRY].into_iter().flat_map(|topic| world.cluster.records(topic)) {
        let names = ["dlq.action", "dlq.original.offset", "dlq.redrives", "dlq.reason", "dlq.error"];
        tracing::debug!(key = ?entry.key, says = ?names.map(|name| entry.header_text(name)), "in the ledger");
    }
    let found = found(world);
    let is_batched = matches!(world.setup.shape, Shape::Batched { .. });
    let (name, expected) = match world.setup.kind {
        Kind::Keys => ("as if nothing failed", without_faults(world).await),
        _ => ("the model", model(world)),
    };
    compare(world, name, &found.totals, &expected.totals);
    // A batch is a call, which a member can make for a window that is then not committed.
    let mut windows = found.windows.clone();
    windows.retain(|window, results| {
        results.retain(|result| !is_batched || expected.windows.get(window).is_some_and(|it| it.contains(result)));
        !results.is_empty()
    });
    compare(world, name, &windows, &expected.windows);
    if !is_batched && world.setup.kind == Kind::Keys {
        compare(world, name, &found.early, &expected.early);
    } else if !is_batched {
        let offsets = |books: &Books| {
            let sorted = |lines: &Vec<String>| BTreeSet::from_iter(lines.iter().map(|line| (place(line), lines.len())));
            BTreeMap::from_iter(books.early.iter().map(|(owner, lines)| (*owner, sorted(lines))))
        };
        compare(world, name, &offsets(&found), &offsets(&expected));
    }
    if world.setup.kind == Kind::Keys
        && world.setup.shape == (Shape::Producing { calls: 1 })
        && found.open != expected.open
    {
        world.complain(format!(
            "the windows {:?} have not closed",
            Vec::from_iter(found.open.difference(&expected.open))
        ));
    }
    world.count("windows closed", (found.windows.len() - found.open.len()) as u64);
    world.count("dead letters", world.cluster.records(DLQ).len() as u64);
}

fn compare<K: Ord + Debug, V: PartialEq + Debug>(
    world: &World,
    name: &str,
    found: &BTreeMap<K, V>,
    expected: &BTreeMap<K, V>,
) {
    if let Some(key) = found.keys().chain(expected.keys()).find(|key| found.get(key) != expected.get(key)) {
        world.complain(format!("{key:?} has {:?}, and by {name} {:?}", found.get(key), expected.get(key)));
        world.count(&format!("violations: {name}"), 1);
    }
}

fn number(message: &Message, header: &str) -> i64 {
    message.header_text(header).unwrap().parse().unwrap()
}

fn origin(message: &Message) -> (i32, i64) {
    (number(message, "dlq.original.partition") as i32, number(message, "dlq.original.offset"))
}

fn entries(world: &World, action: &str) -> Vec<Message> {
    world.cluster.records(RETRY).into_iter().filter(|entry| entry.header_text("dlq.action") == Some(action)).collect()
}

/// Discards what nothing can cure and redrives the rest, until no letter is pending and nothing waits.
async fn mend(world: &World) -> bool {
    let mut deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let redriven = entries(world, "redrive").into_iter().map(|it| (origin(&it), number(&it, "dlq.redrives") - 1));
        let discarded = entries(world, "discard").into_iter().map(|it| (origin(&it), number(&it, "dlq.redrives")));
        let closed: BTreeSet<_> = redriven.chain(discarded).collect();
        let mut pending = world.cluster.records(DLQ);
        pending.retain(|letter| !closed.contains(&(origin(letter), number(letter, "dlq.redrives"))));
        if pending.is_empty() && is_caught_up(world) {
            return true;
        }
        let (hopeless, curable): (Vec<_>, Vec<_>) = pending.iter().partition(|letter| {
            let (partition, offset) = origin(letter);
            let nature = world.traffic.lock().nature(partition, offset);
            matches!(nature, Nature::Undecodable | Nature::UnknownSchema | Nature::Invalid | Nature::Bad(_, NEVER))
                || letter.header_text("dlq.reason") == Some("late")
        });
        let mut redrive = Redrive::default();
        redrive.max_redrives = NEVER;
        for (verb, letters) in [(Verb::Discard, hopeless), (Verb::Redrive(redrive), curable)] {
            let mut filter = Filter::pending();
            filter.ids.extend(letters.iter().map(|letter| (letter.partition, letter.offset)));
            let job = Job::new(verb, filter, Signature::default());
            let run = async { operator::open(world, "operator").await?.start(&job).await?.complete().await };
            if !letters.is_empty()
                && run.await.is_ok()
                && letters.iter().all(|letter| number(letter, "dlq.redrives") < 20)
            {
                deadline = Instant::now() + PATIENCE;
            }
        }
        sleep(Duration::from_secs(4)).await;
    }
    false
}

fn is_caught_up(world: &World) -> bool {
    let is_read = |topic: &&String| *topic == SOURCE || *topic == RETRY || topic.contains("parked");
    let is_passed = |topic: &String| {
        let records = world.cluster.records(topic);
        records.iter().all(|it| world.cluster.committed(GROUP, topic, it.partition) > Some(it.offset))
    };
    let closed = |window: &Message| {
        let wake = window.header_text("klamm").and_then(|marks| marks.split_once("wake=")?.1.parse::<i64>().ok());
        let times = world.cluster.records(WINDOWS).into_iter().filter(|it| it.partition == window.partition);
        wake <= times.filter_map(|it| it.header_text("klamm.times")?.split('/').next()?.parse().ok()).max()
    };
    world.cluster.topics().iter().filter(is_read).all(is_passed)
        && stored(world, BLOCKED).is_empty()
        && !stored(world, WINDOWS).iter().any(closed)
}

/// What a changelog comes to.
fn stored(world: &World, changelog: &str) -> Vec<Message> {
    let latest = BTreeMap::from_iter(
        world.cluster.records(changelog).into_iter().map(|it| ((it.partition, it.key.clone()), it)),
    );
    latest.into_values().filter(|it| it.value.is_some()).collect()
}

impl Books {
    /// Says whether it is new.
    fn add_window(&mut self, owner: Owner, start: i64, mut offsets: Vec<i64>) -> bool {
        offsets.sort_unstable();
        self.windows.entry((owner, start)).or_default().insert(offsets)
    }

    fn add_output(&mut self, key: u8, line: &str) -> bool {
        let owner = (place(line).0, key);
        match line.splitn(5, ' ').collect::<Vec<_>>()[2..] {
            ["final", start, offsets] => {
                return self.add_window(owner, start.parse().unwrap(), serde_json::from_str(offsets).unwrap());
            }
            _ => self.early.entry(owner).or_default().push(line.to_owned()),
        }
        true
    }
}

fn found(world: &World) -> Books {
    let mut books = Books::default();
    for total in stored(world, TOTALS) {
        books.totals.insert((total.partition, total.key.as_ref().unwrap()[0]), total.text().unwrap().parse().unwrap());
    }
    for window in stored(world, WINDOWS) {
        let (key, start, _) = split_window_key(window.key.as_ref().unwrap()).unwrap();
        books.add_window(
            (window.partition, key[0]),
            start / 1000,
            serde_json::from_str(window.text().unwrap()).unwrap(),
        );
        books.open.insert(((window.partition, key[0]), start / 1000));
    }
    for output in world.cluster.records(OUTPUT) {
        if !books.add_output(output.key.as_ref().unwrap()[0], output.text().unwrap()) {
            world.complain(format!("{:?} was written twice, or is still open", output.text()));
        }
    }
    world.results.lock().iter().for_each(|(key, line)| _ = books.add_output(*key, line));
    books
}

/// Every record counts once, unless it was filtered or discarded.
fn model(world: &World) -> Books {
    let discarded: BTreeSet<_> = entries(world, "discard").iter().map(origin).collect();
    let mut books = Books::default();
    let mut windows = BTreeMap::<_, Vec<_>>::new();
    for Message { partition, offset, key, .. } in world.cluster.records(SOURCE) {
        if world.traffic.lock().nature(partition, offset) != Nature::Filtered
            && !discarded.contains(&(partition, offset))
        {
            let owner = (partition, key.unwrap()[0]);
            let total = books.totals.entry(owner).or_default();
            *total = books::add(world.setup.kind, *total, offset);
            windows.entry((owner, offset - offset % WINDOW_OFFSETS)).or_default().push(offset);
            books.early.entry(owner).or_default().push(format!("{partition} {offset}"));
        }
    }
    windows.into_iter().for_each(|((owner, start), offsets)| _ = books.add_window(owner, start, offsets));
    books
}

/// The same steps on the same input, in one process, with no downstream to fail.
async fn without_faults(world: &Arc<World>) -> Books {
    let mut driver = Driver::new(books::flow(world).map(|it| it.into_value().text).produce(OUTPUT, text()));
    for Message { partition, key, value, .. } in world.cluster.records(SOURCE) {
        let value = value.unwrap();
        driver = driver.avro_schema(u16::from_be_bytes([value[3], value[4]]).into(), r#""string""#);
        driver = driver.send(Record::new(value).with_partition(partition).with_key(key.unwrap()));
    }
    let report = driver.run().await.unwrap();
    let mut books = Books::default();
    for partition in 0..world.setup.partitions {
        let totals = report.store(&books::totals()).partition(partition).entries();
        books.totals.extend(totals.into_iter().map(|(key, total)| ((partition, key[0]), total)));
        for (key, offsets) in report.store(&books::windows()).partition(partition).entries() {
            let (key, start, _) = split_window_key(&key).unwrap();
            books.add_window((partition, key[0]), start / 1000, offsets);
            books.open.insert(((partition, key[0]), start / 1000));
        }
    }
    for output in &report.output {
        books.add_output(output.key().unwrap()[0], str::from_utf8(output.as_deref().unwrap()).unwrap());
    }
    books
}
