//! `klamm dlq`: one file for each command.

mod change;
mod context;
mod discard;
mod export;
mod followers;
mod keys;
mod list;
mod listing;
mod redrive;
mod show;
mod skip;
mod summary;
mod topics;
mod wait;

use anyhow::Result;
use klamm_dlq::Client;

use self::context::Context;
use crate::args::Connection;
use crate::payload::Payloads;
use crate::term::Out;

pub const EXAMPLES: &str = "\
From an alert to an empty DLQ:
  klamm dlq topics
  klamm dlq summary -t payments -g notifier
  klamm dlq show    -t payments -g notifier 0:42
  klamm dlq redrive -t payments -g notifier --dry-run
  klamm dlq redrive -t payments -g notifier --limit 10 --wait
  klamm dlq redrive -t payments -g notifier --rate 200 --wait
  klamm dlq discard -t payments -g notifier --until 7d --note 'too old to send'";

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
    Keys(keys::Keys),
    /// List, export, discard and release the records that wait behind blocked keys
    #[command(subcommand, after_help = followers::EXAMPLES)]
    Followers(followers::Command),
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
        Command::Keys(command) => command.run(context).await,
        Command::Followers(command) => command.run(context).await,
    }
}
