//! `klamm dlq show`

use std::fmt::Display;

use anyhow::{Result, bail};
use klamm_client::batch::RecordRef;
use klamm_dlq::{Action, Event, Format, Histories, Letter, State};

use super::context::Context;
use super::export::want_all;
use super::listing::Listing;
use crate::args::{Filters, Target};
use crate::file::{Detail, Line, differences, history, id, letter_id, note, origin};
use crate::payload::{Parts, Payloads, Reading, Side, raw, text_or_hex};
use crate::select::{followers, time_doubts};
use crate::term::{Out, age, time};

const HEADER_HEX_BYTES: usize = 64;
const LABEL_WIDTH: usize = 10;

/// Print one letter in full, with its record's history
#[derive(clap::Args)]
#[command(after_help = "\
With no id it shows the oldest pending letter that passes the filters.

Examples:
  klamm dlq show -t payments -g notifier 0:42
  klamm dlq show -t payments -g notifier --error 'no account'")]
pub struct Show {
    /// The letters, as `list` and `summary` name them
    #[arg(value_name = "PARTITION:OFFSET", value_parser = letter_id)]
    ids: Vec<(i32, i64)>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filters: Filters,
}

impl Show {
    pub async fn run(mut self, context: &mut Context<'_>) -> Result<()> {
        let dlq = self.target.open(&context.client).await?;
        self.filters.add_ids(&self.ids);
        let mut filter = context.reading(&self.filters);
        let Context { payloads, out, .. } = context;
        let mut missing = filter.ids.clone();
        let is_limited = filter.limit.is_some();
        filter.limit = filter.limit.or(missing.is_empty().then_some(1));
        let mut first_pass = Listing::new(filter, |filter| dlq.scan(filter));
        let mut histories = Histories::new(&dlq);
        let mut listing = want_all(&dlq, &mut first_pass, &mut histories).await?;
        let mut blocking = dlq.blocking().await;
        let mut shown = 0;
        while let Some(letter) = listing.next().await? {
            missing.remove(&(letter.id().partition, letter.id().offset));
            let events = histories.of(&letter);
            let block = blocking.behind(&letter.facts()).await.map(|key| &key.block);
            if out.json {
                let mut line =
                    Line::new(&dlq, &letter, Detail { decoded: true, stored_headers: true }, payloads).await?;
                line.trace = letter.facts().trace.map(Into::into);
                line.history = Some(history(&letter, &events, true, payloads).await?);
                line.followers = block.map(|block| block.followers());
                out.json(&line)?;
            } else {
                out.lines(if shown > 0 { "\n" } else { "" })?;
                field(out, "Letter", format_args!("{} of {}", id(letter.id()), dlq.name()))?;
                print_facts(&letter, out)?;
                if let Some(block) = block {
                    field(
                        out,
                        "Blocks",
                        format_args!("its key, for {} now, with {}", age(block.since()), followers(block.followers())),
                    )?;
                }
                let headers = letter.original_headers();
                let record = RecordRef { headers: headers.as_headers(), ..letter.record() };
                print_record(&Parts::new(&letter, record), record, payloads, out).await?;
                field(out, "History", tell(&letter, &events, payloads).await)?;
            }
            shown += 1;
        }
        let passed = first_pass.scan.passed();
        time_doubts(first_pass.undated, passed.maybe_since).iter().try_for_each(|doubt| out.remark(doubt))?;
        match missing.first().filter(|_| !is_limited && passed.duplicates == 0) {
            Some((partition, offset)) => {
                bail!("{} has no letter {partition}:{offset} that passes the filters", dlq.name())
            }
            None if shown == 0 => out.remark("No letter matches."),
            None => Ok(()),
        }
    }
}

/// Every line after the first is indented, so no text from outside can pass for a field.
fn field(out: &mut Out, label: &str, value: impl Display) -> Result<()> {
    let value = value.to_string().replace('\t', "    ");
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(value.lines()).try_for_each(|(label, line)| out.line(format_args!("{label:LABEL_WIDTH$}{line}")))
}

