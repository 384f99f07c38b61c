//! A record on its way to a broker.

use crate::batch::Headers;

/// A record to write.
#[derive(Clone, Copy, Default)]
pub struct Outgoing<'a> {
    /// Its time, in milliseconds since 1970.
    pub timestamp: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: Headers<'a>,
    /// Headers that follow those, and are left out only if the record alone is too large with them.
    pub optional_headers: Headers<'a>,
}
