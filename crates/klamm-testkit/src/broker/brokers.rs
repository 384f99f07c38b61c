//! What the brokers of one cluster share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use kafka_protocol::ResponseError;
use klamm_client::env::Env;
use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use super::refusal::Refusal;
use super::restrictions::{Restriction, Restrictions};
use super::settings::Settings;
use super::topics::{Topic, Topics};
use super::transactions::{Host, Member, Producer, Transactions};
use crate::coordinator::Coordinator;
use crate::intercept::Interceptor;
use crate::rule::Rules;

/// The host that every broker advertises, in memory too.
pub(crate) const HOST: &str = "127.0.0.1";

pub(crate) struct Brokers {
    pub(crate) env: Env,
    /// Broker N listens on `ports[N - 1]`.
    pub(crate) ports: Vec<u16>,
    pub(crate) interceptor: Interceptor,
    pub(crate) topics: Arc<Mutex<Topics>>,
    pub(crate) coordinator: Coordinator,
    pub(crate) transactions: Transactions,
    pub(crate) restrictions: Restrictions,
    /// Told of each change to the topics, before any client can learn of it.
    pub(crate) watchers: Rules<(), ()>,
    pub(super) cluster_id: String,
    next_producer_id: AtomicI64,
    /// Wakes long polls.
    pub(super) changed: Notify,
}

impl Brokers {
    pub(crate) fn new(env: Env, ports: Vec<u16>) -> Self {
        let topics = Arc::new(Mutex::new(Topics::default()));
        let shared = topics.clone();
        let describe =
            move |name: &str| shared.lock().get(name).ok().map(|topic| (topic.id, topic.partitions.len() as i32));
        Self {
            coordinator: Coordinator::new(env.clone(), Arc::new(describe)),
            cluster_id: format!("klamm-{:016x}", env.random()),
            interceptor: Interceptor::default(),
            transactions: Transactions::default(),
            restrictions: Restrictions::default(),
            watchers: Rules::default(),
            next_producer_id: AtomicI64::default(),
            changed: Notify::new(),
            topics,
            env,
            ports,
        }
    }

    pub(crate) fn count(&self) -> i32 {
        self.ports.len() as i32
    }

    /// The id and port of each broker that is up.
    pub(super) fn live(&self) -> impl Iterator<Item = (i32, i32)> {
        (1..).zip(self.ports.iter().map(|&port| port.into())).filter(|&(id, _)| self.interceptor.is_reachable(id))
    }

    /// Changes the topics, and has long polls look again.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Topics) -> T) -> T {
        let result = change(&mut self.topics.lock());
        self.watchers.ask(&());
        self.changed.notify_waiters();
        result
    }

    /// A topic that passes Kafka's checks, ready to insert.
    pub(crate) fn new_topic(&self, partitions: i32, replication: i16, settings: Settings) -> Result<Topic, Refusal> {
        if !(1..=self.count()).contains(&replication.into()) {
            let message =
                format!("Replication factor {replication} cannot be reached with {} broker(s).", self.count());
            return Err(Refusal(ResponseError::InvalidReplicationFactor, message));
        }
        let id = Uuid::from_u64_pair(self.env.random(), self.env.random());
        let mut topic = Topic { id, replication, settings, partitions: Vec::new() };
        topic.check_growth(partitions)?;
        topic.grow(partitions, self.count());
        Ok(topic)
    }

    pub(crate) fn default_replication(&self) -> i16 {
        self.count().min(3) as i16
    }

    pub(crate) fn delete_topic(&self, name: &str) -> Result<(), ResponseError> {
        self.change(|topics| topics.remove(name))?;
        self.coordinator.topic_deleted(name);
        Ok(())
    }
}

impl Host for Brokers {
    fn admit(&self) -> Result<(), ResponseError> {
        let is_refused = self.restrictions.has(Restriction::NoTransactionalIds);
        if is_refused { Err(ResponseError::TransactionalIdAuthorizationFailed) } else { Ok(()) }
    }

    fn new_producer_id(&self) -> i64 {
        self.next_producer_id.fetch_add(1, Ordering::Relaxed)
    }

    /// The offsets come last, so that a test which has seen them can read the records.
    fn conclude(&self, members: BTreeSet<Member>, (id, epoch): Producer, is_commit: bool) {
        let now_ms = self.env.now_ms();
        self.change(|topics| {
            for member in &members {
                if let Member::Partition(name, index) = member
                    && let Ok(log) = topics.get(name).and_then(|topic| topic.log(*index))
                {
                    log.mark(id, epoch, is_commit, now_ms);
                }
            }
        });
        for member in &members {
            if let Member::Group(group) = member {
                self.coordinator.conclude(group, id, is_commit);
            }
        }
    }
}
