//! `klamm group`: where a consumer group stands.

mod reset;
mod show;

use std::ops::Range;

use anyhow::Result;
use klamm_client::admin::{At, list_offsets};
use klamm_client::cluster::Cluster;
use klamm_client::partition::TopicPartition;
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

/// The offsets that each partition holds.
async fn extents(cluster: &Cluster, partitions: &[TopicPartition]) -> Result<Vec<Range<i64>>> {
    let starts = list_offsets(cluster, partitions, At::Start).await?;
    let ends = list_offsets(cluster, partitions, At::End).await?;
    Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
