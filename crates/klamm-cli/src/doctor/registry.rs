//! Checks the registry with the lookup that a pipeline would make.

use std::time::Duration;

use anyhow::Result;
use klamm_client::batch::{Headers, RecordRef};
use klamm_client::config::Config;
use klamm_schema::{Decoder, Verdict};

use super::report::Report;
use crate::payload::{Parts, Payloads, Side, refusal, settle};

/// A payload that names schema 1. Whether there is one does not matter.
const PROBE: &[u8] = &[0, 0, 0, 0, 1, 0];

const CHECK_PAUSE: Duration = Duration::from_millis(20);

pub async fn check(config: &Config, topic: &str, report: &mut Report<'_>) -> Result<()> {
    const FIX: &str = "check --registry, with its path, and basic.auth.user.info or bearer.auth.token in --config";
    let (registry, mut format) = match Payloads::new(config) {
        Ok(Payloads { registry: Some(registry), format, .. }) => (registry, format),
        Ok(_) => return report.ok("registry", "none is set; only Avro, Protobuf and JSON Schema need one"),
        Err(error) => return report.fault("registry", &error.to_string(), FIX),
    };
    let headers = Headers::default();
    let record = RecordRef { offset: 0, timestamp: 0, append_time: false, key: None, value: Some(PROBE), headers };
    let parts = Parts::on(topic, record);
    let has_answered = || registry.lookups().found + registry.lookups().not_found > 0;
    let lookup = settle(|| parts.with(Side::Value, Some(&registry), |payload| format.decode(payload)));
    // A decoder asks for seconds before it believes "not found". Here one such answer is enough.
    let answered = async {
        while !has_answered() {
            tokio::time::sleep(CHECK_PAUSE).await;
        }
    };
    tokio::select! {
        biased;
        () = answered => {}
        verdict @ Verdict::Unavailable(_) = lookup => if !has_answered() {
            return report.fault("registry", &refusal(verdict), FIX);
        }
    }
    report.ok("registry", "it answers lookups")
}
