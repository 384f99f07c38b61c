//! The seam between klamm and the world: sockets, the wall clock, randomness, spawning and registry calls.
//!
//! Everything else reads time from `tokio::time`. So with a simulated [`Env`], a pipeline and the test kit run in memory,
//! on one thread, under paused time, and a seed replays the run.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, ErrorKind, Result};

/// A simulated run starts at 2026-01-01T00:00:00Z.
const SIMULATED_EPOCH_MS: i64 = 1_767_225_600_000;

/// A silent address delays the next one by this much, not by a whole time-out.
const STAGGER: Duration = Duration::from_millis(500);

/// A connected byte stream.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// Stands in for the network: opens a socket to a host and port.
pub type Dial = Arc<dyn Fn(&str, u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> + Send + Sync>;

/// Stands in for the schema registry's HTTP server.
pub type Http =
    Arc<dyn Fn(http::Request<Bytes>) -> BoxFuture<'static, io::Result<http::Response<Bytes>>> + Send + Sync>;

/// The real world by default, or a simulated one.
#[derive(Clone, Default)]
pub struct Env(Option<Arc<Simulated>>);

struct Simulated {
    dial: Dial,
    http: Http,
    random: Mutex<fastrand::Rng>,
    started: Instant,
    /// What the wall clock says, once it has been stopped.
    stopped_at: Mutex<Option<i64>>,
}

/// Kafka's I/O has a thread of its own, so that a handler which blocks cannot starve heartbeats.
static IO: LazyLock<tokio::runtime::Handle> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("the system has a poller");
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("klamm-io".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>())).expect("the system has room for a thread");
    handle
});

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Only its pool of threads is used: one for each core at most, and none while there is no work.
static COMPUTE: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.max_blocking_threads(*CORES).thread_name("klamm-codec").build().expect("it asks the system for nothing")
});

impl Env {
    /// A world in memory, on the caller's runtime.
    pub fn simulated(seed: u64, dial: Dial, http: Http) -> Self {
        let random = Mutex::new(fastrand::Rng::with_seed(seed));
        Self(Some(Arc::new(Simulated { dial, http, random, started: Instant::now(), stopped_at: Mutex::default() })))
    }

    /// Whether this world is in memory.
    pub fn is_simulated(&self) -> bool {
        self.0.is_some()
    }

    /// Opens a socket, resolving the name anew.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Socket>> {
        if let Some(simulated) = &self.0 {
            return (simulated.dial)(host, port).await;
        }
        let attempts = lookup_host((host, port)).await?.map(TcpStream::connect);
        let socket = first_success(attempts)
            .await
            .map_err(|mut errors| errors.pop().unwrap_or(io::ErrorKind::NotFound.into()))?;
        socket.set_nodelay(true)?;
        Ok(Box::new(socket))
    }

    /// What answers registry calls in place of the network.
    pub fn http(&self) -> Option<Http> {
        self.0.as_ref().map(|simulated| simulated.http.clone())
    }

    /// Spawns a task that never runs user code, where user code cannot starve it.
    pub fn spawn_io<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        if self.is_simulated() { tokio::spawn(task) } else { IO.spawn(task) }
    }

    /// Starts `task` as [`spawn_io`](Self::spawn_io) does, and ends it if the returned future is dropped.
    pub(crate) fn run_io<T, F>(&self, task: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        join_or_abort(self.spawn_io(task))
    }

    /// How many threads can run at once.
    pub(crate) fn cores(&self) -> usize {
        if self.is_simulated() { 1 } else { *CORES }
    }

    /// Starts work on a thread of a pool, so that the caller's own goes on. Its panic is the caller's.
    pub fn compute<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        if self.is_simulated() {
            return std::future::ready(work()).left_future();
        }
        let joined = COMPUTE.spawn_blocking(work);
        joined.map(|joined| joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))).right_future()
    }

    /// The wall clock, in milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        match &self.0 {
            Some(simulated) => simulated
                .stopped_at
                .lock()
                .unwrap_or_else(|| SIMULATED_EPOCH_MS + simulated.started.elapsed().as_millis() as i64),
            None => SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64,
        }
    }

    /// Stops a simulated world's wall clock at this time. Its timers go on.
    pub fn stop_clock_at(&self, now_ms: i64) {
        self.0.iter().for_each(|simulated| *simulated.stopped_at.lock() = Some(now_ms));
    }

    /// A random number. Not for secrets.
    pub fn random(&self) -> u64 {
        self.0.as_ref().map_or_else(|| fastrand::u64(..), |simulated| simulated.random.lock().u64(..))
    }

    /// `delay`, give or take a fifth, so that retries do not fall in step.
    pub fn jitter(&self, delay: Duration) -> Duration {
        delay.mul_f64(0.8 + 0.4 * (self.random() as f64 / u64::MAX as f64))
    }
}

/// Begins each attempt when the one before has failed or is slow, until one succeeds. Otherwise gives every error.
pub(crate) async fn first_success<T, E, F>(attempts: impl Iterator<Item = F>) -> Result<T, Vec<E>>
where
    F: Future<Output = Result<T, E>>,
{
    let (mut waiting, mut running, mut errors) = (attempts.peekable(), FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(waiting.next());
        tokio::select! {
            biased;
            ended = running.next() => match ended {
                Some(Ok(success)) => return Ok(success),
                Some(Err(error)) => errors.push(error),
                None => return Err(errors),
            },
            () = sleep(STAGGER), if waiting.peek().is_some() => {}
        }
    }
}

/// The result of a task, which ends if the returned future is dropped.
pub(crate) fn join_or_abort<T>(task: JoinHandle<Result<T>>) -> impl Future<Output = Result<T>> {
    AbortOnDropHandle::new(task).map(|joined| joined.unwrap_or_else(|error| Err(Error::new(ErrorKind::Closed, error))))
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_simulated() { "Env::Simulated" } else { "Env::Real" })
    }
}
