//! Runs user code: the decoder, the steps and the ending.
//!
//! The types of a pipeline end here. A feed sees only a [`Runner`], so the runtime is compiled once for all pipelines.

mod ending;
mod executor;
mod headers;
mod latency;
mod output;
mod runner;
mod span;
mod stage;

use std::collections::VecDeque;
use std::sync::Arc;

use klamm_schema::{Payload, Registry, Unavailable, Verdict, Wait};

pub use self::ending::Service;
pub(crate) use self::ending::{Ending, Handler, Pack, Tower};
pub(crate) use self::executor::{Executor, Halfway, Reached, Typed};
pub(crate) use self::latency::{LATENCY, Latency};
pub use self::output::Route;
pub(crate) use self::output::{Producing, Routing};
pub(crate) use self::runner::{Pulse, Runner};
pub(crate) use self::stage::{Decode, Stage, Step, Then};
use crate::fault::Fault;
use crate::{Failure, Record};

/// What the steps made of the records so far, waiting for the ending.
pub(crate) type Items<T> = VecDeque<Record<T>>;

pub(crate) type RawFilter = Arc<dyn Fn(Payload<'_>) -> bool + Send + Sync>;

/// What a feed gives its copy of the user's code.
pub(crate) struct Wiring {
    pub registry: Option<Registry>,
    pub raw_filters: Vec<RawFilter>,
}

/// Why an attempt did not settle its record.
pub(crate) enum Setback {
    Fault(Fault),
    /// A decoder or an encoder is waiting for an answer.
    Wait(Wait),
    /// The output topic has yet to be looked up.
    Unresolved(String),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Fault(Fault::Failure(failure))
    }
}

/// The value of a verdict; `None` for a record to skip.
#[inline]
fn accept<T>(verdict: Verdict<T>) -> Result<Option<T>, Setback> {
    match verdict {
        Verdict::Decoded(value) => Ok(Some(value)),
        Verdict::Skip => Ok(None),
        Verdict::Invalid(invalid) => Err(Setback::Fault(Fault::Invalid(invalid))),
        Verdict::Wait(wait) => Err(Setback::Wait(wait)),
        Verdict::Unavailable(cause) => Err(Setback::Fault(Fault::Unavailable(cause))),
        _ => Err(Setback::Fault(Fault::Unavailable(Unavailable::new(
            "the decoder gave a verdict that klamm does not know",
        )))),
    }
}
