//! What is kept in memory of a DLQ: 40 bytes a letter, and no payloads. No I/O.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use klamm_dlq::{Dlq, ErrorGroup, Facts, Format, State};

pub const HOUR_MS: i64 = 3_600_000;

/// How far back the overview's charts go.
pub const RECENT_HOURS: i64 = 24;

#[derive(Clone)]
pub struct Index {
    /// Up to the end of the last pass that found anything.
    pub dlq: Dlq,
    /// In the order of `klamm dlq list`.
    pub rows: Vec<Row>,
    pub kinds: Vec<Kind>,
    pub sources: Vec<Source>,
    pub glance: Glance,
    /// The closed letters that have made room for others.
    pub dropped: u64,
    /// As [`klamm_dlq::Passed::expired`].
    pub expired: u64,
    /// As [`klamm_dlq::Scan::uncertain`].
    pub uncertain: u64,
    /// Whether it has only the letters that a search found.
    pub is_search: bool,
    /// Whether a key can be named by other text than its own bytes.
    pub has_odd_keys: bool,
    /// Whether the last kind stands for letters of many reasons and schemas.
    pub has_mixed_kind: bool,
    /// When anything in it last changed, in milliseconds since 1970.
    pub changed_at: i64,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub time: i64,
    pub offset: i64,
    /// The [`fingerprint`] of the record's key.
    pub key: u64,
    /// The [`fingerprint`] of its group and origin, which all letters of one record share.
    pub record: u64,
    pub partition: i32,
    pub kind: u16,
    pub source: u8,
    pub state: State,
}

const _: () = assert!(size_of::<Row>() == 40);

impl Row {
    pub fn place(&self) -> (i32, i64) {
        (self.partition, self.offset)
    }
}

/// An error group.
#[derive(Clone)]
pub struct Kind {
    /// Names it in a link, which so outlives the index.
    pub id: String,
    pub reason: String,
    pub pattern: String,
    pub schema_id: Option<String>,
}

/// Whose letters some are. A name that their headers do not give is empty.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Source {
    pub group: String,
    pub topic: String,
    pub format: Format,
    pub has_retry_topic: bool,
    pub is_undated: bool,
}

/// What the overview and the metrics need, so that they read no rows.
#[derive(Clone, Default)]
pub struct Glance {
    /// For each source.
    pub pending: Vec<Backlog>,
    /// The kind with the most pending letters.
    pub top_kind: Option<usize>,
    /// The letters that arrived in each recent hour since 1970.
    pub hours: BTreeMap<i64, u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub count: u64,
    pub oldest: Option<i64>,
}

pub fn fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Index {
    pub fn new(dlq: Dlq, is_search: bool) -> Self {
        Self {
            dlq,
            rows: Vec::new(),
            kinds: Vec::new(),
            sources: Vec::new(),
            glance: Glance::default(),
            dropped: 0,
            expired: 0,
            uncertain: 0,
            is_search,
            has_odd_keys: false,
            has_mixed_kind: false,
            changed_at: 0,
        }
    }

    pub fn source_of(&self, row: &Row) -> &Source {
        &self.sources[usize::from(row.source)]
    }

    /// The place of a letter's source. Headers can name any number of them, so the last place stands for all the rest.
    pub fn source(&mut self, facts: &Facts<'_>) -> u8 {
        /// Longer than any name that Kafka or the format takes.
        const NAME_BYTES: usize = 512;
        let names = [facts.group.unwrap_or_default(), facts.origin.as_ref().map_or("", |origin| &origin.topic)];
        let [group, topic] = names.map(|name| &name[..name.floor_char_boundary(NAME_BYTES)]);
        let Facts { format, is_undated, .. } = *facts;
        let has_retry_topic = facts.retry_topic.is_some();
        let is_it = |known: &Source| {
            (&*known.group, &*known.topic, known.format, known.has_retry_topic, known.is_undated)
                == (group, topic, format, has_retry_topic, is_undated)
        };
        if let Some(place) = self.sources.iter().position(is_it) {
            return place as u8;
        }
        match u8::try_from(self.sources.len()) {
            Ok(u8::MAX) => self.sources.push(Source { is_undated, ..Source::default() }),
            Ok(_) => self.sources.push(Source {
                group: group.into(),
                topic: topic.into(),
                format,
                has_retry_topic,
                is_undated,
            }),
            Err(_) => {}
        }
        (self.sources.len() - 1) as u8
    }

    pub fn row(&self, partition: i32, offset: i64) -> Option<&Row> {
        self.rows.iter().find(|row| row.place() == (partition, offset))
    }

    pub fn pending(&self) -> Backlog {
        self.glance.pending.iter().fold(Backlog::default(), |all, more| all.and(*more))
    }

    pub fn sum_up(&mut self, now: i64) {
        let mut glance = Glance { pending: vec![Backlog::default(); self.sources.len()], ..Glance::default() };
        let mut kinds = vec![0_u64; self.kinds.len()];
        for row in &self.rows {
            if row.state == State::Pending {
                let backlog = &mut glance.pending[usize::from(row.source)];
                *backlog = backlog.and(Backlog { count: 1, oldest: Some(row.time).filter(|time| *time >= 0) });
                kinds[usize::from(row.kind)] += 1;
            }
            if row.time > now - RECENT_HOURS * HOUR_MS {
                *glance.hours.entry(row.time.min(now) / HOUR_MS).or_default() += 1;
            }
        }
        glance.top_kind = (0..kinds.len()).filter(|kind| kinds[*kind] > 0).max_by_key(|kind| kinds[*kind]);
        self.glance = glance;
        self.changed_at = now;
    }
}

impl From<&ErrorGroup> for Kind {
    fn from(ErrorGroup { reason, pattern, schema_id, .. }: &ErrorGroup) -> Self {
        let id = format!("{:016x}", fingerprint((reason, pattern, schema_id)));
        Self { id, reason: reason.clone(), pattern: pattern.clone(), schema_id: schema_id.clone() }
    }
}

impl Backlog {
    pub fn and(self, other: Self) -> Self {
        Self { count: self.count + other.count, oldest: self.oldest.into_iter().chain(other.oldest).min() }
    }
}
