//! The command line.

use clap::{Parser, Subcommand};

use crate::args::Connection;
use crate::{dev, dlq, doctor, exit, group, serve, state};

const EXAMPLES: &str = "\
Examples:
  klamm dlq topics -b kafka:9092
  klamm dlq summary --topic payments --group notifier
  klamm dlq redrive --topic payments --group notifier --limit 10 --wait
  klamm serve --allow-writes
  klamm dev --sample";

/// Inspect, repair and redrive Kafka dead letters.
#[derive(Parser)]
#[command(name = "klamm", version, max_term_width = 110, after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON Lines
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Command {
    /// Read, redrive and discard dead letters
    #[command(subcommand, after_help = dlq::EXAMPLES)]
    Dlq(Box<dlq::Command>),
    /// Read and reset the stores of a pipeline with state
    #[command(subcommand, after_help = state::EXAMPLES)]
    State(state::Command),
    /// Show a consumer group's offsets, and move them to replay or skip records
    #[command(subcommand, after_help = group::EXAMPLES)]
    Group(group::Command),
    Serve(serve::Serve),
    Doctor(doctor::Doctor),
    Dev(dev::Dev),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(klamm completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}
