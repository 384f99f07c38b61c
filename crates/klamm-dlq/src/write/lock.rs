//! The lock on a DLQ: owning its partition 0 in the group `{dlq}.redrive`.
//!
//! The cooperative-sticky assignor leaves that partition with the member that has it. The coordinator refuses a commit
//! from a member that it has given up on, so a commit both proves the lock and leaves word for the next holder.

use std::time::Duration;

use klamm_client::cluster::Cluster;
use klamm_client::config::Assignor;
use klamm_client::error::{Error as KafkaError, ErrorKind};
use klamm_client::group::{self, Commit, Event, Events, Member, Options, Tenure};
use klamm_client::partition::Position;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::{Error, Result};

/// The shortest session that brokers allow by default. A killed run keeps the lock this long.
const SESSION: Duration = Duration::from_secs(6);

/// Long enough to outlast a killed run's session.
const WAIT: Duration = Duration::from_secs(10);

/// How long the coordinator may take over one answer or one rebalance.
const PATIENCE: Duration = Duration::from_secs(60);

/// The group of a DLQ's lock, which is also the transactional id of its runs.
pub fn lock_name(dlq: &str) -> String {
    format!("{dlq}.redrive")
}

pub(super) struct Lock {
    member: Member,
    tenure: Tenure,
    /// Closes when the tenure ends.
    alive: oneshot::Sender<()>,
}

impl Lock {
    pub async fn take(cluster: &Cluster, dlq: &str) -> Result<Self> {
        let options = Options { session_timeout: Some(SESSION), classic: Some(Assignor::CooperativeSticky) };
        let start = Instant::now();
        let (member, mut events) = group::join(cluster, &lock_name(dlq), &[dlq.into()], options).await?;
        // Only an assignment without partition 0 shows that there is a holder. Until then the group may just be slow.
        let mut is_held = false;
        let error = loop {
            match timeout_at(start + if is_held { WAIT } else { PATIENCE }, events.next()).await {
                Ok(Event::Assigned(tenures)) => {
                    match tenures.into_iter().find(|owned| owned.partition.partition == 0) {
                        Some(tenure) => {
                            let (alive, wanted) = oneshot::channel();
                            cluster.env().spawn_io(watch(events, tenure.clone(), wanted));
                            return Ok(Self { member, tenure, alive });
                        }
                        None => is_held = true,
                    }
                }
                Ok(Event::Revoked(..) | Event::Lost(_)) => {}
                Ok(Event::Failed(error)) => break error.into(),
                Err(_) if is_held => break Error::Locked(dlq.to_owned()),
                Err(_) => break member.trouble().unwrap_or_else(silent).into(),
            }
        };
        drop(events);
        member.leave().await;
        Err(error)
    }

    /// The word that the last holder left.
    pub async fn read(&self) -> Result<String> {
        let read = self.member.committed(std::slice::from_ref(&self.tenure.partition));
        let committed = timeout(PATIENCE, read).await.map_err(|_| silent())??;
        Ok(committed.into_iter().flatten().next().map(|committed| committed.metadata).unwrap_or_default())
    }

    /// Leaves word for the next holder. It succeeds only while the lock is held.
    pub async fn write(&self, metadata: String) -> Result<()> {
        let commit = self.member.commit(vec![self.commit(metadata)]);
        match timeout(PATIENCE, commit).await.map_err(|_| silent())?.pop() {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) if error.kind() == ErrorKind::Authorization => Err(error.into()),
            _ => Err(self.lost_error()),
        }
    }

    /// What the coordinator takes only from this [member](Self::member), and only while it holds the lock.
    pub fn commit(&self, metadata: String) -> Commit {
        let Tenure { id: tenure, partition, .. } = self.tenure.clone();
        Commit { tenure, partition, position: Position::at(0), metadata }
    }

    pub fn member(&self) -> &Member {
        &self.member
    }

    pub fn check(&self) -> Result<()> {
        if self.alive.is_closed() || !self.member.holds(self.tenure.id) { Err(self.lost_error()) } else { Ok(()) }
    }

    pub async fn lost(&mut self) -> Error {
        self.alive.closed().await;
        self.lost_error()
    }

    fn lost_error(&self) -> Error {
        Error::LockLost(self.tenure.partition.topic.to_string())
    }

    pub async fn release(self) {
        self.member.leave().await;
    }
}

/// Hands other partitions to rivals at once, so that no rebalance waits, until the tenure or the lock ends.
async fn watch(mut events: Events, tenure: Tenure, mut wanted: oneshot::Receiver<()>) {
    loop {
        tokio::select! {
            biased;
            _ = &mut wanted => return,
            event = events.next() => match event {
                Event::Revoked(tenures, _) | Event::Lost(tenures) if tenures.contains(&tenure) => return,
                Event::Failed(_) => return,
                _ => {}
            },
        }
    }
}

fn silent() -> KafkaError {
    KafkaError::new(ErrorKind::Network, "the coordinator of the lock's group does not answer; check the brokers")
}