fn print_facts(letter: &Letter, out: &mut Out) -> Result<()> {
    let (facts, failed) = (letter.facts(), letter.record().timestamp);
    let hint = if letter.state() == State::Queued { " (redriven; the pipeline has not settled the copy)" } else { "" };
    field(out, "State", format_args!("{}{hint}", letter.state()))?;
    let attempts = facts.attempts.map(|attempts| format!(", attempts: {attempts}")).unwrap_or_default();
    let (when, edited) = (time(failed).unwrap_or_default(), if facts.edited { ", edited" } else { "" });
    let bound = if facts.is_undated { "at or after its record's time, " } else { "" };
    field(
        out,
        "Failed",
        format_args!("{bound}{when} ({} ago){attempts}, redrives: {}{edited}", age(failed), facts.redrives),
    )?;
    let written = facts.origin.as_ref().and_then(|origin| time(origin.timestamp));
    field(out, "Origin", origin(letter) + &written.map(|time| format!(", written {time}")).unwrap_or_default())?;
    field(out, "Group", facts.group.unwrap_or_default())?;
    match facts.format {
        Format::Klamm => {}
        Format::Bare => {
            let connect = "Kafka Connect says with errors.deadletterqueue.context.headers.enable=true";
            field(out, "Format", format_args!("no header says why it failed\n{connect}"))?;
        }
        format => field(out, "Format", format.as_str())?,
    }
    field(out, "Reason", facts.reason)?;
    field(out, "Error", &facts.error)?;
    field(out, "Type", facts.error_type.unwrap_or_default())?;
    field(out, "Trace", facts.trace.unwrap_or_default())?;
    field(out, "Schema", facts.schema_id.unwrap_or_default())
}

pub(super) async fn print_record(
    parts: &Parts<'_>,
    record: RecordRef<'_>,
    payloads: &mut Payloads,
    out: &mut Out,
) -> Result<()> {
    for (label, side) in [("Headers", None), ("Key", Some(Side::Key)), ("Value", Some(Side::Value))] {
        field(out, label, part(parts, record, side, payloads).await)?;
    }
    Ok(())
}

/// With no side, the headers.
async fn part(parts: &Parts<'_>, record: RecordRef<'_>, side: Option<Side>, payloads: &mut Payloads) -> String {
    let Some(side) = side else {
        let header = |(name, value)| {
            let text =
                format!("{} = {}", text_or_hex(Some(name), HEADER_HEX_BYTES), text_or_hex(value, HEADER_HEX_BYTES));
            crate::term::escape(&text).into_owned()
        };
        return record.headers.iter().map(header).collect::<Vec<_>>().join("\n");
    };
    match payloads.read(parts, side).await {
        Reading::Decoded(id, value) => format!("(schema {id})\n{value:#}"),
        Reading::Unframed => raw(side.of(record)),
        Reading::Invalid(id, why) | Reading::Unknown(id, why) => {
            format!("(not decoded by schema {id}: {why})\n{}", raw(side.of(record)))
        }
    }
}

/// A line for each event, and under a repair what it changed.
async fn tell(letter: &Letter, events: &[Event], payloads: &mut Payloads) -> String {
    let mut lines = Vec::new();
    for event in events {
        lines.push(describe(event));
        for (label, side, record) in event.change.iter().flat_map(differences) {
            let text = part(&Parts::new(letter, record), record, side, payloads).await;
            lines.push(format!("  {label}:{}", if text.is_empty() { " none" } else { "" }));
            lines.extend(text.lines().map(|line| format!("    {line}")));
        }
    }
    lines.join("\n")
}

fn describe(event: &Event) -> String {
    let verb = match event.action {
        None => "failed as",
        Some(Action::Redrive) => "redriven",
        Some(Action::Done) => "recovered",
        Some(Action::Discard) => "discarded",
        Some(Action::Skip) => "skipped",
        Some(action) => action.as_str(),
    };
    let mut line = format!("{}  {verb}", time(event.time).unwrap_or_default());
    line.extend(event.letter.map(|letter| format!(" {}", id(letter))));
    line.extend((event.edited && matches!(event.action, Some(Action::Redrive | Action::Sent))).then_some(", edited,"));
    line.extend(event.operator.as_ref().map(|operator| format!(" by {operator}")));
    line.extend(event.to.as_ref().map(|to| format!(" (to {to})")));
    line.extend(note(event).map(|note| format!(" ({note})")));
    crate::term::escape(&line).into_owned()
}
