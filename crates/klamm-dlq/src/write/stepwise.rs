//! Writes a run's records where there are no transactions: an entry only after the record that it tells of, and anything
//! only while the lock has just been proved.

use std::time::Duration;

use klamm_client::batch::HeaderBuf;
use klamm_client::produce::{Destination, Outgoing, Producer, Writer};
use tokio::time::Instant;

use super::fence::Intent;
use super::lock::Lock;
use super::patience::flush;
use crate::error::Result;

/// How old the proof of the lock may be at a write. A process that was frozen has not yet heard that it lost it.
const PROOF_LASTS: Duration = Duration::from_millis(500);

pub(super) struct Stepwise {
    pub writer: Writer,
    intent: Intent,
    proved: Option<Instant>,
    /// The `sent` markers that wait for their copies to be acknowledged.
    markers: Vec<Marker>,
}

/// It has a key and a value only where it keeps a repair.
struct Marker {
    ledger: Destination,
    partition: i32,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: HeaderBuf,
}

impl Stepwise {
    pub async fn new(producer: &Producer) -> Result<Self> {
        let intent = Intent { producer: producer.pin_identity().await?, ledgers: Vec::new() };
        Ok(Self { writer: producer.writer(), intent, proved: None, markers: Vec::new() })
    }

    /// The next run must fence this ledger too, if this one is killed.
    pub fn will_write(&mut self, ledger: &str) {
        self.intent.ledgers.push(ledger.to_owned());
        self.proved = None;
    }

    /// Writes `marker` once all that was sent before it is acknowledged.
    pub fn send_later(&mut self, ledger: Destination, partition: i32, marker: Outgoing<'_>) {
        let [key, value] = [marker.key, marker.value].map(|bytes| bytes.map(Into::into));
        let mut headers = HeaderBuf::default();
        headers.extend(marker.headers);
        self.markers.push(Marker { ledger, partition, timestamp: marker.timestamp, key, value, headers });
    }

    /// Waits for what was written to be acknowledged. Cancel-safe.
    pub async fn settle(&mut self, lock: &mut Lock) -> Result<()> {
        self.flush(lock).await?;
        if self.markers.is_empty() {
            return Ok(());
        }
        self.prove(lock).await?;
        for Marker { ledger, partition, timestamp, key, value, headers } in self.markers.drain(..) {
            let marker = Outgoing {
                timestamp,
                key: key.as_deref(),
                value: value.as_deref(),
                headers: headers.as_headers(),
                ..Outgoing::default()
            };
            self.writer.send(&ledger, partition, marker, 0);
        }
        self.flush(lock).await
    }

    pub async fn prove(&mut self, lock: &Lock) -> Result<()> {
        let now = Instant::now();
        if self.proved.is_none_or(|proved| now - proved > PROOF_LASTS) {
            lock.write(self.intent.metadata()).await?;
            self.proved = Some(now);
        }
        lock.check()
    }

    async fn flush(&self, lock: &mut Lock) -> Result<()> {
        tokio::select! {
            biased;
            flushed = flush(&self.writer) => flushed.or_else(|error| lock.check().and(Err(error))),
            lost = lock.lost() => Err(lost),
        }
    }
}
