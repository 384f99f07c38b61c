//! Runs user code: the decoder, the steps and the ending.
//!
//! The types of a pipeline end here. A feed sees only a [`Runner`], so the runtime is compiled once for all pipelines.

mod ending;
mod executor;
mod latency;
mod output;
mod runner;
mod span;
mod stage;
mod stateful;
mod windows;

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use klamm_schema::{Payload, Registry};

pub use self::ending::Service;
pub(crate) use self::ending::{Ending, Handler, Pack, Tower};
pub(crate) use self::executor::{Executor, Halfway, Reached, Typed};
pub(crate) use self::latency::{LATENCY, Latency};
pub use self::output::Route;
pub(crate) use self::output::{Producing, Routing};
pub(crate) use self::runner::{Pulse, Runner};
pub(crate) use self::stage::{Decode, Stage, Step, Then, Waking};
pub(crate) use self::stateful::{KeyBytes, is_new, look_up, with_state};
pub(crate) use self::windows::{Folding, final_result};
use crate::Record;
use crate::setback::{Setback, accept};
use crate::state::{AnyChanges, Changes};
use crate::trace::Tracer;

/// What the steps made of the records so far, waiting for the ending.
pub(crate) type Items<T> = VecDeque<Record<T>>;

pub(crate) type RawFilter = Arc<dyn Fn(Payload<'_>) -> bool + Send + Sync>;

/// What a feed gives its copy of the user's code.
pub(crate) struct Wiring {
    pub registry: Option<Registry>,
    pub raw_filters: Vec<RawFilter>,
    /// One for each store.
    pub changes: Vec<Arc<dyn AnyChanges>>,
    pub keeps_timestamps: bool,
    pub tracer: Tracer,
}

impl Wiring {
    pub fn changes<V: Send + 'static>(&self, store: usize) -> Arc<Changes<V>> {
        let changes: Arc<dyn Any + Send + Sync> = self.changes[store].clone();
        changes.downcast().expect("a step and its store are added together, with one type")
    }
}
