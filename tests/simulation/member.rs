//! The group's members. Each seat has one process at a time, and a new one when that has ended.

use std::collections::BTreeMap;
use std::future::pending;
use std::slice::from_ref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use klamm::prelude::*;
use klamm::{ErrorKind, Handle, Retries};
use klamm_testkit::proxy::CancellationToken;
use tokio::time::sleep;
use tracing::Instrument;

use crate::books;
use crate::downstream::{self, Item, nature};
use crate::setup::{Kind, Shape};
use crate::traffic::Nature;
use crate::world::{GROUP, OUTPUT, SOURCE, World};

/// The tasks of a killed process live on for a while, but reach neither a broker nor the downstream.
#[derive(Default)]
pub struct Process {
    /// Its `client.id`.
    pub name: String,
    pub handle: OnceLock<Handle>,
    pub terminated: CancellationToken,
    killed: CancellationToken,
}

impl Process {
    pub fn kill(&self, world: &World) {
        world.network.lock().killed.insert(self.name.clone());
        self.killed.cancel();
    }

    pub fn is_killed(&self) -> bool {
        self.killed.is_cancelled()
    }

    pub async fn unless_killed(&self) {
        if self.is_killed() {
            pending().await
        }
    }
}

#[derive(Default)]
pub struct Fleet {
    pub seats: BTreeMap<usize, Arc<Process>>,
    has_ended: bool,
}

impl Fleet {
    pub fn end(&mut self) {
        self.has_ended = true;
        self.seats.values().for_each(|process| process.terminated.cancel());
    }

    pub fn log_status(&self) {
        for process in self.seats.values() {
            tracing::error!(process.name, status = ?process.handle.get().map(Handle::status));
        }
    }
}

pub async fn keep_running(world: Arc<World>, seat: usize) {
    for life in 0.. {
        let longest = if (seat, life) == (0, 0) { 0 } else { world.pick(&[200, 200, 3_000, 12_000]) };
        sleep(world.millis(..=longest)).await;
        if world.fleet.lock().has_ended {
            return;
        }
        let process = Arc::new(Process { name: format!("member-{seat}.{life}"), ..Process::default() });
        world.fleet.lock().seats.insert(seat, process.clone());
        tokio::select! {
            biased;
            () = process.killed.cancelled() => {}
            () = run(&world, &process, seat).instrument(tracing::info_span!("", process.name)) => {}
        }
        if let Some(handle) = process.handle.get().cloned() {
            let klamm::Status { counts, transactions, .. } = handle.status();
            world.count("transactions committed", transactions.map_or(0, |it| it.committed));
            world.count("transactions aborted", transactions.map_or(0, |it| it.aborted));
            counts.holds.iter().for_each(|(reason, count)| world.count(&format!("held: {reason}"), *count));
            world.count("parked", counts.parked);
            world.count("deferred", counts.deferred);
            tokio::spawn(async move { handle.shutdown().await });
        }
        if world.fleet.lock().has_ended {
            return;
        }
    }
}

async fn run(world: &Arc<World>, process: &Arc<Process>, seat: usize) {
    let handle = match pipeline(world, process).spawn(config(world, process, seat).unwrap()).await {
        Ok(handle) => process.handle.get_or_init(|| handle),
        Err(error) => return tracing::info!(%error, "did not start"),
    };
    let ended = tokio::select! {
        biased;
        ended = handle.join() => ended,
        () = process.terminated.cancelled() => handle.shutdown().await,
    };
    tracing::info!(?ended);
    match ended {
        Err(error) if error.kind() == ErrorKind::Uncommitted => {}
        // A late request of its killed predecessor looks like a rival with the same id.
        Err(error) if world.setup.is_static && error.to_string().contains("group.instance.id") => {}
        Err(error) => world.complain(format!("{} did not outlive the faults: {error}", process.name)),
        Ok(()) => {}
    }
}

fn config(world: &World, process: &Process, seat: usize) -> Result<Config, klamm::Error> {
    let setup = &world.setup;
    let mut config = world.config(&process.name).set(setup.protocol.0, setup.protocol.1)?;
    // Under KIP-848 the session is the broker's.
    if setup.protocol.0 != "group.protocol" {
        config = config.set("session.timeout.ms", 10_000)?;
    }
    if setup.is_static {
        config = config.set("group.instance.id", format!("seat-{seat}"))?;
    }
    Ok(config
        .set("klamm.buffer.bytes", setup.buffer_bytes)?
        .set("commit.interval.ms", setup.commit_interval_ms)?
        .set("auto.commit.interval.ms", setup.commit_interval_ms)?)
}

fn pipeline(world: &Arc<World>, process: &Arc<Process>) -> Pipeline {
    let setup = &world.setup;
    let steps = if setup.kind == Kind::Stateless { steps } else { books::steps };
    let mut pipeline = steps(world.clone(), process.clone())
        .timeout(Duration::from_secs(2))
        .retries(Retries::attempts(4).backoff(Duration::from_millis(50), Duration::from_millis(400)))
        .shutdown_timeout(Duration::from_secs(world.pick(&[1, 8])));
    if let Shape::Keyed { calls } | Shape::Producing { calls } = setup.shape {
        pipeline = pipeline.ordered_by_key(calls);
    }
    if setup.is_exactly_once {
        pipeline = pipeline.exactly_once();
    }
    if setup.kind == Kind::Keys {
        pipeline = pipeline.keep_key_order().max_blocked_keys(world.pick(&[2, 100, 100]));
    }
    if setup.has_parking_lot {
        pipeline = pipeline.parking_lot([2, 5].map(Duration::from_secs));
    }
    if setup.has_allowance {
        pipeline = pipeline.max_dead_letters(2, Duration::from_secs(2));
    }
    setup.rate_limit.into_iter().fold(pipeline, Pipeline::rate_limit)
}

fn steps(world: Arc<World>, process: Arc<Process>) -> Pipeline {
    let (shape, has_children) = (world.setup.shape, world.setup.has_children);
    let (for_filter, for_validate) = (world.clone(), world.clone());
    let mut flow = Pipeline::group(GROUP)
        .consume(SOURCE, avro::<String>())
        .filter(move |record| {
            let is_kept = nature(&for_filter, record) != Nature::Filtered;
            if !is_kept {
                for_filter.history.dropped(record.partition(), record.offset());
            }
            is_kept
        })
        .validate(move |record| if nature(&for_validate, record) == Nature::Invalid { Err("invalid") } else { Ok(()) })
        .flat_map(move |record| {
            let children = if has_children { 1 + (record.offset() % 3) as u8 } else { 1 };
            (0..children).map(move |child| Item { text: record.to_string(), child, children })
        });
    if world.setup.has_step {
        let (world, process) = (world.clone(), process.clone());
        flow = flow.then(async move |record| {
            downstream::ask(&world, &process, from_ref(&record)).await?;
            if let Shape::Producing { .. } = shape {
                downstream::inspect(&world, from_ref(&record))?;
            }
            Ok(record.into_value())
        });
    }
    match shape {
        Shape::Producing { .. } => flow.map(|record| record.into_value().text).produce(OUTPUT, text()),
        Shape::Batched { max, linger } => {
            flow.batch(max, linger).for_each(async move |batch| downstream::post(&world, &process, &batch).await)
        }
        _ => flow.for_each(async move |record| downstream::post(&world, &process, from_ref(&record)).await),
    }
}
