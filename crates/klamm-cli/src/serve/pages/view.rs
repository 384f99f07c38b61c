//! What the parts of a queue's page are made from.

use klamm_dlq::State;

use crate::select::OPEN_STATES;
use crate::serve::index::Index;
use crate::serve::query::{Fields, Query};
use crate::serve::report::Report;

pub struct View<'a> {
    pub dlq: &'a str,
    pub path: &'a str,
    pub fields: &'a Fields,
    pub query: &'a Query,
    pub index: &'a Index,
    pub report: &'a Report,
}

impl View<'_> {
    pub fn shows(&self, state: State) -> bool {
        self.query.has_state(state) && self.report.count(state) > 0
    }

    /// The state of the letters that a button for many takes. Of several states, that is the pending ones alone.
    pub fn bulk_state(&self) -> Option<State> {
        Some(self.query.state().unwrap_or(State::Pending))
            .filter(|state| OPEN_STATES.contains(state) && self.shows(*state))
    }

    /// It holds the filters and the order, and nothing else that the page's address may have.
    pub fn preview_link(&self, fields: &Fields, verb: &str) -> String {
        let order = self.fields.get("order").unwrap_or_default();
        fields.filters().with("order", order).with("verb", verb).link(&format!("{}/preview", self.path))
    }

    pub fn bulk_link(&self, fields: &Fields, verb: &str) -> String {
        match self.query.state() {
            Some(_) => self.preview_link(fields, verb),
            None => self.preview_link(&fields.with("state", State::Pending), verb),
        }
    }
}
