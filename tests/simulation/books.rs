//! The pipeline with state. Its downstream is called last, so each failure comes after every change.

use std::slice::from_ref;
use std::sync::Arc;
use std::time::Duration;

use klamm::prelude::*;
use klamm::{Flow, Store, Windows};

use crate::downstream::{self, Item, nature};
use crate::member::Process;
use crate::setup::{Kind, Shape};
use crate::traffic::Nature;
use crate::world::{GROUP, OUTPUT, SOURCE, World};

pub const TOTALS: &str = "t.g.totals.changelog";
pub const WINDOWS: &str = "t.g.windows.changelog";
pub const BLOCKED: &str = "t.g.klamm-blocked.changelog";

/// A record's time is its offset, in seconds.
pub const WINDOW_OFFSETS: i64 = 10;

pub fn totals() -> Store<i64> {
    Store::new("totals", json())
}

/// The offsets of each window's records.
pub fn windows() -> Store<Vec<i64>> {
    Store::new("windows", json())
}

/// Where keys keep their order, a total shows that too.
pub fn add(kind: Kind, total: i64, offset: i64) -> i64 {
    (total * if kind == Kind::Keys { 31 } else { 1 } + offset + 1) % 1_000_000_007
}

/// Each record gives `PARTITION OFFSET early START OFFSETS`, and each window `PARTITION OFFSET final START OFFSETS`.
pub fn flow(world: &Arc<World>) -> Flow<Item> {
    let kind = world.setup.kind;
    let (for_filter, for_validate) = (world.clone(), world.clone());
    let mut flow = Pipeline::group(GROUP)
        .consume(SOURCE, avro::<String>())
        .filter(move |record| nature(&for_filter, record) != Nature::Filtered)
        .validate(move |record| if nature(&for_validate, record) == Nature::Invalid { Err("invalid") } else { Ok(()) });
    if kind == Kind::Keys {
        flow =
            flow.dedup("seen", Duration::from_secs(86_400), |record| (record.key().unwrap()[0], record.offset() % 61));
    }
    let size = Windows::tumbling(Duration::from_secs(WINDOW_OFFSETS as u64)).grace(Duration::from_secs(3));
    // An idle partition closes windows that later records are for, in a run with no faults too.
    let idle = (kind == Kind::State && world.setup.has_children).then_some(Duration::from_secs(5));
    flow.stateful(totals(), move |record, total| {
        total.set(add(kind, total.get().copied().unwrap_or(0), record.offset()));
        Ok(())
    })
    .event_time(|record| record.offset() * 1000)
    .window(windows(), size.close_when_idle(idle).early_results(), |offsets, record| {
        offsets.push(record.offset());
        Ok(())
    })
    .map(|it| {
        let stage = if it.is_final { "final" } else { "early" };
        let text = format!("{} {} {stage} {} {:?}", it.partition(), it.offset(), it.start / 1000, it.value);
        Item { text, child: 0, children: 1 }
    })
}

pub fn steps(world: Arc<World>, process: Arc<Process>) -> Pipeline {
    let flow = flow(&world);
    if let Shape::Batched { max, linger } = world.setup.shape {
        return flow.batch(max, linger).for_each(async move |batch| {
            downstream::ask(&world, &process, &batch).await?;
            downstream::inspect(&world, &batch)?;
            let finals = batch.iter().filter(|it| it.offset() < 0);
            world.results.lock().extend(finals.map(|it| (it.key().unwrap()[0], it.text.clone())));
            Ok(())
        });
    }
    let called = flow.then(async move |record| {
        downstream::ask(&world, &process, from_ref(&record)).await?;
        downstream::inspect(&world, from_ref(&record))?;
        Ok(record.into_value().text)
    });
    called.produce(OUTPUT, text())
}
