//! `klamm group`: where a consumer group stands.

mod cells;
mod reset;
mod show;

use anyhow::Result;
use klamm_dlq::Client;

use crate::args::Connection;
use crate::term::Out;

pub const EXAMPLES: &str = "\
Examples:
  klamm group show  -g notifier
  klamm group reset -g notifier -t payments --to-time 1h --dry-run";

#[derive(clap::Subcommand)]
pub enum Command {
    Show(show::Show),
    Reset(reset::Reset),
}

pub async fn run(command: Command, connection: &Connection, out: &mut Out) -> Result<()> {
    let client = &Client::connect(&connection.config()?).await?;
    match command {
        Command::Show(command) => command.run(client.cluster(), out).await,
        Command::Reset(command) => command.run(client, out).await,
    }
}
