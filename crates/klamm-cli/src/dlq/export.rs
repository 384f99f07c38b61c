//! `klamm dlq export`

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use klamm_dlq::{Dlq, Filter, Histories};

use super::context::Context;
use super::listing::Listing;
use crate::args::{Filters, Target};
use crate::file::{Detail, Line, history};
use crate::term::{advance, json_line, letters, progress};

/// Write letters as JSON Lines, to keep or to repair
#[derive(clap::Args)]
#[command(after_help = "\
Each key, value and header is there exactly: as text, or as base64 in a field that ends in _base64.

Examples:
  klamm dlq export -t payments -g notifier --state all --history > audit.jsonl
  klamm dlq export -t payments -g notifier --reason rejected --decoded > repairs.jsonl
  klamm dlq redrive -t payments -g notifier --from-file repairs.jsonl")]
pub struct Export {
    /// Give payloads as JSON, in key_decoded and value_decoded, where they can be decoded
    #[arg(long)]
    decoded: bool,
    /// Add each record's history: its failures, who acted and why, and what each repair changed
    #[arg(long)]
    history: bool,
    /// Write to this new file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filters: Filters,
}

impl Export {
    pub async fn run(self, context: &mut Context<'_>) -> Result<()> {
        let filter = context.reading(&self.filters);
        let Context { client, payloads, out } = context;
        let dlq = self.target.open(client).await?;
        // An existing file may hold an hour's repairs.
        let create =
            |path: &PathBuf| File::create_new(path).with_context(|| format!("cannot create {}", path.display()));
        let mut file = self.output.as_ref().map(create).transpose()?.map(BufWriter::new);
        let mut listing = Listing::new(filter, |filter| dlq.scan(filter));
        let mut histories = Histories::new(&dlq);
        let mut first_pass = None;
        if self.history {
            let again = want_all(&dlq, &mut listing, &mut histories).await?;
            first_pass = Some(std::mem::replace(&mut listing, again));
        }
        let mut total = 0;
        let bar = (file.is_some() || out.width.is_none()).then(|| progress("Exporting", dlq.offsets()));
        while let page @ [_, ..] = &*listing.page().await? {
            if self.decoded {
                payloads.prefetch(page);
            }
            for letter in page {
                let detail = Detail { decoded: self.decoded, stored_headers: true };
                let mut line = Line::new(&dlq, letter, detail, payloads).await?;
                if self.history {
                    line.history = Some(history(letter, &histories.of(letter), self.decoded, payloads).await?);
                }
                match &mut file {
                    Some(file) => writeln!(file, "{}", json_line(&line)?).context("cannot write the file")?,
                    None => out.json(&line)?,
                }
            }
            total += page.len() as u64;
            bar.iter().for_each(|bar| advance(bar, listing.scan.position()));
        }
        drop(bar);
        file.iter_mut().try_for_each(Write::flush).context("cannot write the file")?;
        out.remark(format_args!("Exported {}.", letters(total)))?;
        first_pass.unwrap_or(listing).remark(out)
    }
}

/// Reads the histories of all letters of `listing` together, and gives the same letters once more.
pub(super) async fn want_all(dlq: &Dlq, listing: &mut Listing, histories: &mut Histories) -> Result<Listing> {
    let mut same = Filter::default();
    while let Some(letter) = listing.next().await? {
        histories.want(&letter);
        same.ids.insert((letter.id().partition, letter.id().offset));
    }
    histories.read().await?;
    // With no ids the filter would take every letter.
    same.limit = same.ids.is_empty().then_some(0);
    Ok(Listing::new(same, |filter| dlq.scan(filter)))
}
