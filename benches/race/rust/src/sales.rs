//! What the Rust contenders that write a topic share. It needs only serde.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// Records a second in `publish-live`.
const LIVE_RATE: u32 = 10_000;
/// One record in so many is timed, so that the clock is not what is raced.
pub const TIMED: usize = 16;

#[derive(Deserialize, Serialize)]
pub struct Sale {
    pub id: String,
    pub account: String,
    pub currency: String,
    pub cents: i64,
    pub created_at: i64,
}

/// Each round's group and output topic, as the harness asks for it.
pub fn rounds() -> impl Iterator<Item = (String, String)> {
    std::iter::from_fn(|| {
        let mut line = String::new();
        std::io::stdin().read_line(&mut line).ok()?;
        line.trim().split_once(' ').map(|(group, output)| (group.to_owned(), output.to_owned()))
    })
}

pub fn load_sales(directory: &str) -> &'static [Sale] {
    let lines = std::fs::read_to_string(format!("{directory}/sales.jsonl")).expect("the harness has written them");
    Vec::from_iter(lines.lines().map(|line| serde_json::from_str(line).expect("a sale"))).leak()
}

/// Blocks until a live record is due.
pub fn pace(began: Instant, number: usize) {
    std::thread::sleep(
        (began + Duration::from_secs(number as u64) / LIVE_RATE).saturating_duration_since(Instant::now()),
    );
}

/// `delays` are from a send to its acknowledgement.
pub fn report_publishing(first_record_ns: i64, mut delays: Vec<Duration>) {
    delays.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100].as_nanos());
    println!("{{\"first_record_ns\":{first_record_ns},\"p50_ns\":{p50},\"p99_ns\":{p99}}}");
}
