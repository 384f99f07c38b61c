//! `klamm dlq summary`

use std::collections::BTreeMap;

use anyhow::Result;
use console::truncate_str;
use klamm_dlq::{ErrorGroup, State};
use serde_json::json;

use super::context::Context;
use super::listing::Listing;
use crate::args::{Filters, Target};
use crate::file::{id, schema_id};
use crate::select::blocked_in_all;
use crate::term::{Column, Out, Table, advance, age, count, escape, letters, progress, time};

/// About a screenful. `--json` has them all.
const SHOWN_GROUPS: usize = 20;

/// Group the pending letters by reason, error pattern and schema id
#[derive(clap::Args)]
#[command(after_help = "\
A pattern has # for each id and number. Any command takes it, or a part of it, as --error.

Examples:
  klamm dlq summary -t payments -g notifier
  klamm dlq summary --dlq orders-dlt --since 2h
  klamm dlq summary -t payments -g notifier --state all")]
pub struct Summary {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filters: Filters,
}

impl Summary {
    pub async fn run(self, context: &mut Context<'_>) -> Result<()> {
        let dlq = self.target.open(&context.client).await?;
        let filter = context.reading(&self.filters);
        let out = &mut *context.out;
        let mut states: Vec<(State, u64)> = State::ALL.iter().map(|state| (*state, 0)).collect();
        let is_pending = filter.states == [State::Pending];
        let mut listing = Listing::new(filter, |filter| dlq.scan_unordered(filter));
        let mut summary = klamm_dlq::Summary::default();
        let mut blocking = dlq.blocking().await;
        let mut behind = BTreeMap::<usize, u64>::new();
        let bar = progress("Reading", dlq.offsets());
        while let Some(letter) = listing.next().await? {
            let group = summary.add(&letter);
            if let Some(key) = blocking.behind(&letter.facts()).await {
                *behind.entry(group).or_default() += key.block.followers();
            }
            states.iter_mut().filter(|(state, _)| *state == letter.state()).for_each(|(_, count)| *count += 1);
            advance(&bar, listing.scan.position());
        }
        drop(bar);
        let behind: BTreeMap<_, _> =
            behind.into_iter().map(|(group, count)| (summary.groups()[group].example, count)).collect();
        let groups = summary.into_groups();
        if out.json {
            groups.iter().try_for_each(|group| out.json(&as_json(group, behind.get(&group.example).copied())))?;
        } else {
            states.retain(|(state, count)| *count > 0 || (is_pending && *state == State::Pending));
            let states: Vec<_> = states.iter().map(|(state, number)| format!("{} {state}", count(*number))).collect();
            out.line(format_args!(
                "{}: {}",
                dlq.name(),
                if states.is_empty() { letters(0) } else { states.join(", ") }
            ))?;
            for line in blocking.all().filter_map(blocked_in_all) {
                out.line(format_args!("{line} `klamm dlq keys` lists them."))?;
            }
            print(&groups, out)?;
        }
        blocking
            .error
            .iter()
            .try_for_each(|why| out.remark(format_args!("note: blocked keys are not known: {why}")))?;
        listing.remark(out)
    }
}

fn as_json(group: &ErrorGroup, followers: Option<u64>) -> serde_json::Value {
    let mut json = json!({
        "count": group.count,
        "reason": group.reason,
        "pattern": group.pattern,
        "schema_id": schema_id(group.schema_id.as_deref()),
        "first_seen": time(group.first_seen),
        "last_seen": time(group.last_seen),
        "example_id": id(group.example),
        "example_error": group.example_error,
    });
    followers.inspect(|followers| json["followers"] = (*followers).into());
    json
}

fn print(groups: &[ErrorGroup], out: &mut Out) -> Result<()> {
    let (shown, rest) = groups.split_at(groups.len().min(SHOWN_GROUPS));
    let row = |group: &ErrorGroup| {
        vec![
            count(group.count),
            group.reason.clone(),
            group.schema_id.clone().unwrap_or("-".into()),
            group.pattern.clone(),
        ]
    };
    let columns = [Column::Right("COUNT"), Column::Left("REASON"), Column::Left("SCHEMA"), Column::Elastic("ERROR")];
    let lines = Table::new(columns).lay_out(&shown.iter().map(row).collect::<Vec<_>>(), out.width);
    let Some((heading, lines)) = lines.split_first() else { return Ok(()) };
    let indent = heading.find("REASON").unwrap_or(0);
    out.line("")?;
    out.line(heading)?;
    for (line, group) in lines.iter().zip(shown) {
        let (first, last, example) = (age(group.first_seen), age(group.last_seen), id(group.example));
        let error =
            if group.example_error == group.pattern { String::new() } else { format!(" {}", group.example_error) };
        let detail = format!("{:indent$}first {first} ago, last {last} ago, e.g. {example}{error}", "");
        out.line(line)?;
        out.line(truncate_str(&escape(&detail), out.width.unwrap_or(usize::MAX), "…"))?;
    }
    if !rest.is_empty() {
        let total = letters(rest.iter().map(|group| group.count).sum());
        out.line(format_args!("and {total} in {} smaller groups; --json has them all", count(rest.len() as u64)))?;
    }
    Ok(())
}
