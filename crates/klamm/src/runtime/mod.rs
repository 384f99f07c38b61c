//! A running pipeline: what its lanes share, and the supervisor that opens and closes them as the group decides.

mod board;
mod closing;
mod commits;
mod opening;
mod signals;
mod start;
mod supervisor;
mod trimming;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use klamm_client::budget::Budget;
use klamm_client::cluster::Cluster;
use klamm_client::env::Env;
use klamm_client::fetch::Fetcher;
use klamm_client::group::Member;
use klamm_client::produce::{Destination, Producer};
use klamm_dlq::{Ledgers, Topics};
use klamm_schema::Registry;

pub(crate) use self::board::{Board, Order};
pub(crate) use self::commits::{Committer, Receipt};
pub(crate) use self::signals::termination;
pub(crate) use self::start::{registry, start};
use crate::lane::Outlet;
use crate::pipeline::{SideTopics, Spec};
use crate::testing::Journal;
use crate::throttle::Throttle;

pub(crate) struct Runtime {
    pub spec: Spec,
    pub sides: SideTopics,
    pub env: Env,
    pub budget: Budget,
    pub throttle: Arc<Throttle>,
    pub registry: Option<Registry>,
    pub commit_interval: Duration,
    pub backend: Backend,
}

pub(crate) enum Backend {
    Kafka(Box<Kafka>),
    /// A [`Driver`](crate::testing::Driver) supplies the records, and this takes what is written.
    Journal(Arc<Journal>),
}

pub(crate) struct Kafka {
    pub cluster: Cluster,
    pub member: Member,
    pub fetcher: Fetcher,
    pub producer: Producer,
    pub committer: Committer,
    pub ledgers: Ledgers,
}

/// A topic that the pipeline consumes, with the topics that it writes for it.
pub(crate) struct SourceTopic {
    pub name: Arc<str>,
    pub topics: Topics,
    pub destinations: Vec<Destination>,
    /// Partitions from this number on were added to a topic that the group knew, so they start at their beginning.
    pub first_added: i32,
}

impl Runtime {
    pub fn kafka(&self) -> Option<&Kafka> {
        if let Backend::Kafka(kafka) = &self.backend { Some(kafka) } else { None }
    }

    #[inline]
    pub fn journal(&self) -> Option<&Journal> {
        if let Backend::Journal(journal) = &self.backend { Some(journal) } else { None }
    }

    pub fn outlet(&self, known: &[Destination]) -> Outlet {
        let (env, budget) = (self.env.clone(), self.budget.clone());
        match &self.backend {
            Backend::Kafka(kafka) => Outlet::kafka(env, budget, &kafka.producer, known),
            Backend::Journal(journal) => Outlet::journal(env, budget, journal.clone()),
        }
    }
}
