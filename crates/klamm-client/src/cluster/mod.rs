//! A cluster: its brokers, its topics, and the connections that the client's parts share.

mod inner;
mod metadata;
mod reach;
mod refresh;
mod rounds;
mod slot;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

pub(crate) use self::inner::Listed;
use self::inner::{Inner, Listings};
pub use self::inner::{Purpose, topic_name};
pub use self::metadata::{Partition, Topic};
use self::reach::Reach;
use self::rounds::Rounds;
use self::slot::Slot;
use crate::config::{Address, Config, Sasl, Settings};
use crate::connection::Connection;
use crate::env::Env;
use crate::error::{Error, ErrorKind, Result};
use crate::watch;

/// A start that cannot succeed must say so within 15 s, the process's own start included.
const START_TIMEOUT: Duration = Duration::from_secs(12);

/// Callers of `refresh` past this many wait for the round after.
const MAX_WAITERS: usize = 1_024;

/// A handle to a cluster. Its connections and its task end when the last clone is dropped.
#[derive(Clone)]
pub struct Cluster {
    inner: Arc<Inner>,
    refreshes: mpsc::Sender<refresh::Waiter>,
    _alive: Arc<oneshot::Sender<()>>,
}

impl Cluster {
    /// Reaches a bootstrap server, or says within 15 s why not and which setting to change.
    ///
    /// Call it on the program's own runtime: that is where the OAuth callback will run.
    pub async fn connect(config: &Config) -> Result<Self> {
        let reach = Reach::new(config)?;
        let (starting, deadline) = (reach.clone(), Instant::now() + START_TIMEOUT);
        let first = config.env().run_io(async move { starting.first(deadline).await }).await?;
        let inner = Arc::new(Inner {
            reach,
            any: Mutex::new(Slot::holding(first)),
            slots: Mutex::default(),
            descriptions: Rounds::default(),
            listings: Rounds::default(),
        });
        let (refreshes, requests) = mpsc::channel(MAX_WAITERS);
        let (alive, gone) = oneshot::channel();
        config.env().spawn_io(refresh::run(inner.clone(), requests, gone));
        Ok(Self { inner, refreshes, _alive: Arc::new(alive) })
    }

    /// The configuration that it was connected with.
    pub fn config(&self) -> &Config {
        &self.inner.reach.dialer.config
    }

    /// The world that it lives in.
    pub fn env(&self) -> &Env {
        self.config().env()
    }

    /// The settings that it was connected with.
    pub fn settings(&self) -> &Settings {
        self.config().settings()
    }

    /// How its connections authenticate, if they do.
    pub fn sasl(&self) -> Option<&Sasl> {
        self.inner.reach.dialer.sasl.as_ref()
    }

    /// The shared connection to one broker for one purpose, reopened with back-off if it has closed.
    pub async fn connection(&self, broker: i32, purpose: Purpose) -> Result<Connection> {
        let reach = &self.inner.reach;
        reach.check()?;
        if self.address(broker).is_err() {
            self.refresh().await?;
        }
        let address = self.address(broker)?;
        let attempt = {
            let mut slots = self.inner.slots.lock();
            let (dialled, slot) = slots.entry((broker, purpose)).or_insert_with(|| (address.clone(), Slot::default()));
            if *dialled != address {
                (*dialled, *slot) = (address.clone(), Slot::default());
            }
            let reach = reach.clone();
            slot.get(self.env(), || async move { reach.advertised(&address).await })
        };
        attempt.await
    }

    /// A new connection, of the caller's own, to an address that the cluster gave out.
    pub async fn dial(&self, host: &str, port: u16) -> Result<Connection> {
        let (reach, address) = (self.inner.reach.clone(), Address { host: host.into(), port });
        self.env().run_io(async move { reach.advertised(&address).await }).await
    }

    /// The shared connection for short requests that any broker can answer.
    pub async fn any(&self) -> Result<Connection> {
        self.inner.any().await
    }

    /// The live brokers, by id, as last heard.
    pub fn brokers(&self) -> BTreeMap<i32, Address> {
        self.inner.reach.metadata.lock().brokers.clone()
    }

    /// Where a live broker listens, as last heard.
    pub(crate) fn address(&self, broker: i32) -> Result<Address> {
        let unlisted = || Error::new(ErrorKind::Network, format_args!("broker {broker} is not among the live brokers"));
        self.inner.reach.metadata.lock().brokers.get(&broker).cloned().ok_or_else(unlisted)
    }

    pub(crate) fn controller(&self) -> Option<i32> {
        self.inner.reach.metadata.lock().controller
    }

    /// A topic, from the cache or else from a broker. It is watched from then on, even if it does not exist yet.
    pub async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        match self.cached(name) {
            Some(topic) => Ok(topic),
            None => self.fresh_topic(name).await,
        }
    }

    /// As [`topic`](Self::topic), but always asks a broker.
    pub async fn fresh_topic(&self, name: &str) -> Result<Arc<Topic>> {
        let inner = self.inner.clone();
        self.inner.descriptions.ask(self.env(), name.into(), (), move |name, _| inner.clone().describe_one(name)).await
    }

    pub(crate) fn listings(&self) -> &Listings {
        &self.inner.listings
    }

    /// A watched topic as last heard. `None` if it does not exist.
    pub fn cached(&self, name: &str) -> Option<Arc<Topic>> {
        self.inner.reach.metadata.lock().topic(name)
    }

    /// Asks anew about the brokers and all watched topics. Paced and shared, so call it after any error.
    pub async fn refresh(&self) -> Result<()> {
        let (waiter, done) = oneshot::channel();
        let _ = self.refreshes.send(waiter).await;
        done.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Closed, "the metadata task has stopped")))
    }

    /// Signals each change to a broker's address or to a watched topic.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.inner.reach.changes.subscribe()
    }

    /// Every topic that this user may describe, by name. They are not watched.
    pub async fn all_topics(&self) -> Result<Vec<Arc<Topic>>> {
        let (answer, _) = self.inner.describe(None).await?;
        let mut topics: Vec<_> =
            answer.topics.iter().filter_map(|topic| Topic::read(topic).ok().map(Arc::new)).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// Resolves when the bootstrap servers turn out to lead to another cluster. Every call fails from then on.
    pub async fn failed(&self) -> Error {
        let mut fatal = self.inner.reach.fatal.subscribe();
        loop {
            if let Err(error) = self.inner.reach.check() {
                return error;
            }
            let _ = fatal.changed().await;
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("brokers", &self.brokers()).finish_non_exhaustive()
    }
}
