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
mod wait;

use anyhow::Result;
use klamm_dlq::{Client, Filter, Letter, Passed, Scan, State};

use crate::args::{Connection, Filters};
use crate::payload::Payloads;
use crate::select::{expired, next_page, time_doubts, uncertain};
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

impl Context<'_> {
    fn reading(&self, filters: &Filters) -> Filter {
        filters.remark_on_reasons();
        filters.reading(self.payloads.registry.as_ref())
    }

    fn writing(&self, filters: &Filters, open: &[State]) -> Filter {
        filters.remark_on_reasons();
        filters.writing(open, self.payloads.registry.as_ref())
    }
}

/// A scan for a command that prints, and what it has to say at its end.
struct Listing {
    scan: Scan,
    has_until: bool,
    /// The letters given that `--until` cannot be sure of.
    undated: u64,
}

impl Listing {
    fn new(filter: Filter, start: impl FnOnce(Filter) -> Scan) -> Self {
        Self { has_until: filter.until.is_some(), scan: start(filter), undated: 0 }
    }

    async fn next(&mut self) -> klamm_dlq::Result<Option<Letter>> {
        let letter = self.scan.next().await?;
        self.undated += u64::from(self.has_until && letter.as_ref().is_some_and(|letter| letter.facts().is_undated));
        Ok(letter)
    }

    async fn page(&mut self) -> Result<Vec<Letter>> {
        next_page(async || self.next().await).await
    }

    fn remark(&self, out: &mut Out) -> Result<()> {
        if self.scan.uncertain() > 0 {
            out.remark(uncertain(self.scan.uncertain()))?;
        }
        remark_on(self.scan.passed(), self.undated, out)
    }
}

/// Where a record came from, as in `payments[3]@42`.
pub fn origin(letter: &Letter) -> String {
    let Some(origin) = letter.facts().origin else { return "-".into() };
    let partition = if origin.partition < 0 { "?".into() } else { origin.partition.to_string() };
    format!("{}[{partition}]@{}", origin.topic, origin.offset)
}

/// `undated` counts the letters that `--until` took by the time of their source record.
fn remark_on(passed: Passed, undated: u64, out: &mut Out) -> Result<()> {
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
        out.remark(expired(passed.expired))?;
    }
    time_doubts(undated, passed.maybe_since).iter().try_for_each(|doubt| out.remark(doubt))
}
