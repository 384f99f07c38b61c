//! `klamm dlq`: one file for each command.

mod change;
mod discard;
mod export;
mod list;
mod redrive;
mod show;
mod skip;
mod summary;
mod topics;

use anyhow::Result;
use klamm_dlq::{Client, Letter, Passed, Scan, Selection, State};

use crate::args::Connection;
use crate::payload::Payloads;
use crate::term::{Out, letters};

pub const EXAMPLES: &str = "\
From an alert to an empty DLQ:
  klamm dlq topics
  klamm dlq summary -t payments -g notifier
  klamm dlq show    -t payments -g notifier 0:42
  klamm dlq redrive -t payments -g notifier --dry-run
  klamm dlq redrive -t payments -g notifier --limit 10 --wait
  klamm dlq redrive -t payments -g notifier --rate 200 --wait
  klamm dlq discard -t payments -g notifier --until 7d --note 'too old to send'";

/// The states in which a letter can still be redriven.
pub const OPEN_STATES: [State; 3] = [State::Pending, State::Discarded, State::Sent];

/// Letters are decoded this many at a time, so that their schemas are looked up together.
const PAGE_LETTERS: usize = 200;
const PAGE_BYTES: usize = 4 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    Topics(topics::Topics),
    Summary(summary::Summary),
    List(list::List),
    Show(show::Show),
    Tail(list::Tail),
    Export(export::Export),
    Redrive(redrive::Redrive),
    Discard(discard::Discard),
    Skip(skip::Skip),
}

/// What every command works with.
pub struct Context<'a> {
    client: Client,
    payloads: Payloads,
    out: &'a mut Out,
}

pub async fn run(command: Command, connection: &Connection, out: &mut Out) -> Result<()> {
    let config = connection.config()?;
    let context = &mut Context { payloads: Payloads::new(&config)?, client: Client::connect(&config).await?, out };
    match command {
        Command::Topics(command) => command.run(context).await,
        Command::Summary(command) => command.run(context).await,
        Command::List(command) => command.run(context).await,
        Command::Show(command) => command.run(context).await,
        Command::Tail(command) => command.run(context).await,
        Command::Export(command) => command.run(context).await,
        Command::Redrive(command) => command.run(context).await,
        Command::Discard(command) => command.run(context).await,
        Command::Skip(command) => command.run(context).await,
    }
}

/// The next letters; none at the end.
async fn page(mut next: impl AsyncFnMut() -> klamm_dlq::Result<Option<Letter>>) -> Result<Vec<Letter>> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while page.len() < PAGE_LETTERS
        && bytes < PAGE_BYTES
        && let Some(letter) = next().await?
    {
        bytes += letter.record().value.map_or(0, <[u8]>::len);
        page.push(letter.detached());
    }
    Ok(page)
}

async fn next_page(scan: &mut Scan) -> Result<Vec<Letter>> {
    page(async || scan.next().await).await
}

pub async fn next_selected(selection: &mut Selection<'_>) -> Result<Vec<Letter>> {
    page(async || selection.next().await).await
}

/// Where a record came from, as in `payments[3]@42`.
pub fn origin(letter: &Letter) -> String {
    letter
        .facts()
        .origin
        .map_or("-".into(), |origin| format!("{}[{}]@{}", origin.topic, origin.partition, origin.offset))
}

fn remark_on(passed: Passed, out: &mut Out) -> Result<()> {
    if passed.others > 0 {
        out.remark(format_args!(
            "Left out: {} of another topic or group; --dlq alone takes all.",
            letters(passed.others)
        ))?;
    }
    if passed.duplicates > 0 {
        out.remark(format_args!("Left out: {} written twice, each counted once.", letters(passed.duplicates)))?;
    }
    if passed.expired > 0 {
        out.remark(format_args!(
            "Expired: retention took up to {} that nobody had acted on.",
            letters(passed.expired)
        ))?;
    }
    Ok(())
}
