//! The records of a run, and what is wrong with each.

use std::time::Duration;

use futures_util::future::join_all;
use klamm_testkit::{Message, Registered, Schema};
use tokio::time::Instant;

use crate::setup::Kind;
use crate::world::{SOURCE, World};

/// Besides those that come with the faults.
const BURSTS: usize = 6;
pub const KEYS: u64 = 5;

/// More redrives than any record gets.
pub const NEVER: u32 = 99;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    Healthy,
    Filtered,
    /// Fails its first attempts, and never runs out of them.
    Flaky,
    Undecodable,
    UnknownSchema,
    Invalid,
    /// Fails in this way until it has been redriven this often.
    Bad(Flaw, u32),
    /// Is not ready before this time.
    Early(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Permanent,
    Transient,
    Panic,
}

/// The nature of each record, by partition and offset.
pub struct Traffic(Vec<Vec<Nature>>);

impl Traffic {
    pub fn new(partitions: i32) -> Self {
        Self(vec![Vec::new(); partitions as usize])
    }

    pub fn nature(&self, partition: i32, offset: i64) -> Nature {
        match usize::try_from(offset) {
            Ok(offset) => self.0[partition as usize][offset],
            // The result of a window.
            Err(_) if offset % 16 == 0 => Nature::Bad(Flaw::Permanent, 1),
            Err(_) => Nature::Healthy,
        }
    }

    pub fn partitions(&self) -> i32 {
        self.0.len() as i32
    }

    pub fn add_partition(&mut self) -> i32 {
        self.0.push(Vec::new());
        self.partitions()
    }
}

/// The partition and offset with which a record's text begins.
pub fn place(text: &str) -> (i32, i64) {
    let mut words = text.split(' ');
    (words.next().unwrap().parse().unwrap(), words.next().unwrap().parse().unwrap())
}

pub async fn send(world: &World) {
    join_all((0..BURSTS).map(async |_| {
        world.some_time().await;
        burst(world);
    }))
    .await;
}

/// One batch, to one partition.
pub fn burst(world: &World) {
    // A schema that no member knows yet is what makes an outage of the registry matter.
    let schema = format!(r#"{{"type": "string", "doc": "{}"}}"#, world.start.elapsed().as_secs() / 2);
    let schema = world.cluster.registry().register("t-value", Schema::avro(schema));
    let partition = world.number(..world.traffic.lock().partitions() as u64) as i32;
    let records: Vec<_> = (0..world.number(1..20)).map(|_| record(world, partition, &schema)).collect();
    world.count("records", records.len() as u64);
    world.cluster.send(SOURCE, records);
}

fn record(world: &World, partition: i32, schema: &Registered) -> Message {
    let nature = match world.number(..100) {
        0..3 => Nature::Filtered,
        3..6 => Nature::Flaky,
        6 => Nature::Undecodable,
        7 => Nature::UnknownSchema,
        8 => Nature::Invalid,
        9..15 => Nature::Bad(
            world.pick(&[Flaw::Permanent, Flaw::Transient, Flaw::Panic]),
            world.pick(&[1, 1, 2, if world.setup.kind == Kind::Keys { 1 } else { NEVER }]),
        ),
        15..17 => Nature::Early(Instant::now() + Duration::from_secs(world.number(..12))),
        _ => Nature::Healthy,
    };
    let offset = {
        let natures = &mut world.traffic.lock().0[partition as usize];
        natures.push(nature);
        natures.len() as i64 - 1
    };
    if !matches!(nature, Nature::Healthy | Nature::Filtered | Nature::Flaky) {
        world.history.blame(partition, offset);
    }
    let text = format!("{partition} {offset} {}", "x".repeat(world.number(64..600) as usize));
    // Avro's length, for a string of 64 to 8,191 bytes.
    let length = [(text.len() << 1) as u8 | 0x80, (text.len() >> 6) as u8];
    let mut value = schema.frame([&length, text.as_bytes()].concat());
    match nature {
        Nature::Undecodable => value.truncate(20),
        Nature::UnknownSchema => value[2] = 1,
        _ => {}
    }
    Message::new(value).on(partition).with_key([world.number(..KEYS) as u8])
}
