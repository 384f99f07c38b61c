//! What the ledger says about each dead letter. No I/O.
//!
//! A letter's state only rises, so entries may be read in any order and any number of times.
//!
//! One record can fail many times. After a crash its second letter is a duplicate, which shares the fate of the first.
//! After a rewind it is news. What tells them apart is time: a letter that is closed covers the failures until then.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use uuid::Uuid;

use crate::format::{Action, LetterId, Origin, Stamp, Unreadable};
use crate::state::State;

/// Stands for a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    column: usize,
    offset: i64,
    /// When its record first failed. Redrives do not change that, and a rewind does.
    failed_ms: i64,
}

/// What the entries say about one failure.
#[derive(Clone, Copy)]
struct Cell {
    state: State,
    /// The DLQ has a letter for the same failure with one redrive more.
    followed: bool,
    last_entry_ms: i64,
}

/// The failures of one record that share a fate.
struct Case {
    first_ms: i64,
    cell: Cell,
    /// A failure after this time is another case. There is no such time while this one is open.
    closed_ms: Option<i64>,
}

/// Letters that differ only in their offset.
#[derive(Default)]
struct Column {
    /// By offset and time of failure.
    cells: BTreeMap<(i64, i64), Cell>,
    /// The time of failure of the letter that was last claimed at each offset.
    claimed: BTreeMap<i64, i64>,
    /// The column of the same records with one redrive more.
    next: Option<usize>,
}

/// A few dozen bytes for each letter.
pub(crate) struct Book {
    /// Entries that name a letter of any other topic are left out.
    dlq: Uuid,
    /// Each name begins with its count of redrives.
    names: HashMap<Vec<u8>, usize>,
    columns: Vec<Column>,
    /// The columns of letters that go by their place, by partition.
    places: BTreeMap<i32, usize>,
    name: Vec<u8>,
    /// The last name that was looked up, and its column.
    last: (Vec<u8>, usize),
}

impl Book {
    pub fn new(dlq: Uuid) -> Self {
        Self {
            dlq,
            names: HashMap::new(),
            columns: Vec::new(),
            places: BTreeMap::new(),
            name: Vec::new(),
            last: (Vec::new(), 0),
        }
    }

    /// The key of the letter that `origin` became for `group` after this many redrives of its failure at `failed_ms`.
    pub fn identity(&mut self, group: Option<&str>, origin: &Origin, redrives: u32, failed_ms: Option<i64>) -> Key {
        let (topic, group) = (origin.topic.as_bytes(), group.unwrap_or_default().as_bytes());
        self.name.clear();
        // No text holds the byte 0xff, so it keeps the two names apart.
        for part in [
            &redrives.to_be_bytes()[..],
            &origin.partition.to_be_bytes(),
            origin.topic_id.as_bytes(),
            topic,
            &[0xff],
            group,
        ] {
            self.name.extend_from_slice(part);
        }
        if self.name != self.last.0 {
            self.last.0.clone_from(&self.name);
            self.last.1 = self.names.get(&self.name).copied().unwrap_or_else(|| self.add_named(redrives));
        }
        let column = self.last.1;
        Key { column, offset: origin.offset, failed_ms: failed_ms.unwrap_or(i64::MIN) }
    }

    /// Adds the column that `self.name` names, and links it to those of the passes before and after.
    fn add_named(&mut self, redrives: u32) -> usize {
        let column = add(&mut self.columns);
        self.names.insert(self.name.clone(), column);
        let mut find = |redrives: Option<u32>| {
            self.name[..4].copy_from_slice(&redrives?.to_be_bytes());
            self.names.get(&self.name).copied()
        };
        self.columns[column].next = find(redrives.checked_add(1));
        if let Some(before) = find(redrives.checked_sub(1)) {
            self.columns[before].next = Some(column);
        }
        column
    }

    /// The key of a letter that names no origin in klamm's format.
    pub fn place(&mut self, letter: LetterId) -> Key {
        let column = *self.places.entry(letter.partition).or_insert_with(|| add(&mut self.columns));
        Key { column, offset: letter.offset, failed_ms: i64::MIN }
    }

    fn cell(&mut self, key: Key) -> &mut Cell {
        let empty = Cell { state: State::Pending, followed: false, last_entry_ms: key.failed_ms };
        self.columns[key.column].cells.entry((key.offset, key.failed_ms)).or_insert(empty)
    }

