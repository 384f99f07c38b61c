//! The klamm command: inspect and redrive dead letters.

mod args;
mod dev;
mod dlq;
mod doctor;
mod exit;
mod file;
mod payload;
mod select;
mod serve;
mod term;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::args::{Cli, Command};
use crate::term::Out;

/// musl's own allocator is many times slower.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: rusty_alloc_api::RustyAlloc = rusty_alloc_api::RustyAlloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    let mut out = Out::new(cli.json);
    let result = run(cli, &mut out).await;
    exit::report(result.and(out.flush()))
}

async fn run(cli: Cli, out: &mut Out) -> Result<()> {
    match cli.command {
        Command::Dlq(command) => dlq::run(*command, &cli.connection, out).await,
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
