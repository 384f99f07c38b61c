//! What a transaction is made of.

use super::staging::Staging;
use crate::group::Commit;

/// One reader's share of a transaction.
#[derive(Clone)]
pub struct Part {
    /// Where its records are.
    pub stagings: Vec<Staging>,
    /// Those with a lower tag are written.
    pub before: i64,
    /// Their metadata must be like no earlier commit's, since that is what shows how a transaction in doubt has ended.
    pub commits: Vec<Commit>,
}
