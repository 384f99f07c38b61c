//! Which letters are meant.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;

use klamm_client::batch::RecordRef;

use super::pattern::fold;
use crate::error::Result;
use crate::letter::{Facts, Letter};
use crate::state::State;

/// A letter must pass every part. A part that is empty passes all, and a list passes any of its items.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Its state.
    pub states: Vec<State>,
    /// Its reason.
    pub reasons: Vec<String>,
    /// Text in its error, in that error's pattern, in its type or in its causes. ASCII letters match in either case.
    pub error: Option<String>,
    /// Its schema id.
    pub schema_ids: Vec<String>,
    /// Its key, exactly.
    pub key: Option<Vec<u8>>,
    /// It was written at or after this time, in milliseconds since 1970.
    pub since: Option<i64>,
    /// It was written before this time.
    pub until: Option<i64>,
    /// Its partition and offset in the DLQ.
    pub ids: BTreeSet<(i32, i64)>,
    /// No more than this many, the oldest first.
    pub limit: Option<u64>,
    /// Whatever else is asked of it.
    #[doc(hidden)]
    pub checker: Option<Checker>,
}

/// A test that needs more than this crate has, such as a schema registry.
pub trait Check: Debug + Send + Sync {
    /// An error means that it cannot tell, and ends the scan.
    fn passes<'a>(&'a self, letter: &'a Letter) -> Checking<'a>;
}

/// The answer of a [`Check`].
pub type Checking<'a> = Pin<Box<dyn Future<Output = Result<bool>> + Send + 'a>>;

/// A shared [`Check`], which is equal only to its clones.
#[derive(Clone, Debug)]
pub struct Checker(pub Arc<dyn Check>);

impl PartialEq for Checker {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Checker {}

impl Filter {
    /// The letters that nobody has acted on.
    pub fn pending() -> Self {
        Self { states: vec![State::Pending], ..Self::default() }
    }

    pub(crate) fn admits(&self, state: State) -> bool {
        self.states.is_empty() || self.states.contains(&state)
    }

    /// Whether a letter with this timestamp is too old for `since`.
    pub(crate) fn is_too_old(&self, timestamp: i64) -> bool {
        self.since.is_some_and(|since| timestamp < since)
    }

    pub(crate) async fn admits_letter(&self, letter: &Letter) -> Result<bool> {
        match &self.checker {
            Some(Checker(check)) => check.passes(letter).await,
            None => Ok(true),
        }
    }

    /// The parts that need no headers, but for `since`.
    pub(crate) fn admits_record(&self, partition: i32, record: RecordRef<'_>) -> bool {
        (self.ids.is_empty() || self.ids.contains(&(partition, record.offset)))
            && self.until.is_none_or(|until| record.timestamp < until)
            && self.key.as_deref().is_none_or(|key| record.key == Some(key))
    }

    pub(crate) fn admits_facts(&self, facts: &Facts<'_>, scratch: &mut String) -> bool {
        let among = |list: &[String], word: Option<&str>| {
            list.is_empty() || word.is_some_and(|word| list.iter().any(|item| item.eq_ignore_ascii_case(word)))
        };
        among(&self.reasons, Some(facts.reason))
            && among(&self.schema_ids, facts.schema_id)
            && self.error.as_deref().is_none_or(|wanted| mentions(facts, &wanted.to_ascii_lowercase(), scratch))
    }
}

fn mentions(facts: &Facts<'_>, wanted: &str, scratch: &mut String) -> bool {
    // The pattern counts too, so that a line of the summary can be pasted as a filter.
    fold(facts.message(), scratch);
    // A stack's frames name half the program, so they would match almost anything.
    let causes = facts.trace.unwrap_or_default().lines().filter(|line| !line.starts_with('\t'));
    for text in [&*facts.error, facts.error_type.unwrap_or_default()].into_iter().chain(causes) {
        scratch.extend(["\0", text]);
    }
    scratch.make_ascii_lowercase();
    // A table ends with this mark what it has cut.
    let wanted = wanted.strip_suffix('…').filter(|start| !start.is_empty()).unwrap_or(wanted);
    let is_odd = |c: char| c != '\0' && c.is_control();
    if scratch.contains(wanted) || !(scratch.contains("  ") || scratch.contains(is_odd)) {
        return scratch.contains(wanted);
    }
    // What is copied from a screen has its control characters escaped, or its white space folded.
    let escape = |c: char| if is_odd(c) { c.escape_default().to_string() } else { c.to_string() };
    let folded = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_blank = wanted.trim().is_empty();
    scratch.chars().map(escape).collect::<String>().contains(wanted)
        || !is_blank && folded(scratch).contains(&folded(wanted))
}
