//! `klamm dlq list` and `klamm dlq tail`

use std::time::Duration;

use anyhow::Result;
use klamm_dlq::{Dlq, Filter, Letter, State};

use super::context::Context;
use super::listing::Listing;
use crate::args::{Filters, Target};
use crate::file::{Detail, Line, id, origin};
use crate::payload::Side;
use crate::term::{Column, Table, age, letters, spinner, time};

/// About a screenful.
const DEFAULT_LIMIT: u64 = 50;

/// More of a binary payload than a line has room for.
const HEX_BYTES: usize = 64;

/// How often `tail` asks for the end offsets.
const TAIL_PAUSE: Duration = Duration::from_millis(500);

/// Print a line for each letter, oldest first
#[derive(clap::Args)]
#[command(after_help = "\
It prints the first 50 pending letters unless --limit, --state or --json says otherwise.

Examples:
  klamm dlq list -t payments -g notifier --reason rejected --since 2h
  klamm dlq list -t payments -g notifier --key a-17 --state all
  klamm dlq list -t payments -g notifier --field id=p-905
  klamm dlq list --dlq orders-dlt --json | jq -r .error")]
pub struct List {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filters: Filters,
}

/// Print new letters as they arrive
#[derive(clap::Args)]
#[command(after_help = "\
It runs until it is interrupted or has printed --limit letters. With --since it starts in the past.

Examples:
  klamm dlq tail -t payments -g notifier
  klamm dlq tail -t payments -g notifier --since 5m --json")]
pub struct Tail {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filters: Filters,
}

impl List {
    pub async fn run(self, context: &mut Context<'_>) -> Result<()> {
        let (dlq, mut filter) = (self.target.open(&context.client).await?, context.reading(&self.filters));
        let is_cut = filter.limit.is_none() && !context.out.json;
        if is_cut {
            // One more shows whether there are more.
            filter.limit = Some(DEFAULT_LIMIT + 1);
        }
        let mut printer = Printer::new(&filter, false);
        let mut listing = Listing::new(filter, |filter| dlq.scan(filter));
        let mut printed = 0;
        loop {
            let waiting = (printed == 0).then(|| spinner("Reading"));
            let mut page = listing.page().await?;
            drop(waiting);
            if is_cut {
                page.truncate((DEFAULT_LIMIT - printed) as usize);
            }
            if page.is_empty() {
                break;
            }
            printer.print(context, &dlq, &page).await?;
            printed += page.len() as u64;
        }
        if is_cut && listing.scan.is_full() {
            context.out.remark(format_args!("These are the oldest {}; --limit N shows more.", letters(printed)))?;
        } else if printed == 0 && !context.out.json {
            let pending = "No pending letter matches; --state all shows the others too.";
            context.out.remark(if printer.shows_state { "No letter matches." } else { pending })?;
        }
        listing.remark(context.out)
    }
}

impl Tail {
    pub async fn run(self, context: &mut Context<'_>) -> Result<()> {
        let (dlq, filter) = (self.target.open(&context.client).await?, context.reading(&self.filters));
        let mut printer = Printer::new(&filter, true);
        let mut listing =
            Listing::new(filter, |filter| if filter.since.is_some() { dlq.scan(filter) } else { dlq.tail(filter) });
        let mut has_remarked = false;
        context.out.remark(format_args!("Watching {}; Ctrl-C ends it.", dlq.name()))?;
        while !listing.scan.is_full() {
            let page = listing.page().await?;
            printer.print(context, &dlq, &page).await?;
            if page.is_empty() {
                if !has_remarked && listing.undated + listing.scan.passed().maybe_since > 0 {
                    listing.remark(context.out)?;
                    has_remarked = true;
                }
                tokio::time::sleep(TAIL_PAUSE).await;
                listing.scan.extend().await?;
            }
        }
        Ok(())
    }
}

pub(super) struct Printer {
    table: Table,
    shows_state: bool,
    /// Ages would go stale on the screen.
    shows_clock: bool,
}

impl Printer {
    pub fn new(filter: &Filter, shows_clock: bool) -> Self {
        let shows_state = filter.states != [State::Pending];
        let when = if shows_clock { Column::Left("UTC") } else { Column::Right("AGE") };
        let first = [Column::Left("ID"), when].into_iter().chain(shows_state.then_some(Column::Left("STATE")));
        let texts = ["ERROR", "KEY", "VALUE"].map(Column::Elastic);
        let table = Table::new(first.chain([Column::Left("ORIGIN"), Column::Left("REASON")]).chain(texts));
        Self { table, shows_state, shows_clock }
    }

    pub async fn print(&mut self, context: &mut Context<'_>, dlq: &Dlq, page: &[Letter]) -> Result<()> {
        let Context { payloads, out, .. } = context;
        payloads.prefetch(page);
        let mut rows = Vec::new();
        for letter in page {
            if out.json {
                out.json(&Line::new(dlq, letter, Detail { decoded: true, stored_headers: false }, payloads).await?)?;
                continue;
            }
            let (facts, failed) = (letter.facts(), letter.record().timestamp);
            let clock = || time(failed).and_then(|time| Some(time.get(11..19)?.to_owned())).unwrap_or_default();
            let mut row = vec![id(letter.id()), if self.shows_clock { clock() } else { age(failed) }];
            row.extend(self.shows_state.then(|| letter.state().to_string()));
            row.extend([origin(letter), facts.reason.to_owned(), facts.message().to_owned()]);
            row.push(payloads.brief(letter, Side::Key, HEX_BYTES).await);
            row.push(payloads.brief(letter, Side::Value, HEX_BYTES).await);
            rows.push(row);
        }
        self.table.print(out, &rows)?;
        out.flush()
    }
}
