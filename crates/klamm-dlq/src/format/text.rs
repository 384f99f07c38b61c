//! Header values as text: bounded, and written without allocating.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use jiff::Timestamp;
use klamm_client::batch::HeaderBuf;

use super::mask::{drop_open_user, mask_urls};

const CUT: &str = "…";

/// Appends `value`, cut between characters and marked if it is longer than `limit` bytes.
pub(super) fn append(into: &mut String, value: &dyn Display, limit: usize) {
    let mut bounded = Bounded { end: into.len() + limit, into, full: false };
    // The error only ends the formatting of what would be dropped.
    let _ = write!(bounded, "{value}");
    if bounded.full {
        let end = bounded.end - CUT.len();
        into.truncate(into.floor_char_boundary(end));
        into.push_str(CUT);
    }
}

/// As [`append`], for the text of an error, whose URLs may hold secrets.
pub(super) fn append_masked(into: &mut String, value: &dyn Display, limit: usize) {
    let start = into.len();
    append(into, value, limit);
    let is_cut = into[start..].ends_with(CUT);
    if is_cut {
        into.truncate(into.len() - CUT.len());
        drop_open_user(into, start);
        into.push_str(CUT);
    }
    if let Cow::Owned(masked) = mask_urls(&into[start..]) {
        into.truncate(start);
        append(into, &masked, limit);
    }
}

struct Bounded<'a> {
    into: &'a mut String,
    end: usize,
    full: bool,
}

impl Write for Bounded<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = if self.full { 0 } else { self.end - self.into.len() };
        self.full |= text.len() > room;
        self.into.push_str(&text[..text.floor_char_boundary(room)]);
        if self.full { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Headers with text values.
#[derive(Clone, Debug, Default)]
pub(super) struct Sheet {
    pub headers: HeaderBuf,
    scratch: String,
}

impl Sheet {
    /// Inlined, a name of known length is written with no call.
    #[inline(always)]
    pub fn word(&mut self, name: &str, value: &str) {
        self.headers.push(name, Some(value.as_bytes()));
    }

    #[inline(always)]
    pub fn number(&mut self, name: &str, value: impl itoa::Integer) {
        self.word(name, itoa::Buffer::new().format(value));
    }

    #[inline]
    pub fn text(&mut self, name: &str, value: &str, limit: usize) {
        if value.len() <= limit { self.word(name, value) } else { self.display(name, &value, limit) }
    }

    pub fn display(&mut self, name: &str, value: &dyn Display, limit: usize) {
        self.compose(name, |text| append(text, value, limit));
    }

    pub fn compose(&mut self, name: &str, write: impl FnOnce(&mut String)) {
        self.scratch.clear();
        write(&mut self.scratch);
        self.headers.push(name, Some(self.scratch.as_bytes()));
    }
}

/// Formats times as RFC 3339, once for each millisecond.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    ms: Option<i64>,
    text: String,
}

impl Clock {
    #[inline]
    pub fn format(&mut self, ms: i64) -> &str {
        if self.ms.replace(ms) != Some(ms) {
            self.text.clear();
            let _ = write!(self.text, "{:.3}", Timestamp::from_millisecond(ms).unwrap_or_default());
        }
        &self.text
    }
}
