//! Writes a producer's status to the `metrics` facade.

use super::series::{Recorded, Series};
use crate::ProducerStatus;

#[derive(Default)]
pub(crate) struct ProducerMetrics(Recorded<Series>);

impl ProducerMetrics {
    pub fn publish(&mut self, client: &str, status: &ProducerStatus) {
        let write = |series: &mut Series| {
            for (outcome, count) in [("written", status.written), ("failed", status.failed)] {
                let metric = ("klamm_producer_records_total", "A producer's records, by what became of them.");
                series.total(metric, Some(("outcome", outcome)), count);
            }
            let metric = ("klamm_producer_buffered_bytes", "Bytes in use of a producer's klamm.buffer.bytes.");
            series.level(metric, None, status.buffered_bytes as f64);
        };
        self.0.write(|| Series::new(&[("client", client)]), write);
    }
}
