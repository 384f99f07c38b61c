//! The record and the handler that every Rust contender shares. It needs only serde.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;

pub const PARTITIONS: usize = 12;

#[derive(Deserialize)]
pub struct Payment {
    pub id: String,
    pub account: String,
    pub merchant: String,
    pub currency: String,
    pub cents: i64,
    pub method: Method,
    pub created_at: i64,
    pub note: Option<String>,
    pub items: Vec<Item>,
    pub tags: HashMap<String, String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Card,
    Transfer,
    Wallet,
}

#[derive(Deserialize)]
pub struct Item {
    pub sku: String,
    pub quantity: i32,
    pub cents: i64,
}

impl Payment {
    fn checksum(&self) -> i64 {
        let note = self.note.as_ref().map_or(0, String::len);
        let texts = self.id.len() + self.account.len() + self.currency.len() + note + self.tags["channel"].len();
        let items: i64 =
            self.items.iter().map(|item| i64::from(item.quantity) * item.cents + item.sku.len() as i64).sum();
        self.cents + self.created_at % 1000 + self.method as i64 + texts as i64 + items
    }
}

/// One partition's totals. It has one writer at a time and a cache line of its own, so threads cost each other nothing.
#[derive(Default)]
#[repr(align(128))]
struct PartitionTotals {
    handled: AtomicI64,
    checksum: AtomicI64,
    out_of_order: AtomicI64,
    next_offset: AtomicI64,
    latencies: Mutex<Vec<i64>>,
}

pub struct Tally {
    good: i64,
    latency: bool,
    first_record_ns: OnceLock<i64>,
    by_partition: Vec<PartitionTotals>,
}

impl Tally {
    pub fn from_env() -> Self {
        let partitions = env("RACE_PARTITIONS").parse().expect("RACE_PARTITIONS is a number");
        Self {
            good: env("RACE_GOOD").parse().expect("RACE_GOOD is a number"),
            latency: std::env::var("RACE_LATENCY").is_ok_and(|value| value == "1"),
            first_record_ns: OnceLock::new(),
            by_partition: std::iter::repeat_with(PartitionTotals::default).take(partitions).collect(),
        }
    }

    /// `sent_ns` gives the value of the header of that name. Only the latency scenario calls it.
    pub fn handle<'a>(
        &self,
        partition: i32,
        offset: i64,
        payment: &Payment,
        sent_ns: impl FnOnce() -> Option<&'a [u8]>,
    ) {
        self.first_record_ns.get_or_init(now_ns);
        let totals = &self.by_partition[partition as usize];
        if self.latency {
            let sent = sent_ns().and_then(|bytes| bytes.try_into().ok()).expect("an 8-byte sent-ns header");
            totals.latencies.lock().unwrap().push(now_ns() - i64::from_be_bytes(sent));
        }
        let add = |total: &AtomicI64, amount| total.store(total.load(Relaxed) + amount, Relaxed);
        add(&totals.out_of_order, i64::from(offset < totals.next_offset.load(Relaxed)));
        totals.next_offset.store(offset + 1, Relaxed);
        add(&totals.checksum, std::hint::black_box(payment).checksum());
        add(&totals.handled, 1);
    }

    pub fn done(&self) -> bool {
        self.sum(|totals| &totals.handled) >= self.good
    }

    /// Stops the clock and prints the result line. Call it after the final commit.
    pub fn report(&self) {
        let first = *self.first_record_ns.get().expect("a handled record");
        let seconds = (now_ns() - first) as f64 / 1e9;
        let mut latencies = Vec::new();
        for totals in &self.by_partition {
            let all = totals.latencies.lock().unwrap();
            latencies.extend_from_slice(&all[all.len() * 3 / 10..]);
        }
        latencies.sort_unstable();
        let [p50, p99] = [50, 99].map(|percent| latencies.get(latencies.len() * percent / 100).copied().unwrap_or(0));
        let (handled, checksum) = (self.sum(|totals| &totals.handled), self.sum(|totals| &totals.checksum));
        let out_of_order = self.sum(|totals| &totals.out_of_order);
        println!(
            "{{\"handled\":{handled},\"checksum\":{checksum},\"out_of_order\":{out_of_order},\"seconds\":{seconds},\
             \"first_record_ns\":{first},\"p50_ns\":{p50},\"p99_ns\":{p99}}}"
        );
    }

    fn sum(&self, total: impl Fn(&PartitionTotals) -> &AtomicI64) -> i64 {
        self.by_partition.iter().map(|totals| total(totals).load(Relaxed)).sum()
    }
}

pub fn env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

pub fn now_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock past 1970").as_nanos() as i64
}
