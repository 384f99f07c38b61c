//! The klamm command: inspect and redrive dead letters.

mod args;
mod cli;
mod dev;
mod dlq;
mod doctor;
mod exit;
mod file;
mod group;
mod payload;
mod select;
mod serve;
mod state;
mod term;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};
use crate::exit::Exit;
use crate::term::{Out, say};

/// musl's own allocator is many times slower.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: rusty_alloc_api::RustyAlloc = rusty_alloc_api::RustyAlloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    let mut out = Out::new(cli.json);
    let result = run(cli, &mut out).await;
    exit_code(result.and(out.flush()))
}

async fn run(cli: Cli, out: &mut Out) -> Result<()> {
    match cli.command {
        Command::Dlq(command) => dlq::run(*command, &cli.connection, out).await,
        Command::State(command) => state::run(command, &cli.connection, out).await,
        Command::Group(command) => group::run(command, &cli.connection, out).await,
        Command::Serve(serve) => serve.run(&cli.connection, out).await,
        Command::Doctor(doctor) => doctor.run(&cli.connection, out).await,
        Command::Dev(dev) => dev.run(out).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "klamm", &mut script);
            out.lines(&String::from_utf8_lossy(&script))
        }
    }
}

fn exit_code(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let (status, prefix) = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Exit::Closed), _) => return ExitCode::SUCCESS,
        (Some(Exit::Usage(_)), _) => (2, "error: "),
        (_, Some(klamm_dlq::Error::Locked(_))) => (3, "error: "),
        (Some(Exit::Attention(_)), _) => (4, ""),
        (Some(Exit::Unsettled(_)), _) => (5, ""),
        (Some(Exit::Interrupted(_)), _) => (130, ""),
        _ => (1, "error: "),
    };
    format!("{prefix}{error:#}").lines().for_each(say);
    ExitCode::from(status)
}
