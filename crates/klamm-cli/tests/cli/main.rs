//! The `klamm` command, run as a process against the embedded cluster, or against the one at `KAFKA_BOOTSTRAP_SERVERS`.
//! `KLAMM_ENGINE=rskafka` runs them on that engine.

#![cfg(unix)]

mod audit;
#[path = "../common/mod.rs"]
mod common;
mod doctor;
mod files;
mod finding;
mod foreign;
mod group;
mod habits;
mod keys;
mod library;
mod locking;
mod reading;
mod redrive;
mod retention;
mod skip;
mod state;
mod stored;
mod values;
