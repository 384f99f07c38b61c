//! The states and filters above a DLQ's letters.

use std::collections::BTreeSet;

use klamm_dlq::State;
use maud::{Markup, html};

use super::parts::{cut, state_name};
use crate::serve::index::Index;
use crate::serve::query::{FILTERS, Fields, Query};
use crate::term::count;

pub fn tabs(counts: &[u64], query: &Query, path: &str, fields: &Fields) -> Markup {
    let states = State::ALL.iter().copied().map(Some).zip(counts.iter().copied());
    html! {
        nav #states .tabs data-live aria-label="State" {
            @for (state, number) in states.chain([(None, counts.iter().sum())]) {
                a href=(fields.with("state", state.map_or("all", State::as_str)).link(path))
                    aria-current=[(state == query.state).then_some("page")] {
                    (state.map_or("All".into(), state_name)) " " span.sum { (count(number)) }
                }
            }
        }
    }
}

/// `index` is the whole DLQ's, whatever is searched for.
pub fn form(index: Option<&Index>, path: &str, fields: &Fields) -> Markup {
    let kinds = index.map_or(&[][..], |index| &index.kinds);
    let reasons: BTreeSet<_> = kinds.iter().map(|kind| &*kind.reason).chain(fields.get("reason")).collect();
    let input = |name: &str, label: &str, example: &str| {
        html! { label class=(name) { (label) input name=(name) value=[fields.exact(name)] placeholder=(example) autocomplete="off"; } }
    };
    let shown = |name: &str, value: &str| match kinds.iter().find(|kind| name == "error-group" && kind.id == value) {
        Some(kind) => cut(&format!("{} {}", kind.reason, kind.pattern), 70),
        None => cut(value, 70),
    };
    let active: Vec<_> = FILTERS.iter().filter_map(|(name, label)| Some((*name, *label, fields.get(name)?))).collect();
    html! {
        form.filters action=(path) role="search" {
            @for name in ["state", "error-group", "order"] {
                @if let Some(value) = fields.get(name) { input type="hidden" name=(name) value=(value); }
            }
            (input("error", "Error text", "In the error, its type or its causes"))
            label {
                "Reason"
                select name="reason" {
                    option value="" { "Any" }
                    @for reason in reasons {
                        option value=(reason) selected[fields.get("reason") == Some(reason)] { (cut(reason, 40)) }
                    }
                }
            }
            (input("key", "Key", "Exact"))
            (input("schema-id", "Schema id", "Any"))
            (input("since", "Since", "2h, or a date"))
            (input("until", "Until", "7d, or a date"))
            button { "Filter" }
        }
        @if !active.is_empty() {
            div.chips {
                @for (name, label, value) in &active {
                    a.chip href=(fields.with(name, "").link(path)) title="Remove this filter" {
                        span.hint { (label) } " " (shown(name, value)) " " span aria-hidden="true" { "×" }
                    }
                }
                a href=(Fields::default().with("state", fields.get("state").unwrap_or_default()).link(path)) { "Clear filters" }
            }
        }
    }
}
