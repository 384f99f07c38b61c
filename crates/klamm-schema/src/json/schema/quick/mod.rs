//! Shows that a document meets its schema, in one pass over the text and with no tree.
//!
//! It knows the commonest keywords and only ever says yes. Whatever it is not sure of is left to the validator.

mod compile;
mod properties;
mod scan;
mod shape;

use serde_json::Value as Document;

use self::scan::Scan;
use self::shape::Shape;

/// No document under this length can pass a limit on items or memory.
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Quick(Vec<Shape>);

impl Quick {
    /// `flat` comes from [`flatten`](super::flatten::flatten).
    pub fn new(flat: &Document) -> Self {
        Self(compile::shapes(flat))
    }

    /// Whether `json` surely meets the schema, provided that it is JSON at all.
    #[inline]
    pub fn passes(&self, json: &[u8]) -> bool {
        json.len() <= MAX_BYTES && Scan { shapes: &self.0, json }.value(0, 0, 0).is_some()
    }
}

#[cfg(test)]
mod tests;
