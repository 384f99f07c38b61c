//! `klamm state`: what a group's stores hold, read from their changelogs.

mod read;
mod reset;
mod store;

use anyhow::Result;
use klamm_dlq::Client;

use crate::args::Connection;
use crate::payload::Payloads;
use crate::term::Out;

pub const EXAMPLES: &str = "\
Examples:
  klamm state list   -t payments -g ledger
  klamm state list   -t payments -g ledger --store totals
  klamm state get    -t payments -g ledger --store totals a-17
  klamm state export -t payments -g ledger --store totals > totals.jsonl
  klamm state reset  -t payments -g ledger --store totals --dry-run";

#[derive(clap::Subcommand)]
pub enum Command {
    List(read::List),
    Get(read::Get),
    Export(read::Export),
    Reset(reset::Reset),
}

pub async fn run(command: Command, connection: &Connection, out: &mut Out) -> Result<()> {
    let config = connection.config()?;
    let payloads = &mut Payloads::new(&config)?;
    let client = &Client::connect(&config).await?;
    match command {
        Command::List(command) => command.run(client, payloads, out).await,
        Command::Get(command) => command.run(client, payloads, out).await,
        Command::Export(command) => command.run(client, payloads, out).await,
        Command::Reset(command) => command.run(client, out).await,
    }
}
