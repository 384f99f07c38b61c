//! Letters grouped by what went wrong. No I/O.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::pattern::fold;
use crate::format::LetterId;
use crate::letter::Letter;

/// More kinds than anyone will read. The letters of any further kind share one group.
const MAX_GROUPS: usize = 2000;

/// The most that a group keeps of any one text.
const TEXT_BYTES: usize = 1024;

/// Letters with one reason, error pattern and schema id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ErrorGroup {
    /// Their reason.
    pub reason: String,
    /// Their error, with `#` for each id and number.
    pub pattern: String,
    /// Their schema id.
    pub schema_id: Option<String>,
    /// How many there are.
    pub count: u64,
    /// When the oldest was written, in milliseconds since 1970.
    pub first_seen: i64,
    /// When the newest was.
    pub last_seen: i64,
    /// The oldest.
    pub example: LetterId,
    /// Its error.
    pub example_error: String,
}

/// Collects [`ErrorGroup`]s.
#[derive(Debug, Default)]
pub struct Summary {
    index: HashMap<String, usize>,
    groups: Vec<ErrorGroup>,
    pattern: String,
    name: String,
    /// The place of the last letter's group.
    last: usize,
}

impl Summary {
    /// Counts a letter, and gives the place of its group in [`Summary::groups`].
    pub fn add(&mut self, letter: &Letter) -> usize {
        let (facts, time) = (letter.facts(), letter.record().timestamp);
        fold(facts.message(), &mut self.pattern);
        let kind = (cut(facts.reason), &*self.pattern, facts.schema_id.map(cut));
        let is_alike = |last: &ErrorGroup| (&*last.reason, &*last.pattern, last.schema_id.as_deref()) == kind;
        // Letters of one kind come in runs.
        if !self.groups.get(self.last).is_some_and(is_alike) {
            self.last = self.find(letter, kind.0, kind.2);
        }
        let index = self.last;
        let group = &mut self.groups[index];
        (group.count, group.last_seen) = (group.count + 1, group.last_seen.max(time));
        if (time, letter.id()) <= (group.first_seen, group.example) {
            (group.first_seen, group.example, group.example_error) = (time, letter.id(), cut(facts.message()).into());
        }
        index
    }

    /// The place of the group with this reason and schema id, and `self.pattern`. A new one has no letters yet.
    fn find(&mut self, letter: &Letter, mut reason: &str, mut schema_id: Option<&str>) -> usize {
        let mut pattern = &*self.pattern;
        self.name.clear();
        self.name.extend([reason, "\0", schema_id.unwrap_or_default(), "\0", pattern]);
        if self.groups.len() >= MAX_GROUPS && !self.index.contains_key(&self.name) {
            (reason, pattern, schema_id) = ("any", "(errors of too many other kinds to list)", None);
            self.name.clear();
        }
        self.index.get(&self.name).copied().unwrap_or_else(|| {
            self.index.insert(self.name.clone(), self.groups.len());
            self.groups.push(ErrorGroup {
                reason: reason.to_owned(),
                pattern: pattern.to_owned(),
                schema_id: schema_id.map(str::to_owned),
                count: 0,
                first_seen: i64::MAX,
                last_seen: letter.timestamp(),
                example: letter.id(),
                example_error: String::new(),
            });
            self.groups.len() - 1
        })
    }

    /// The groups so far, in the order in which they were found.
    pub fn groups(&self) -> &[ErrorGroup] {
        &self.groups
    }

    /// Whether there are so many kinds that further ones share a group.
    #[doc(hidden)]
    pub fn is_full(&self) -> bool {
        self.groups.len() > MAX_GROUPS
    }

    /// The groups, the largest first.
    pub fn into_groups(mut self) -> Vec<ErrorGroup> {
        self.groups.sort_by_key(|group| (Reverse(group.count), group.first_seen, group.example));
        self.groups
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES)]
}
