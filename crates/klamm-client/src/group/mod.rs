//! Consumer groups: membership, assignment and commits.
//!
//! One state machine (`machine`) makes every decision, for the classic protocol and for KIP-848. One task (`driver`)
//! carries its calls to the coordinator.

mod assign;
mod call;
mod describe;
mod driver;
mod machine;
mod member;
mod offsets;
mod payload;
mod rules;
mod tenure;
mod wire;

use std::sync::Arc;
use std::time::Duration;

pub use self::describe::{Described, members};
pub use self::member::{Event, Events, Member, Release};
pub use self::offsets::{all_offsets, committed_offsets, set_offsets};
use self::rules::{Rules, START_LIMIT};
pub(crate) use self::tenure::Standing;
pub use self::tenure::{Commit, Committed, Tenure};
pub(crate) use self::wire::{by_topic, millis, text};
use crate::cluster::Cluster;
use crate::config::{Assignor, GroupProtocol};
use crate::error::{Error, ErrorKind, Result};

/// Where one membership departs from the cluster's settings.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Stands in for `session.timeout.ms`.
    pub session_timeout: Option<Duration>,
    /// Join with the classic protocol and this assignor alone, and never as a static member.
    pub classic: Option<Assignor>,
}

/// Joins `group` as a consumer of `topics`.
///
/// Returns once the coordinator has let the member in, which is before its first assignment.
pub async fn join(cluster: &Cluster, group: &str, topics: &[Arc<str>], options: Options) -> Result<(Member, Events)> {
    if group.trim().is_empty() {
        return Err(Error::new(ErrorKind::Config, "the group id is empty; give the group a name"));
    }
    let settings = cluster.settings();
    let mut rules = Rules {
        group: group.into(),
        topics: topics.to_vec(),
        protocol: settings.group_protocol,
        assignors: settings.assignors.clone(),
        remote_assignor: settings.remote_assignor.clone(),
        instance_id: settings.instance_id.clone(),
        session_timeout: options.session_timeout.unwrap_or(settings.session_timeout),
        heartbeat_interval: settings.heartbeat_interval,
        rebalance_timeout: settings.rebalance_timeout,
    };
    rules.topics.sort();
    rules.topics.dedup();
    if let Some(assignor) = options.classic {
        (rules.protocol, rules.assignors, rules.instance_id) = (GroupProtocol::Classic, vec![assignor], None);
    }

    let (member, events, admission) = driver::spawn(cluster, rules);
    match tokio::time::timeout(START_LIMIT, admission).await {
        Ok(Ok(admission)) => admission.map(|()| (member, events)),
        _ => Err(member.trouble().unwrap_or_else(|| {
            let advice = "check that the address in the broker's advertised.listeners can be reached from here";
            Error::new(ErrorKind::Network, format!("the coordinator of group {group} did not answer; {advice}"))
        })),
    }
}
