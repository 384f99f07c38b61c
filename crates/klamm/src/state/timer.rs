//! A timer that is due, as a record: so it is retried, dead-lettered and redriven as one.
//!
//! It has the key, and a window's value. Its offset is negative, as that of no record in a topic is, and only then does
//! its header `klamm.timer` mean anything. Dead letters store both, so neither may change.

use klamm_client::batch::{HeaderBuf, Headers, RecordRef};
use klamm_dlq::stores::{Kind, split_window_key};
use uuid::Uuid;

use super::entries::Key;
use super::rules::Rules;
use crate::record::{Meta, Place};

const HEADER: &str = "klamm.timer";

/// Which timer.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timer {
    /// The index of its store.
    pub store: usize,
    /// Its key there.
    pub key: Key,
    pub due: i64,
}

/// The header, as in `totals` or `sums 0 60000`.
pub(crate) struct TimerHeader<'a> {
    pub store: &'a str,
    pub window: Option<(i64, i64)>,
}

impl Timer {
    pub(super) fn record(&self, rules: &Rules, value: Option<&[u8]>, mut headers: HeaderBuf, place: &Place) -> Meta {
        let name = &rules.name;
        let (text, timestamp) = match split_window_key(&self.key).filter(|_| rules.kind.has_windows()) {
            // Its last millisecond, which puts it into the right window of a later step.
            Some((_, start, end)) => (format!("{name} {start} {end}"), end - i64::from(rules.kind == Kind::Window)),
            None => (name.to_string(), self.due),
        };
        headers.push(HEADER, Some(text.as_bytes()));
        let id = Uuid::new_v5(&Uuid::from_u64_pair(0, self.due as u64), &[name.as_bytes(), b" ", &self.key].concat());
        // Small enough for any reader of JSON.
        let offset = -1 - (id.as_u64_pair().1 & ((1 << 52) - 1)) as i64;
        let key = Some(rules.record_key(&self.key));
        let headers = headers.as_headers();
        Meta::owned(RecordRef { offset, timestamp, append_time: false, key, value, headers }, place.clone())
    }
}

impl<'a> TimerHeader<'a> {
    #[inline]
    pub fn of(meta: &'a Meta) -> Option<Self> {
        if meta.slot.offset < 0 { Self::read(meta.raw().headers) } else { None }
    }

    fn read(headers: Headers<'a>) -> Option<Self> {
        let mut words = str::from_utf8(headers.last(HEADER)??).ok()?.split(' ');
        let store = words.next()?;
        let mut time = || words.next()?.parse().ok();
        Some(Self { store, window: time().zip(time()) })
    }
}

#[cfg(test)]
mod tests {
    use klamm_dlq::stores::window_suffix;

    use super::*;

    /// Python's `uuid.uuid5` gives the same offset.
    #[test]
    fn a_closed_windows_record_never_changes() {
        let rules = Rules { name: "sums".into(), kind: Kind::Window, ..Rules::default() };
        let timer = Timer { store: 0, key: [&b"k"[..], &window_suffix(0, 60_000)].concat().into(), due: 60_000 };
        let meta = timer.record(&rules, Some(b"7"), HeaderBuf::default(), &Place::default());
        let RecordRef { offset, timestamp, key, headers, .. } = meta.raw();
        assert_eq!((offset, timestamp, key), (-2_736_163_062_731_928, 59_999, Some(&b"k"[..])));
        assert_eq!(headers.encoded(), b"\x16klamm.timer\x18sums 0 60000");
        assert_eq!(TimerHeader::of(&meta).map(|it| (it.store, it.window)), Some(("sums", Some((0, 60_000)))));
    }
}
