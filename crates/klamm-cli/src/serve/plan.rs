//! What a person asks a job to do. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_dlq::{Filter, Redrive, Repair, Signature, State, Verb};

use super::index::{Index, Row};
use super::query::{Fields, Query};
use super::shown::Shown;
use crate::file::letter_id;
use crate::select::OPEN_STATES;

pub type Places = BTreeSet<(i32, i64)>;

#[derive(Clone)]
pub struct Plan {
    pub dlq: String,
    /// The id that the DLQ had on the page. In a new topic of its name, the same places hold other letters.
    pub dlq_id: Option<String>,
    /// The address of the page that it came from.
    pub fields: Fields,
    pub query: Query,
    /// Letters that were chosen one by one. They take the place of every filter but the state.
    pub picked: Option<Arc<Places>>,
    /// The states in which it takes a letter.
    pub states: Vec<State>,
    pub discards: bool,
    pub options: Options,
    pub edit: Option<Arc<Edit>>,
}

/// What changes the letters taken, or where they go, and so needs a new preview.
#[derive(Clone, Default, PartialEq)]
pub struct Options {
    pub limit: Option<u64>,
    pub to: Option<String>,
    pub lifts_cap: bool,
    pub without_ledger: bool,
}

/// The repair of the plan's one letter.
pub struct Edit {
    pub repair: Repair,
    pub before: Shown,
    pub after: Shown,
    /// The editor's address, and what was typed there.
    pub editor: String,
    pub draft: Fields,
    /// The name under which the browser keeps what is typed.
    pub draft_key: String,
}

impl Options {
    pub const NAMES: [&str; 4] = ["limit", "to", "lift", "without-ledger"];

    pub fn new(fields: &Fields) -> Result<Self, String> {
        Ok(Self {
            limit: fields.number("limit")?,
            to: fields.get("to").map(str::to_owned),
            lifts_cap: fields.get("lift").is_some(),
            without_ledger: fields.get("without-ledger").is_some(),
        })
    }
}

impl Plan {
    /// `link` has the verb and the filters. With `selected` in either, `form` has the letters that are ticked.
    pub fn new(dlq: &str, link: Fields, form: Fields) -> Result<Self, String> {
        let ticked = form.all("id").map(letter_id).collect::<Result<Places, _>>();
        let is_ticked = link.get("selected").or(form.get("selected")).is_some();
        let mut fields = link;
        fields.0.extend(form.0.into_iter().filter(|(name, _)| !is_ticked || name != "id"));
        let picked = is_ticked.then_some(ticked).transpose()?;
        if picked.as_ref().is_some_and(Places::is_empty) {
            return Err("No letter is selected. Go back and tick at least one.".into());
        }
        let discards = match fields.get("verb") {
            Some(verb @ ("redrive" | "discard")) => verb == "discard",
            _ => return Err("Say whether to redrive or to discard.".into()),
        };
        let query = Query::new(&fields)?;
        // As on the command line, but a ticked letter is taken in whichever open state its page showed.
        let open = if discards { &[State::Pending][..] } else { &OPEN_STATES };
        let shown: Vec<_> = open.iter().copied().filter(|state| is_ticked && query.has_state(*state)).collect();
        Ok(Self {
            states: if shown.is_empty() { query.flags.writing(open, None).states } else { shown },
            dlq: dlq.into(),
            dlq_id: fields.get("dlq_id").map(str::to_owned),
            query,
            picked: picked.map(Arc::new),
            discards,
            options: Options::new(&fields)?,
            edit: None,
            fields: fields.filters().with("order", fields.get("order").unwrap_or_default()),
        })
    }

    /// Narrows it to the letters that its job did not reach.
    pub fn pick_again(&mut self, rest: Arc<Places>) {
        self.picked = Some(rest);
        self.options.limit = None;
    }

    /// Whether the ledger must say who did it.
    pub fn needs_name(&self) -> bool {
        self.discards || self.edit.is_some()
    }

    /// How many letters were named, one by one or in the address.
    pub fn named(&self) -> u64 {
        self.picked.as_ref().map_or(self.query.filter.ids.len(), |picked| picked.len()) as u64
    }

    /// As [`Query::undated`].
    pub fn undated(&self, index: &Index) -> (u64, u64) {
        if self.picked.is_some() { (0, 0) } else { self.query.undated(index, |state| self.states.contains(&state)) }
    }

    /// The job on the letters that match now.
    pub fn select(&self, index: &Index) -> klamm_dlq::Job {
        let mut filter = Filter::default();
        filter.states.clone_from(&self.states);
        let mut rows: Vec<&Row> = match &self.picked {
            Some(picked) => index.rows.iter().filter(|row| picked.contains(&row.place())).collect(),
            None => self.query.rows(index).collect(),
        };
        rows.retain(|row| filter.states.contains(&row.state));
        filter.ids = self.picked.as_deref().cloned().unwrap_or_else(|| rows.iter().map(|row| row.place()).collect());
        // With no ids the filter would take every letter.
        filter.limit = if filter.ids.is_empty() { Some(0) } else { self.options.limit };

        // Letters with no retry topic can only go back to where they came from, if that is one place.
        let mut sources = rows.iter().map(|row| index.source_of(row)).peekable();
        let origin = sources.peek().map(|source| &source.topic).filter(|topic| !topic.is_empty());
        let origin = origin.filter(|topic| sources.all(|source| !source.has_retry_topic && source.topic == **topic));
        let mut redrive = Redrive::default();
        redrive.to = self.options.to.as_ref().or(origin).cloned();
        redrive.max_redrives = if self.options.lifts_cap { u32::MAX } else { redrive.max_redrives };
        redrive.without_ledger = self.options.without_ledger;
        redrive.repairs.extend(filter.ids.first().copied().zip(self.edit.as_ref().map(|edit| edit.repair.clone())));
        let verb = if self.discards { Verb::Discard } else { Verb::Redrive(redrive) };
        klamm_dlq::Job::new(verb, filter, Signature::default())
    }
}
