//! The service that handlers call. It tells the history what it took, and notices calls that must not overlap.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use std::{io, panic};

use klamm::{Failure, Record};
use tokio::time::{Instant, sleep};

use crate::member::Process;
use crate::setup::LEAKY;
use crate::traffic::{Flaw, Nature, place};
use crate::world::World;

/// One of the children that a record has, or the record itself.
pub struct Item {
    pub text: String,
    pub child: u8,
    pub children: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Refusing,
    RetryAfter(Duration),
    Unreachable,
    Hanging,
    /// Takes one call at a time.
    Crowded,
    /// Refuses one partition's calls.
    DeadShard(i32),
    /// Refuses the keys below this one, and says so: for each key, with a wait, or for their tenant.
    DeadKeys(u8),
}

#[derive(Default)]
pub struct Downstream {
    pub trouble: Option<Trouble>,
    running: Vec<(Arc<Process>, Option<Scope>)>,
    /// How many of each record's children have been taken.
    children: BTreeMap<(i32, i64), u8>,
}

/// A partition, with a key if only keys keep their order.
type Scope = (i32, Option<u8>);

struct Running<'a>(&'a World, &'a Process, Option<Scope>);

impl<'a> Running<'a> {
    fn start(world: &'a World, process: &'a Arc<Process>, records: &[Record<Item>]) -> Self {
        // A partition that was added has no retry or parked partition of its own, so its copies run with another's.
        let is_live = |it: &Record<Item>| it.redrives() == 0 && !matches!(nature(world, it), Nature::Early(_));
        let takes_turns = |it: &&Record<Item>| is_live(it) || it.partition() < world.setup.partitions;
        let key = |it: &Record<Item>| it.key().filter(|_| world.setup.is_by_key()).map(|key| key[0]);
        let scope = records.iter().find(takes_turns).map(|it| (it.partition(), key(it)));
        let is_zombie = |it: &Process| world.network.lock().zombies.contains_key(&it.name);
        let scope = scope.filter(|_| !is_zombie(process));
        let running = &mut world.downstream.lock().running;
        if let Some((rival, _)) =
            running.iter().find(|(it, other)| scope.is_some() && *other == scope && !it.is_killed() && !is_zombie(it))
        {
            world.complain(format!("{} and {} call at once for {scope:?}", process.name, rival.name));
        }
        running.push((process.clone(), scope));
        Self(world, process, scope)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let running = &mut self.0.downstream.lock().running;
        let index = running.iter().position(|(process, scope)| process.name == self.1.name && *scope == self.2);
        running.remove(index.unwrap());
    }
}

pub fn nature<T>(world: &World, record: &Record<T>) -> Nature {
    world.traffic.lock().nature(record.partition(), record.offset())
}

/// A call that takes nothing.
pub async fn ask(world: &World, process: &Arc<Process>, records: &[Record<Item>]) -> Result<(), Failure> {
    process.unless_killed().await;
    let places: Vec<_> = records.iter().map(|it| (it.partition(), it.offset(), it.child)).collect();
    tracing::debug!(process = process.name, ?places, redrives = records[0].redrives(), "call");
    world.trace((&process.name, places));
    let _running = Running::start(world, process, records);
    let (trouble, crowd) = {
        let downstream = world.downstream.lock();
        (downstream.trouble, downstream.running.iter().filter(|(process, _)| !process.is_killed()).count())
    };
    if world.setup.latency_ms > 0 {
        sleep(world.millis(..=world.setup.latency_ms)).await;
        process.unless_killed().await;
    }
    match trouble {
        Some(Trouble::Refusing) => Failure::check_status(503)?,
        Some(Trouble::RetryAfter(delay)) => return Err(Failure::overloaded("later").retry_after(delay)),
        Some(Trouble::Unreachable) => Err(io::Error::from(io::ErrorKind::ConnectionRefused))?,
        Some(Trouble::Hanging) => pending().await,
        Some(Trouble::Crowded) if crowd > 1 => Failure::check_status(429)?,
        Some(Trouble::DeadShard(partition)) if partition == records[0].partition() => Failure::check_status(502)?,
        Some(Trouble::DeadKeys(below)) => {
            if let Some(index) = records.iter().position(|it| it.key().unwrap()[0] < below) {
                let failure = Failure::overloaded("down").for_key();
                let failure = if world.pick(&[true, false]) { failure.at(index) } else { failure };
                return Err(match world.number(..3) {
                    0 => failure,
                    1 => failure.retry_after(world.millis(..3_000)),
                    _ => failure.for_tenant("acme"),
                });
            }
        }
        _ => {}
    }
    Ok(())
}

/// Fails as the first record with a flaw makes it. Half the time it says which that was.
pub fn inspect(world: &World, records: &[Record<Item>]) -> Result<(), Failure> {
    for (index, record) in records.iter().enumerate() {
        if place(&record.text) != (record.partition(), record.offset()) {
            world.complain(format!("{:?} came as offset {}", place(&record.text), record.offset()));
        }
        let failure = match nature(world, record) {
            Nature::Flaky if record.attempt() < 3 => Failure::transient("flaky"),
            Nature::Early(ready) if Instant::now() < ready => Failure::not_ready("early"),
            Nature::Bad(flaw, cure) if record.redrives() < cure && record.child + 1 == record.children => match flaw {
                Flaw::Permanent if std::env::var_os(LEAKY).is_some() => Failure::permanent("bad").let_key_pass(),
                Flaw::Permanent => Failure::permanent("bad"),
                Flaw::Transient => Failure::transient("bad"),
                // This prints nothing, so that a panic of the runtime's own stands out.
                Flaw::Panic => panic::resume_unwind(Box::new("bad")),
            },
            _ => continue,
        };
        return Err(if world.pick(&[true, false]) { failure.at(index) } else { failure });
    }
    Ok(())
}

/// A call that takes all of the records, or none.
pub async fn post(world: &World, process: &Arc<Process>, records: &[Record<Item>]) -> Result<(), Failure> {
    ask(world, process, records).await?;
    inspect(world, records)?;
    for record in records {
        let (partition, offset) = (record.partition(), record.offset());
        let children = &mut world.downstream.lock().children;
        let taken = children.entry((partition, offset)).or_default();
        if record.child > *taken {
            world.complain(format!(
                "child {} of partition {partition} offset {offset} came before {taken}",
                record.child
            ));
        }
        *taken = (record.child + 1).max(*taken);
        if record.child + 1 == record.children {
            world.history.handled(partition, offset);
        }
    }
    Ok(())
}
