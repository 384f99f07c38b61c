//! The records of a changelog, version 1: the key, the value in the store's own format, and a header that says the rest.
//!
//! They outlive the release that wrote them, so nothing here may change its meaning.

use std::fmt;

use klamm_client::batch::{HeaderBuf, Headers};
use uuid::Uuid;

const MARKS: &str = "klamm";
const SOURCE: &str = "klamm.source";
const TIMES: &str = "klamm.times";
const VERSION: &str = "1";

/// What a store keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A value for each key.
    #[default]
    Value,
    /// A value for each tumbling or hopping window of a key.
    Window,
    /// A value for each session of a key.
    Session,
    /// The ids that `dedup` has seen, each with the key of its record.
    Seen,
}

impl Kind {
    /// Whether its keys end in a [`window_suffix`].
    pub fn has_windows(self) -> bool {
        matches!(self, Self::Window | Self::Session)
    }

    /// The word that stands for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::Window => "window",
            Self::Session => "session",
            Self::Seen => "seen",
        }
    }
}

/// What a record's value stands for. A null one would be a tombstone, so the last two are written as empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// The store's value.
    #[default]
    Plain,
    /// A value that its encoder writes as null.
    Null,
    /// The key has a timer and no value.
    Unset,
}

/// The header `klamm`, as in `1 window wake=60000`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// What its store keeps.
    pub kind: Kind,
    /// What its value stands for.
    pub form: Form,
    /// Where values expire: the time of the record that last changed it.
    pub time: Option<i64>,
    /// When its timer fires, or its window closes.
    pub wake: Option<i64>,
}

impl Marks {
    /// A record that another tool wrote has none. Words that are not known are passed over.
    #[inline]
    pub fn read(headers: Headers<'_>) -> Result<Self, String> {
        match headers.last(MARKS).flatten() {
            None | Some(b"1") => Ok(Self::default()),
            Some(text) => Self::parse(str::from_utf8(text).unwrap_or_default()),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut words = text.split(' ');
        if words.next() != Some(VERSION) {
            return Err("it has a record of a later release of klamm; upgrade".to_owned());
        }
        let mut marks = Self::default();
        let number = |text: &str| text.parse().map(Some).map_err(|_| format!("its header {MARKS} is damaged"));
        for word in words {
            match word.split_once('=').unwrap_or((word, "")) {
                ("window", _) => marks.kind = Kind::Window,
                ("session", _) => marks.kind = Kind::Session,
                ("seen", _) => marks.kind = Kind::Seen,
                ("null", _) => marks.form = Form::Null,
                ("unset", _) => marks.form = Form::Unset,
                ("time", time) => marks.time = number(time)?,
                ("wake", time) => marks.wake = number(time)?,
                _ => {}
            }
        }
        Ok(marks)
    }

    /// Adds the header. `text` is for its own use.
    pub fn write(&self, headers: &mut HeaderBuf, text: &mut String) {
        text.clear();
        text.push_str(VERSION);
        if self.kind != Kind::Value {
            text.extend([" ", self.kind.as_str()]);
        }
        match self.form {
            Form::Plain => {}
            Form::Null => text.push_str(" null"),
            Form::Unset => text.push_str(" unset"),
        }
        for (name, time) in [(" time=", self.time), (" wake=", self.wake)] {
            if let Some(time) = time {
                text.extend([name, itoa::Buffer::new().format(time)]);
            }
        }
        headers.push(MARKS, Some(text.as_bytes()));
    }
}

/// What follows the record's key in the key of a window: its start and its end, big-endian.
pub fn window_suffix(start: i64, end: i64) -> [u8; 16] {
    ((i128::from(start) << 64) | i128::from(end as u64)).to_be_bytes()
}

/// The record's key, the start and the end.
pub fn split_window_key(key: &[u8]) -> Option<(&[u8], i64, i64)> {
    let (key, suffix) = key.split_last_chunk()?;
    let both = i128::from_be_bytes(*suffix);
    Some((key, (both >> 64) as i64, both as i64))
}

/// Enough of a topic's id to tell it from an earlier topic of its name.
pub fn short_id(id: Uuid) -> u32 {
    id.as_u128() as u32
}

/// The header `klamm.source`, on the last record of each commit: how far the state has come in one source partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceMark {
    /// The source topic.
    pub topic: String,
    /// Its [`short_id`].
    pub id: u32,
    /// The offset after the last record that has settled.
    pub offset: i64,
}

