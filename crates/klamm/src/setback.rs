//! What keeps user code from giving a result.

use klamm_schema::{Unavailable, Verdict, Wait};

use crate::Failure;
use crate::fault::Fault;

/// Why an attempt did not settle its record.
pub(crate) enum Setback {
    Fault(Fault),
    /// A decoder or an encoder is waiting for an answer.
    Wait(Wait),
    /// The output topic has yet to be looked up.
    Unresolved(String),
    /// State that it needs is another attempt's for the moment, or is being read again.
    Busy,
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Fault(Fault::Failure(failure))
    }
}

/// The value of a verdict; `None` for a record to skip.
#[inline]
pub(crate) fn accept<T>(verdict: Verdict<T>) -> Result<Option<T>, Setback> {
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
