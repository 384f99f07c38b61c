//! A cluster: its brokers, its topics, and the connections that the client's parts share.

mod metadata;
mod reach;
mod refresh;
mod slot;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

pub use self::metadata::{Partition, Topic};
use self::reach::Reach;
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

/// What a connection is for. A broker answers each connection in order, so a long poll must not share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Short requests, such as for offsets.
    Admin,
    /// Heartbeats and commits.
    Coordinator,
    /// Long polls for records.
    Fetch,
    /// Writes.
    Produce,
}

/// A handle to a cluster. Its connections and its task end when the last clone is dropped.
#[derive(Clone)]
pub struct Cluster {
    inner: Arc<Inner>,
    refreshes: mpsc::Sender<refresh::Waiter>,
    _alive: Arc<oneshot::Sender<()>>,
}

struct Inner {
    reach: Arc<Reach>,
    any: Mutex<Slot>,
    slots: Mutex<BTreeMap<(i32, Purpose), (Address, Slot)>>,
}

impl Cluster {
    /// Reaches a bootstrap server, or says within 15 s why not and which setting to change.
    ///
    /// Call it on the program's own runtime: that is where the OAuth callback will run.
    pub async fn connect(config: &Config) -> Result<Self> {
        let reach = Reach::new(config)?;
        let (starting, deadline) = (reach.clone(), Instant::now() + START_TIMEOUT);
        let first = config.env().run_io(async move { starting.first(deadline).await }).await?;
        let inner = Arc::new(Inner { reach, any: Mutex::new(Slot::holding(first)), slots: Mutex::default() });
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
        let (answer, _) = self.inner.describe(Some(&[name.into()])).await?;
        let unknown = || Error::broker(ResponseError::UnknownTopicOrPartition, format_args!("describe topic {name}"));
        let told = answer.topics.iter().find(|topic| topic.name.as_ref().is_some_and(|told| told.as_str() == name));
        let topic = Topic::read(told.ok_or_else(unknown)?)?;
        Ok(self.cached(name).unwrap_or_else(|| Arc::new(topic)))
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

impl Inner {
    async fn any(&self) -> Result<Connection> {
        self.reach.check()?;
        let reach = self.reach.clone();
        let open = || async move { reach.again().await };
        let attempt = self.any.lock().get(self.reach.dialer.config.env(), open);
        attempt.await
    }

    /// Asks about some topics, or all, and says whether the answer changed what was known.
    async fn describe(&self, names: Option<&[Arc<str>]>) -> Result<(MetadataResponse, bool)> {
        let ask = |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.iter().map(ask).collect()))
            .with_allow_auto_topic_creation(false);
        let connection = self.any().await?;
        let ticket = self.reach.metadata.lock().ticket();
        let answer = connection.send(&request).await?;
        if let Err(error) = Error::check(answer.error_code, "get metadata") {
            // Such as REBOOTSTRAP_REQUIRED, from a proxy whose brokers have all been replaced.
            self.reach.metadata.lock().brokers.clear();
            *self.any.lock() = Slot::default();
            return Err(Error::new(ErrorKind::Network, error));
        }
        let mut metadata = self.reach.metadata.lock();
        let moved = metadata.learn_brokers(ticket, &answer);
        if moved {
            self.slots.lock().retain(|(id, _), (address, _)| metadata.brokers.get(id) == Some(address));
        }
        let changed = (names.is_some() && metadata.learn_topics(ticket, &answer)) | moved;
        drop(metadata);
        if changed {
            self.reach.changes.send_replace(());
        }
        Ok((answer, changed))
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("brokers", &self.brokers()).finish_non_exhaustive()
    }
}

/// A topic's name as requests hold it.
pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.into()))
}