    /// Takes in a record of the ledger. Gives the letter that it acts on, and what it says of it.
    pub fn enter(&mut self, entry: &Stamp<'_>) -> Result<Option<(Key, State)>, Unreadable> {
        let redrives = entry.redrives();
        // A copy and its `done` marker count the redrive that made them. A clone keeps the letter's own headers.
        let (state, redrives) = match entry.action()? {
            None => (State::Queued, redrives),
            Some(Action::Redrive) => (State::Queued, redrives.saturating_sub(1)),
            Some(Action::Done) => (State::Recovered, redrives.saturating_sub(1)),
            Some(Action::Discard) => (State::Discarded, redrives),
            Some(Action::Sent) => (State::Sent, redrives),
            Some(Action::Skip | Action::Park | Action::Defer) => return Ok(None),
        };
        let written_ms = entry.timestamp.time();
        let key = match (entry.origin(), entry.acts_on()) {
            (_, Some(letter)) if letter.topic_id != self.dlq => return Ok(None),
            // A `done` marker need not name its failure. It then closes the case that was open at its time.
            (Some(origin), _) => {
                self.identity(entry.group.text(), &origin, redrives, entry.first_failure.time().or(written_ms))
            }
            (None, Some(letter)) => self.place(letter),
            (None, None) => return Ok(None),
        };
        let cell = self.cell(key);
        cell.state = cell.state.max(state);
        cell.last_entry_ms = cell.last_entry_ms.max(written_ms.unwrap_or(i64::MAX));
        Ok(Some((key, state)))
    }

    /// Takes in a record of the DLQ, which may be what became of an earlier letter's copy.
    pub fn follow(&mut self, letter: &Stamp<'_>) {
        if let Some(before) = letter.redrives().checked_sub(1)
            && let Some(origin) = letter.origin()
        {
            let key = self.identity(letter.group.text(), &origin, before, letter.first_failure.time());
            self.cell(key).followed = true;
        }
    }

    pub fn state(&self, key: Key) -> State {
        match self.case(key).map(|case| case.cell) {
            Some(Cell { state: State::Queued, followed: true, .. }) => State::FailedAgain,
            Some(cell) => cell.state,
            None => State::Pending,
        }
    }

    /// Whether nothing is left to do for the letter, nor for any that its copies became.
    pub fn is_closed(&self, key: Key) -> bool {
        self.case(key).is_some_and(|case| case.closed_ms.is_some())
    }

    /// True only for the first letter of a case, so that duplicates count as one.
    pub fn claim(&mut self, key: Key) -> bool {
        let Some(failed_ms) = self.columns[key.column].claimed.insert(key.offset, key.failed_ms) else { return true };
        let [before, now] = [Key { failed_ms, ..key }, key].map(|key| self.case(key).map(|case| case.first_ms));
        before != now
    }

    /// Whether any letter of this record and pass has been claimed.
    pub fn is_claimed(&self, key: Key) -> bool {
        self.columns[key.column].claimed.contains_key(&key.offset)
    }

    /// The first case that had not been closed when the letter's record failed. `None` if no entry bears on it.
    fn case(&self, key: Key) -> Option<Case> {
        let covers = |case: &Case, failed_ms| case.closed_ms.is_none_or(|closed| failed_ms <= closed);
        let mut current: Option<Case> = None;
        for (&(_, failed_ms), cell) in self.columns[key.column].cells.range(from(key.offset, i64::MIN)) {
            if let Some(ended) = current.take_if(|case| !covers(case, failed_ms))
                && ended.cell.state != State::Pending
                && covers(&ended, key.failed_ms)
            {
                return Some(ended);
            }
            let case = current.get_or_insert(Case { first_ms: failed_ms, cell: *cell, closed_ms: None });
            case.cell.state = case.cell.state.max(cell.state);
            case.cell.followed |= cell.followed;
            case.cell.last_entry_ms = case.cell.last_entry_ms.max(cell.last_entry_ms);
            case.closed_ms = match case.cell.state {
                State::Queued => {
                    self.closed_later(Key { failed_ms: case.first_ms, ..key }).map(|ms| ms.max(case.cell.last_entry_ms))
                }
                _ => Some(case.cell.last_entry_ms),
            };
        }
        current.filter(|case| case.cell.state != State::Pending && covers(case, key.failed_ms))
    }

    /// When the last of the letters that a copy led to was closed.
    fn closed_later(&self, key: Key) -> Option<i64> {
        let mut column = &self.columns[key.column];
        loop {
            column = &self.columns[column.next?];
            let cells = column.cells.range(from(key.offset, key.failed_ms)).map(|(_, cell)| cell);
            let mut entered = cells.filter(|cell| cell.state != State::Pending).peekable();
            entered.peek()?;
            if let Some(closed) = entered.find(|cell| cell.state != State::Queued) {
                return Some(closed.last_entry_ms);
            }
        }
    }
}

/// The cells of one offset, from a time of failure on.
fn from(offset: i64, failed_ms: i64) -> RangeInclusive<(i64, i64)> {
    (offset, failed_ms)..=(offset, i64::MAX)
}

fn add(columns: &mut Vec<Column>) -> usize {
    columns.push(Column::default());
    columns.len() - 1
}
