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
                    aria-current=[(state.map_or(query.filter.states.is_empty(), |state| query.filter.states.contains(&state))).then_some("page")] {
                    (state.map_or("All".into(), state_name)) " " span.sum { (count(number)) }
                }
            }
        }
    }
}

/// `index` is the whole DLQ's, whatever is searched for.
pub fn form(index: Option<&Index>, path: &str, fields: &Fields) -> Markup {
    let kinds = index.map_or(&[][..], |index| &index.kinds);
    let chosen = fields.all("reason").collect::<Vec<_>>().join(",");
    let reasons: BTreeSet<_> =
        kinds.iter().map(|kind| &*kind.reason).chain([&*chosen]).filter(|it| !it.is_empty()).collect();
    let input = |name: &str, example: &str| {
        let label = FILTERS.iter().find(|(known, _)| *known == name).map_or(name, |(_, label)| label);
        let mut values: Vec<_> = fields.all(name).map(str::to_owned).collect();
        // Commas make a list of most filters. The others get a field for each value.
        if !matches!(name, "field" | "header") || values.is_empty() {
            values = vec![values.join(",")];
        }
        html! { @for value in values { label class=(name) { (label) input name=(name) value=(value) placeholder=(example); } } }
    };
    let shown = |name: &str, value: &str| match kinds.iter().find(|kind| name == "error-group" && kind.id == value) {
        Some(kind) => cut(&format!("{} {}", kind.reason, kind.pattern), 70),
        None => cut(value, 70),
    };
    let active: Vec<_> =
        FILTERS.iter().flat_map(|(name, label)| fields.all(name).map(move |value| (*name, *label, value))).collect();
    html! {
        form #filters .filters action=(path) role="search" autocomplete="off" data-live {
            @for name in ["state", "error-group", "order"] {
                @for value in fields.all(name) { input type="hidden" name=(name) value=(value); }
            }
            (input("error", "In the error, its type or its causes"))
            label {
                "Reason"
                select name="reason" {
                    option value="" { "Any" }
                    @for reason in reasons {
                        option value=(reason) selected[chosen == reason] { (cut(reason, 40)) }
                    }
                }
            }
            (input("schema-id", "Any"))
            (input("since", "2h, or a date"))
            (input("until", "7d, or a date"))
            (input("key", "As it is shown"))
            (input("field", "id=p-7"))
            (input("header", "name=value"))
            (input("origin", "payments[3]@42"))
            (input("id", "0:42"))
            button { "Filter" }
        }
        p #unapplied .notice.warn hidden { "Press Filter to apply what you have typed. Until then the buttons below wait." }
        @if !active.is_empty() {
            div.chips {
                @for (name, label, value) in &active {
                    a.chip href=(fields.without(name, value).link(path)) title="Remove this filter" {
                        span.hint { (label) } " " (shown(name, value)) " " span aria-hidden="true" { "×" }
                    }
                }
                a href=(Fields::default().with("state", fields.get("state").unwrap_or_default()).link(path)) { "Clear filters" }
            }
        }
    }
}
