//! Runs one seed: on a thread of this process, or in a process of its own.

use std::cell::RefCell;
use std::sync::{Once, mpsc};
use std::time::Duration;

use tokio::process::Command;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

use crate::chosen_seeds;
use crate::world::{Verdict, World};

/// Paused time stands still while a task spins, so only the real clock can end such a run.
const SPINNING: Duration = Duration::from_secs(if cfg!(debug_assertions) { 300 } else { 60 });
/// Begins the line on which a seed's process prints its verdict.
const MARK: &str = "\nverdict: ";

thread_local! {
    /// A spawned task's panic reaches nobody, unless it is noted here.
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    static START: tokio::time::Instant = tokio::time::Instant::now();
}

fn listen() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
        usual(panic);
    }));
    if let Ok(filter) = EnvFilter::try_from_default_env() {
        let clock: fn(&mut Writer) -> _ =
            |out| write!(out, "{:8.3}", START.with(|start| start.elapsed()).as_secs_f64());
        tracing_subscriber::fmt().with_env_filter(filter).with_timer(clock).with_test_writer().init();
    }
}

pub fn here(seed: u64) -> Verdict {
    static LISTEN: Once = Once::new();
    LISTEN.call_once(listen);
    let (done, verdict) = mpsc::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let mut verdict = runtime.block_on(World::run(seed));
        verdict.complaints.extend(PANICS.take());
        done.send(verdict).ok();
    });
    verdict.recv_timeout(SPINNING).unwrap_or_else(|error| panic!("seed {seed} panicked or spins: {error}"))
}

/// In a process of its own, so that a seed which spins, aborts or leaks takes nothing from the seeds after it.
pub async fn apart(seed: u64, variables: &[&str]) -> Verdict {
    let failed = |complaint| Verdict { complaints: vec![complaint], ..Verdict::default() };
    // Unlike its path, this still leads to the same program after a build has replaced it.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe().unwrap() };
    let mut command = Command::new(program);
    command.args(["run::one_seed", "--exact", "--ignored", "--nocapture"]).env("KLAMM_SEEDS", seed.to_string());
    command.envs(variables.iter().map(|name| (name, "1")));
    let output = match command.kill_on_drop(true).output().await {
        Ok(output) => output,
        Err(error) => return failed(format!("its process did not start: {error}")),
    };
    let (out, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let (log, rest) = out.rsplit_once(MARK).unwrap_or((&out, ""));
    if EnvFilter::try_from_default_env().is_ok() {
        println!("{log}{errors}");
    }
    let verdict = rest.lines().next().and_then(|line| serde_json::from_str(line).ok());
    verdict.unwrap_or_else(|| failed(format!("its process gave no verdict ({}): {}", output.status, errors.trim())))
}

#[test]
#[ignore = "this is the process that each seed runs in"]
fn one_seed() {
    let verdict = here(chosen_seeds().map_or(0, |seeds| seeds.start));
    println!("{MARK}{}", serde_json::to_string(&verdict).unwrap());
}
