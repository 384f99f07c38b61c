//! The parts of one feed that its task alone uses.

use tokio::sync::Notify;
use uuid::Uuid;

use super::context::Context;
use super::pause::Pause;
use super::quarantine::Quarantine;
use super::turns::Turns;
use super::view::{Restart, View};
use crate::assignment::Role;
use crate::fault::Fault;
use crate::holds::{Closed, Holds};
use crate::policy::Recent;
use crate::settle::{Letters, Settler};
use crate::steps::{Latency, Runner, Wiring};

pub(super) struct Feed<'a> {
    pub context: &'a Context,
    pub view: &'a View,
    pub holds: &'a std::sync::Arc<Holds>,
    /// Shared with the partition's other feeds.
    pub turns: &'a Turns,
    pub settler: Settler<'a>,
    pub recent: Recent<'a>,
    pub pause: Pause,
    pub quarantine: Quarantine,
    /// Whether the handler stores this feed's position, for `offsets_from`.
    pub is_stored_outside: bool,
    /// A record waits for a lookup, so those behind it should start theirs.
    pub look_ahead: Notify,
}

impl<'a> Feed<'a> {
    pub fn new(
        context: &'a Context,
        turns: &'a Turns,
        view: &'a View,
        quarantine: Quarantine,
        retry_id: Option<Uuid>,
    ) -> Self {
        let settler = Settler {
            outbox: &view.outbox,
            counters: &view.counters,
            holds: &view.holds,
            sink: &*context.committer.sink,
            env: &context.env,
            is_keyed: context.spec.calls_per_partition > 1,
            letters: Letters::new(&context.spec, &view.source, retry_id, &view.outbox, &context.env),
            has_output: false.into(),
            refused: Default::default(),
        };
        Self {
            context,
            view,
            holds: &view.holds,
            turns,
            settler,
            recent: Recent::new(&context.outage, view.assigned().role, &context.spec.policy),
            pause: Pause::default(),
            quarantine,
            is_stored_outside: context.spec.offsets_from.is_some() && view.assigned().role == Role::Source,
            look_ahead: Notify::new(),
        }
    }

    /// A copy of the user's code.
    pub fn runner(&self) -> Runner<'a> {
        let Context { spec, registry, .. } = self.context;
        let executor =
            (spec.executor)(&Wiring { registry: registry.clone(), raw_filters: spec.source.raw_filters.clone() });
        let latency = Latency::new(&spec.source.group, &self.view.source.name);
        Runner::new(executor, &self.view.pulse, spec.timeout, spec.redact_errors, latency)
    }

    pub fn describe(&self, fault: &Fault) -> String {
        fault.describe(self.context.spec.redact_errors)
    }

    /// Ends any wait that the downstream asked for.
    pub fn end_wait(&self) {
        self.context.throttle.end_wait();
        self.pause.release();
    }

    /// Gives up on this reading of the log, and has the partition opened again.
    pub fn restart(&self, restart: Restart) -> Closed {
        self.view.outbox.void();
        let _ = self.view.restart.set(restart);
        self.holds.close();
        self.context.restart_wanted.notify_one();
        Closed
    }
}
