//! Notices user code that blocks its thread. No time-out can cancel that, and heartbeats would hide it from the broker.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use crate::observe::Monitor;
use crate::{Error, ErrorKind};

/// Time is counted in ticks, so that a process that was suspended is not taken for stuck.
const TICK: Duration = Duration::from_secs(1);
/// Added to the time-out, so that a busy machine is not either.
const GRACE: Duration = Duration::from_secs(10);

/// Resolves when a feed has been inside one visit to user code for too long.
pub(super) async fn stuck(monitor: &Monitor, timeout: Duration) -> Error {
    let mut visits = BTreeMap::new();
    loop {
        sleep(TICK).await;
        let before = std::mem::take(&mut visits);
        for view in monitor.views() {
            let Some(visit) = view.pulse.visit() else { continue };
            let key = (view.partition().clone(), visit);
            let lasted = before.get(&key).map_or(Duration::ZERO, |lasted| *lasted + TICK);
            if lasted >= timeout + GRACE {
                let partition = view.partition();
                let offset = view.outbox.passed();
                let advice = "move blocking work to tokio::task::spawn_blocking";
                let message = format!("user code has blocked its thread for {lasted:?} at {partition} offset {offset}");
                return Error::new(ErrorKind::Stuck, format!("{message}; {advice}"));
            }
            visits.insert(key, lasted);
        }
    }
}
