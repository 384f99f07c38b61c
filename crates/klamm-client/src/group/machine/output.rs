//! What the state machine tells the runtime.

use crate::error::Error;
use crate::group::tenure::Tenure;

#[derive(Debug)]
pub(in crate::group) enum Output {
    Admitted,
    Assigned(Vec<Tenure>),
    /// To be answered by `Machine::released`, unless they are lost first.
    Revoked(Vec<Tenure>),
    Lost(Vec<Tenure>),
    Failed(Error),
}
