//! The parts of one feed that its task alone uses.

use std::sync::Arc;

use tokio::sync::Notify;

use super::context::Context;
use super::pause::Pause;
use super::quarantine::Quarantine;
use super::siblings::Siblings;
use super::turns::Turns;
use super::view::{Restart, View};
use crate::assignment::Role;
use crate::commit::Outbox;
use crate::effects::Effects;
use crate::fault::Fault;
use crate::holds::{Closed, Holds};
use crate::policy::Recent;
use crate::settle::{Letters, Settler};
use crate::steps::{Latency, Runner, Wiring};

pub(super) struct Feed<'a> {
    pub context: &'a Context,
    pub view: &'a View,
    pub holds: &'a Arc<Holds>,
    /// Shared with the partition's other feeds.
    pub turns: &'a Turns,
    pub siblings: &'a Siblings,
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
    pub fn new(context: &'a Context, siblings: &'a Siblings, view: &'a View, mut quarantine: Quarantine) -> Self {
        if view.stores.is_some() {
            quarantine.store_with(&siblings.outboxes);
        }
        let layout = context.state.changelogs.of(&view.source.name);
        let sources = layout.as_ref().map_or(&[][..], |layout| &layout.sources);
        let is_source = |outbox: &&Arc<Outbox>| outbox.assigned.partition.topic == view.source.name;
        let settler = Settler {
            outbox: &view.outbox,
            counters: &view.counters,
            holds: &view.holds,
            sink: &*context.committer.sink,
            env: &context.env,
            stores: view.stores.as_deref(),
            source: sources.iter().position(|source| *source == view.source.name).unwrap_or(0),
            source_outbox: siblings.outboxes.iter().find(is_source).unwrap_or(&view.outbox),
            keys: view.keys.as_deref(),
            is_keyed: context.spec.calls_per_partition > 1,
            letters: Letters::new(&context.spec, &view.source, &view.outbox, &context.env),
            has_output: view.stores.is_some().into(),
            refused: Default::default(),
        };
        Self {
            context,
            view,
            holds: &view.holds,
            turns: &siblings.turns,
            siblings,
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
        let Context { spec, registry, tracer, .. } = self.context;
        let changes = self.settler.stores.map(|stores| stores.changes(self.settler.source)).unwrap_or_default();
        let wiring = Wiring {
            registry: registry.clone(),
            raw_filters: spec.source.raw_filters.clone(),
            changes,
            keeps_timestamps: spec.keeps_timestamps,
            tracer: tracer.clone(),
        };
        let executor = (spec.executor)(&wiring);
        let latency = Latency::new(&spec.source.group, &self.view.source.name);
        Runner::new(
            executor,
            &self.view.pulse,
            spec.timeout,
            spec.redact_errors,
            latency,
            Effects::new(wiring.changes),
            tracer,
        )
    }

    #[inline]
    pub fn has_state(&self) -> bool {
        self.settler.stores.is_some()
    }

    /// With state, a record that gave nothing to the ending has still shown that the steps work.
    #[inline]
    pub fn note_dropped(&self) {
        if self.has_state() {
            self.recent.succeeded(0);
        }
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
        let _ = self.view.restart.set(restart);
        self.reopen()
    }

    /// Drops what the partition has not committed, and has it opened again.
    pub fn reopen(&self) -> Closed {
        self.view.outbox.void();
        self.holds.close();
        self.context.restart_wanted.notify_one();
        Closed
    }
}
