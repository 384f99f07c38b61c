//! Pieces that several pages use. maud escapes whatever they are given.

use std::fmt::Display;

use jiff::Timestamp;
use klamm_client::batch::Headers;
use klamm_dlq::State;
use maud::{Markup, html};

use crate::payload::text_or_hex;
use crate::serve::indexer::Status;
use crate::serve::query::Fields;
use crate::serve::shown::Shown;
use crate::serve::system::now_ms;
use crate::term::{age, count, escape, span, time};

pub const ALERT: &str = "M12 7v6m0 4v.01M12 2a10 10 0 1 0 0 20a10 10 0 0 0 0-20z";
pub const DONE: &str = "M7.5 12.5l3 3l6-7M12 2a10 10 0 1 0 0 20a10 10 0 0 0 0-20z";
pub const SEARCH: &str = "M21 21l-5.5-5.5M10.5 3a7.5 7.5 0 1 0 0 15a7.5 7.5 0 0 0 0-15z";

/// As the filters take it.
pub const MOMENT: &str = "%Y-%m-%d %H:%M:%S";

/// More than a line has room for, and more than anyone reads of a block.
const LINE_BYTES: usize = 2000;
const BLOCK_BYTES: usize = 256 << 10;

/// More headers, and more of each, than anyone reads.
const SHOWN_HEADERS: usize = 200;
const HEADER_BYTES: usize = 500;

pub fn icon(path: &str) -> Markup {
    html! { svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(path) {} } }
}

/// Text from outside, with its control characters made visible.
pub fn line(text: &str) -> String {
    cut(text, LINE_BYTES)
}

pub fn cut(text: &str, bytes: usize) -> String {
    format!("{}{}", escape(&text[..text.floor_char_boundary(bytes)]), if text.len() > bytes { "…" } else { "" })
}

/// As [`line`], but it keeps line breaks.
pub fn block(text: &str) -> Markup {
    let shown = &text[..text.floor_char_boundary(BLOCK_BYTES)];
    html! {
        pre tabindex="0" { @for row in shown.split_terminator('\n') { (escape(&row.replace('\t', "    "))) "\n" } }
        @if shown.len() < text.len() { p.hint { "The rest is too long to show. " code { "klamm dlq export" } " has it." } }
    }
}

pub fn payload(title: &str, shown: &Shown) -> Markup {
    html! {
        section.card {
            header { h2 { (title) } span.hint { (shown.caption) } }
            @if let Some(problem) = &shown.problem { p.notice.warn { (line(problem)) } }
            (block(&shown.text))
        }
    }
}

/// A time in UTC, in a `strftime` format.
pub fn clock(ms: i64, format: &str) -> String {
    let known = Timestamp::from_millisecond(ms).ok().filter(|_| ms >= 0);
    known.map_or("unknown".into(), |time| time.strftime(format).to_string())
}

pub fn moment(ms: i64) -> Markup {
    html! { time datetime=[time(ms)] title=[time(ms)] { (clock(ms, MOMENT)) } }
}

pub fn ago(ms: i64) -> Markup {
    html! { time datetime=[time(ms)] title=[time(ms)] { @if ms < 0 { "unknown" } @else { (age(ms)) " ago" } } }
}

/// How many records the DLQ holds, closed ones too.
pub fn stored(status: &Status) -> u64 {
    status.index.as_ref().map_or(0, |index| index.dlq.offsets())
}

/// The milliseconds until retention may take the oldest pending letter.
pub fn time_left(status: &Status) -> Option<i64> {
    let (oldest, kept) = status.index.as_ref()?.pending().oldest.zip(status.retention)?;
    Some(oldest.saturating_add(kept.as_millis() as i64).saturating_sub(now_ms()).max(0))
}

pub fn expiry(left: Option<i64>) -> Markup {
    /// Less than a long weekend.
    const SOON_MS: i64 = 3 * 86_400_000;
    html! {
        @match left {
            None => span.hint { "–" },
            Some(0) => span.bad { "any moment" },
            Some(left) => span.bad[left < SOON_MS] { (span(left)) },
        }
    }
}

pub fn state_name(state: State) -> String {
    let name = state.as_str().replace('-', " ");
    name[..1].to_uppercase() + &name[1..]
}

pub fn state(state: State) -> Markup {
    html! { span class={ "badge " (state) } { (state_name(state)) } }
}

pub fn tile(label: &str, value: Markup, hint: impl Display) -> Markup {
    html! { div.tile { dt { (label) } dd.figure { (value) } dd.hint { (hint) } } }
}

pub fn number(number: u64) -> Markup {
    html! { (count(number)) }
}

/// A button that asks for a preview, which writes nothing.
pub fn action(link: &str, class: &str, label: impl Display) -> Markup {
    html! { form method="post" action=(link) { button class=(class) { (label) } } }
}

/// A bar with no value while the total is unknown.
pub fn meter(label: &str, (done, total): (u64, u64)) -> Markup {
    html! { progress aria-label=(label) max=(total.max(1)) value=[(total > 0).then_some(done)] {} }
}

pub fn waiting(title: &str, progress: (u64, u64)) -> Markup {
    html! {
        section #waiting .card.blank data-live role="status" {
            h2 { (title) }
            (meter(title, progress))
            p { @if progress.1 > 0 { (count(progress.0)) " of " (count(progress.1)) } @else { "Waiting for Kafka…" } }
        }
    }
}

/// Says so if the index may be out of date.
pub fn lag(status: &Status) -> Markup {
    html! {
        @if let Some(why) = status.lag().filter(|_| status.index.is_some()) {
            p.notice.bad role="alert" { b { "This is how the DLQ stood " (ago(status.read_at)) ". " } (line(why)) }
        }
    }
}

/// The name under which the browser keeps the ticks of all pages with these filters.
pub fn ticks_key(dlq_id: &str, fields: &Fields) -> String {
    let filters = fields.filters();
    let is_default = filters.get("id").is_none();
    (if is_default { filters.without("state", "pending") } else { filters }).link(dlq_id)
}

/// In place of a page whose index is not there yet.
pub fn unread(title: &str, status: &Status) -> Markup {
    let Some(fault) = &status.fault else { return waiting(title, status.progress) };
    html! {
        section #waiting .card.blank data-live role="alert" {
            (icon(ALERT))
            h2 { "This DLQ cannot be read" }
            p { (line(fault)) }
            p { "The console keeps trying. " code { "klamm doctor" } " checks the connection and the ACLs." }
        }
    }
}

pub fn headers(headers: Headers<'_>) -> Markup {
    let text = |bytes| cut(&text_or_hex(bytes, HEADER_BYTES / 2), HEADER_BYTES);
    html! {
        @if headers.is_empty() { p.hint { "The record had none." } } @else {
            dl.facts.headers { @for (name, value) in headers.iter().take(SHOWN_HEADERS) { dt { (text(Some(name))) } dd { (text(value)) } } }
            @if headers.len() > SHOWN_HEADERS { p.hint { "And " (headers.len() - SHOWN_HEADERS) " more." } }
        }
    }
}
