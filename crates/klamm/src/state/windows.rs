//! The kinds of window, and their results.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use klamm_dlq::stores::Kind;

use super::rules::Rules;

/// Each is a value to change, for each record.
const MAX_WINDOWS_PER_RECORD: i64 = 10_000;
/// A thousand years. No sum of a time and a length can then overflow.
const LONGEST_MS: u128 = 1000 * 365 * 86_400_000;

/// How [`Flow::window`](crate::Flow::window) cuts event time.
///
/// A window closes when the partition's records have passed its end by the [`grace`](Self::grace), or when the
/// partition is [idle](Self::close_when_idle). `M` is the function that merges sessions.
#[derive(Clone)]
#[must_use]
pub struct Windows<M = ()> {
    pub(crate) span: Span,
    pub(crate) merge: M,
    pub(crate) has_early_results: bool,
    grace: i64,
    idle: Option<Duration>,
}

/// In milliseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Span {
    Hopping { size: i64, advance: i64 },
    Session { gap: i64 },
}

/// The result of one window of one key. The record around it has that key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window<V> {
    /// Its first millisecond, since 1970.
    pub start: i64,
    /// The millisecond after its last. For a session, the time of its last record.
    pub end: i64,
    /// What its records came to.
    pub value: V,
    /// False for an [early result](Windows::early_results).
    pub is_final: bool,
}

fn millis(time: Duration) -> i64 {
    time.as_millis().min(LONGEST_MS) as i64
}

impl Windows {
    /// Windows of this size, one after another from 1970 on.
    pub fn tumbling(size: Duration) -> Self {
        Self::hopping(size, size)
    }

    /// Windows of this size that overlap, since one starts at each `advance`.
    pub fn hopping(size: Duration, advance: Duration) -> Self {
        Self::new(Span::Hopping { size: millis(size), advance: millis(advance) }, ())
    }

    /// One window for each run of a key's records that are at most `gap` apart.
    ///
    /// A record that comes out of order can join two sessions. `merge` then adds the later one's value to the earlier's.
    pub fn session<V, F: Fn(&mut V, V)>(gap: Duration, merge: F) -> Windows<Merge<F>> {
        Windows::new(Span::Session { gap: millis(gap) }, Merge(merge))
    }
}

impl<M> Windows<M> {
    fn new(span: Span, merge: M) -> Self {
        Self { span, merge, has_early_results: false, grace: 0, idle: Some(Duration::from_secs(30)) }
    }

    /// Keeps each window open this much longer, for records that come out of order. The default is none.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: millis(grace), ..self }
    }

    /// When a partition has been read to its end and has had no record for this long, by default 30 s, it closes the
    /// windows that have ended by the wall clock.
    ///
    /// With `None` only records close windows, so a replay gives the same results.
    pub fn close_when_idle(self, after: impl Into<Option<Duration>>) -> Self {
        Self { idle: after.into(), ..self }
    }

    /// Also gives a window's value after each record that changes it, with [`is_final`](Window::is_final) false.
    pub fn early_results(self) -> Self {
        Self { has_early_results: true, ..self }
    }

    /// Adds itself to a store's rules, or says why it cannot work.
    pub(crate) fn apply_to(&self, rules: &mut Rules) -> Result<(), &'static str> {
        (rules.kind, rules.length) = match self.span {
            Span::Hopping { size, .. } => (Kind::Window, size),
            Span::Session { gap } => (Kind::Session, gap),
        };
        rules.grace = self.grace;
        rules.close_when_idle = self.idle;
        match self.span {
            _ if rules.expiry.is_some() => Err("a window leaves its store when it closes; remove `expire_after`"),
            Span::Hopping { size, advance } if !(1..=size).contains(&advance) => {
                Err("windows need a size of at least 1 ms, and an advance from 1 ms to their size")
            }
            Span::Hopping { size, advance } if size / advance > MAX_WINDOWS_PER_RECORD => {
                Err("a record would be in over 10,000 windows; raise their advance")
            }
            _ => Ok(()),
        }
    }
}

impl<M> fmt::Debug for Windows<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Windows").field("span", &self.span).field("grace_ms", &self.grace).finish_non_exhaustive()
    }
}

impl Span {
    /// The latest time that a record may have.
    pub const LATEST: i64 = i64::MAX / 2;

    /// The hopping windows that `time` is in, the earliest first. As in Kafka Streams, none starts before 1970.
    pub fn hops(size: i64, advance: i64, time: i64) -> impl Iterator<Item = Range<i64>> {
        let first = (time - size + advance).max(0) / advance * advance;
        (first..=time).step_by(advance as usize).map(move |start| start..start + size)
    }
}

/// The function that merges two sessions: see [`Windows::session`].
#[derive(Clone)]
pub struct Merge<F>(F);

/// What the `M` of [`Windows`] can be.
pub trait Merges<V>: Send + Sync + 'static {
    #[doc(hidden)]
    fn merge(&self, earlier: &mut V, later: V);
}

impl<V> Merges<V> for () {
    fn merge(&self, _: &mut V, _: V) {}
}

impl<V, F: Fn(&mut V, V) + Send + Sync + 'static> Merges<V> for Merge<F> {
    fn merge(&self, earlier: &mut V, later: V) {
        self.0(earlier, later);
    }
}
