//! `klamm serve`: the web console.
//!
//! Pages are made on the main thread, from an index of each DLQ. Whatever reads a whole DLQ runs on other threads.

mod guard;
mod index;
mod indexer;
mod jobs;
mod metrics;
mod pages;
mod plan;
mod query;
mod queues;
mod report;
mod request;
mod shown;
mod state;
mod system;
mod token;
mod work;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use klamm_dlq::Client;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Handle;

use self::guard::{Guard, LocalAddress};
use self::jobs::Jobs;
use self::queues::Queues;
use self::state::Console;
use self::token::Token;
use crate::args::{Connection, duration};
use crate::exit::Exit;
use crate::payload::Payloads;
use crate::term::Out;

/// A page wants a few records from many places, so its fetches are small.
const PAGE_FETCH_BYTES: u32 = 32 << 10;

/// Enough that a small DLQ is not kept waiting while a large one is read.
const WORKER_THREADS: usize = 3;

/// Any less would only load the brokers.
const LEAST_REFRESH: Duration = Duration::from_millis(100);

/// Serve a web console for the DLQs, and their depth at /metrics
#[derive(clap::Args)]
#[command(after_help = "\
It shows the DLQs that `klamm dlq topics` finds. It speaks plain HTTP, so on a \
network that you do not trust, put a proxy with TLS in front of it.

Examples:
  klamm serve -b kafka:9092
  klamm serve -b kafka:9092 --registry http://registry:8081 --allow-writes
  klamm serve --listen 0.0.0.0:8080 --token-file /run/secrets/console --allow-host dlq.example.com")]
pub struct Serve {
    /// Where to listen; any address but a loopback one needs a token, and the port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: Listen,
    /// Let the console redrive, repair and discard
    #[arg(long)]
    allow_writes: bool,
    /// A file with the token that people and scrapers must present [default: $KLAMM_CONSOLE_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A name by which the console is reached, other than its address and localhost; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = guard::host_name)]
    allow_host: Vec<String>,
    /// Show this topic too, whatever its name ends in; may be repeated
    #[arg(long = "dlq", value_name = "NAME", value_delimiter = ',')]
    dlqs: Vec<String>,
    /// Of the DLQs that it finds, show only those whose name contains this; may be repeated
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,
    /// How often to look for news of a DLQ whose page is not open
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    refresh: Duration,
    /// The most letters of one DLQ to keep in the index
    #[arg(long, value_name = "N", default_value_t = 2_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    max_letters: u32,
}

#[derive(Clone)]
struct Listen {
    address: SocketAddr,
    /// As it was given, which may be a name.
    host: String,
}

impl Serve {
    pub async fn run(self, connection: &Connection, out: &mut Out) -> Result<()> {
        let workers =
            tokio::runtime::Builder::new_multi_thread().worker_threads(WORKER_THREADS).enable_all().build()?;
        let result = self.serve(connection, workers.handle().clone(), out).await;
        workers.shutdown_background();
        result
    }

    async fn serve(self, connection: &Connection, workers: Handle, out: &mut Out) -> Result<()> {
        let (Listen { address, host }, secret) = (self.listen, token::read(self.token_file.as_deref())?);
        if secret.is_none() && !address.ip().to_canonical().is_loopback() {
            bail!(Exit::Usage(format!(
                "others can reach {address}, so it needs a token: add --token-file FILE or set KLAMM_CONSOLE_TOKEN"
            )));
        }
        let config = connection.config()?;
        let busy = || format!("cannot listen on {address}; choose another address with --listen");
        let listener = TcpListener::bind(address).await.with_context(busy)?;
        let address = listener.local_addr()?;

        let refresh = self.refresh.max(LEAST_REFRESH);
        let (client, max_letters) = (Client::connect(&config).await?, self.max_letters as usize);
        let settings = indexer::Settings { client, workers: workers.clone(), refresh, max_letters };
        let token = secret.map(|secret| Token::new(secret, address.port()));
        let registry = Payloads::new(&config)?.registry;
        let console = Arc::new(Console {
            client: Client::connect(&config.clone().set("max.partition.fetch.bytes", PAGE_FETCH_BYTES)?).await?,
            queues: Queues::start(settings, registry.clone(), self.dlqs, self.only).await?,
            registry,
            jobs: Jobs::default(),
            guard: Arc::new(Guard { hosts: self.allow_host.into_iter().chain([host]).collect(), token }),
            allows_writes: self.allow_writes,
            config,
            workers,
        });

        let (url, stop) = (format!("http://{address}/"), stop_signal()?);
        if out.json { out.json(&json!({"url": url})) } else { out.line(&url) }?;
        out.remark(match console.allows_writes {
            true => "The console can redrive, repair and discard. Ctrl-C ends it.",
            false => "The console is read-only; --allow-writes changes that. Ctrl-C ends it.",
        })?;
        let service = pages::router(console.clone()).into_make_service_with_connect_info::<LocalAddress>();
        tokio::select! {
            served = axum::serve(listener, service) => served?,
            () = stop => console.jobs.stop_all().await,
        }
        Ok(())
    }
}

/// Ctrl-C, or what a container's runtime sends.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

fn address(text: &str) -> Result<Listen, String> {
    const ADVICE: &str = "use HOST:PORT, such as 127.0.0.1:8080, or 0.0.0.0:8080 for every interface";
    let address = text.trim().to_socket_addrs().map_err(|error| format!("{error}; {ADVICE}"))?.next().ok_or(ADVICE)?;
    Ok(Listen { address, host: guard::host_name(text)? })
}