impl SourceMark {
    /// One for each source.
    pub fn read(headers: Headers<'_>) -> Vec<Self> {
        let parse = |text| {
            let mut words = str::from_utf8(text).ok()?.split(' ');
            let topic = words.next()?.to_owned();
            Some(Self { topic, id: u32::from_str_radix(words.next()?, 16).ok()?, offset: words.next()?.parse().ok()? })
        };
        headers.iter().filter(|(name, _)| *name == SOURCE.as_bytes()).filter_map(|(_, text)| parse(text?)).collect()
    }

    /// Adds the header.
    pub fn write(&self, headers: &mut HeaderBuf) {
        headers.push(SOURCE, Some(format!("{} {:08x} {}", self.topic, self.id, self.offset).as_bytes()));
    }
}

/// How far event time has come in a store of windows, as in `60000` or `60000/7200000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Times {
    /// Windows that end by this time have closed.
    pub closed: i64,
    /// A time so far ahead that it waits for a second record to confirm it.
    pub jump: Option<i64>,
}

impl Times {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (closed, jump) = text.split_once('/').unwrap_or((text, ""));
        Some(Self { closed: closed.parse().ok()?, jump: jump.parse().ok() })
    }

    /// The header `klamm.times`, which goes with `klamm.source`.
    pub fn read(headers: Headers<'_>) -> Option<Self> {
        Self::parse(str::from_utf8(headers.last(TIMES)??).ok()?)
    }

    /// Adds that header.
    pub fn write(&self, headers: &mut HeaderBuf) {
        headers.push(TIMES, Some(self.to_string().as_bytes()));
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.closed)?;
        self.jump.map_or(Ok(()), |jump| write!(f, "/{jump}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_never_changes() {
        let all = [
            (Marks::default(), "1"),
            (Marks { kind: Kind::Window, wake: Some(60_000), ..Marks::default() }, "1 window wake=60000"),
            (Marks { kind: Kind::Session, form: Form::Null, ..Marks::default() }, "1 session null"),
            (Marks { kind: Kind::Seen, time: Some(-5), ..Marks::default() }, "1 seen time=-5"),
            (Marks { form: Form::Unset, time: Some(1), wake: Some(2), ..Marks::default() }, "1 unset time=1 wake=2"),
        ];
        for (marks, text) in all {
            let mut headers = HeaderBuf::default();
            marks.write(&mut headers, &mut String::new());
            assert_eq!(headers.as_headers().last("klamm"), Some(Some(text.as_bytes())));
            assert_eq!(Marks::read(headers.as_headers()), Ok(marks));
        }

        let source = SourceMark { topic: "t".into(), id: short_id(Uuid::from_u128(0x7_0000_00ff)), offset: 42 };
        let times = Times { closed: 60_000, jump: Some(9) };
        let mut headers = HeaderBuf::default();
        source.write(&mut headers);
        times.write(&mut headers);
        assert_eq!(headers.as_headers().encoded(), b"\x18klamm.source\x1at 000000ff 42\x16klamm.times\x0e60000/9");
        assert_eq!(
            (SourceMark::read(headers.as_headers()), Times::read(headers.as_headers())),
            (vec![source], Some(times))
        );

        let key = b"k\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\x01\0";
        assert_eq!((&window_suffix(1, 256)[..], split_window_key(key)), (&key[1..], Some((&b"k"[..], 1, 256))));
    }

    #[test]
    fn a_later_version_is_refused_and_a_later_word_is_not() {
        assert!(Marks::parse("2").unwrap_err().contains("upgrade"));
        assert_eq!(Marks::parse("1 later=x"), Ok(Marks::default()));
    }
}
