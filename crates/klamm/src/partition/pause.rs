//! A feed that met overload: when its next probe is due, and whose turn that is.

use std::time::Duration;

use klamm_client::env::Env;
use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::sync::{MutexGuard, Notify};
use tokio::time::{Instant, timeout_at};

use crate::throttle::Class;

/// The throttle has already slowed the pipeline, so a partition that was merely unlucky loses little time.
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
/// After a failed probe. The throttle then spaces the probes of all partitions further.
const PROBE_BACKOFF: Duration = Duration::from_millis(650);

#[derive(Default)]
pub(super) struct Pause {
    next: Mutex<Option<Next>>,
    turn: tokio::sync::Mutex<()>,
    released: Notify,
}

#[derive(Clone, Copy)]
struct Next {
    due: Instant,
    has_probed: bool,
}

/// The feed's one turn to probe.
pub(super) struct Probe<'a> {
    pause: &'a Pause,
    pub class: Class,
    _turn: Option<MutexGuard<'a, ()>>,
}

impl Pause {
    /// A call was refused. With `goes_on`, the feed was paused already.
    pub fn extend(&self, goes_on: bool, was_probe: bool, asked_until: Option<Instant>, env: &Env) {
        let mut next = self.next.lock();
        let before = next.filter(|_| goes_on);
        let backoff = Instant::now() + env.jitter(if was_probe { PROBE_BACKOFF } else { FIRST_BACKOFF });
        let due = asked_until.into_iter().chain(before.map(|before| before.due)).fold(backoff, Instant::max);
        *next = Some(Next { due, has_probed: was_probe || before.is_some_and(|before| before.has_probed) });
    }

    /// Waits until a probe is due. `None` if another record's has ended the pause.
    ///
    /// A record that has the partition's turn does not queue, since the one before it may be waiting for that turn.
    pub async fn probe(&self, has_turn: bool) -> Option<Probe<'_>> {
        let turn = if has_turn { None } else { Some(self.turn.lock().await) };
        loop {
            let released = self.released();
            let next = (*self.next.lock())?;
            if next.due <= Instant::now() {
                return Some(Probe {
                    pause: self,
                    class: if next.has_probed { Class::Probe } else { Class::Retry },
                    _turn: turn,
                });
            }
            let _ = timeout_at(next.due, released).await;
        }
    }

    /// An operator ends the wait.
    pub fn release(&self) {
        if let Some(next) = &mut *self.next.lock() {
            next.due = Instant::now();
        }
        self.released.notify_waiters();
    }

    pub fn released(&self) -> Notified<'_> {
        self.released.notified()
    }
}

impl Probe<'_> {
    /// It was not refused.
    pub fn end_pause(self) {
        *self.pause.next.lock() = None;
    }
}
