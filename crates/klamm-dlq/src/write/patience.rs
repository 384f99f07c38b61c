//! The producer never gives up on a record. An operator would rather be told.

use std::time::Duration;

use klamm_client::error::Error as KafkaError;
use klamm_client::produce::Writer;
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};

/// How long a write may go on failing for a reason that passes.
const WRITE_PATIENCE: Duration = Duration::from_secs(120);
pub(super) const FAULT_CHECK: Duration = Duration::from_millis(250);

pub(super) struct Patience(Instant);

impl Patience {
    pub fn new() -> Self {
        Self(Instant::now() + WRITE_PATIENCE)
    }

    /// Fails with a fault that will not pass, or has not in time.
    pub fn bear(&self, fault: Option<KafkaError>) -> Result<()> {
        fault.filter(|fault| !fault.is_retriable() || self.is_over()).map_or(Ok(()), |fault| Err(Error::Kafka(fault)))
    }

    pub fn is_over(&self) -> bool {
        Instant::now() > self.0
    }

    /// Waits for `future`, and looks at `fault` meanwhile.
    pub async fn wait<T>(&self, future: impl Future<Output = T>, fault: impl Fn() -> Option<KafkaError>) -> Result<T> {
        let mut future = std::pin::pin!(future);
        loop {
            tokio::select! {
                biased;
                output = &mut future => return Ok(output),
                () = sleep(FAULT_CHECK) => self.bear(fault())?,
            }
        }
    }
}

pub(crate) async fn flush(writer: &Writer) -> Result<()> {
    Patience::new().wait(writer.flush(), || writer.fault()).await
}
