//! The calls that the state machine asks for, and how each is carried out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, DescribeGroupsRequest, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, OffsetCommitRequest, OffsetCommitResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::assign::Counts;
use super::rules::Rules;
use super::wire::text;
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::connection::Connection;
use crate::coordinator::{Link, has_moved};
use crate::error::{Error, ErrorKind, Result};

/// The least time that a call gets. With less, a busy coordinator would look like a dead one.
const MIN_PATIENCE: Duration = Duration::from_secs(5);

/// Short at first, since a new coordinator is usually ready in moments.
pub(super) const BACKOFF: Backoff = Backoff::new(Duration::from_millis(30), Duration::from_millis(960));

/// From this failure in a row on, about a second in, failures are worth a warning.
const LOUD_FAILURES: u32 = 8;

#[derive(Debug)]
pub(super) enum Call {
    Join(JoinGroupRequest),
    /// The leader counts the partitions of these topics, in `fresh` metadata or in what it has.
    Count {
        topics: BTreeSet<Arc<str>>,
        fresh: bool,
    },
    Sync(SyncGroupRequest),
    /// Asks what all members were assigned.
    Describe,
    Heartbeat(HeartbeatRequest),
    Leave {
        member: StrBytes,
    },
    /// KIP-848's one call: it joins, keeps alive, reports what is owned and leaves.
    Reconcile(ConsumerGroupHeartbeatRequest),
    Commit(OffsetCommitRequest),
}

#[derive(Debug)]
pub(super) enum Answer {
    Join(JoinGroupResponse),
    Count(Counts),
    Sync(SyncGroupResponse),
    Describe(DescribedGroup),
    Heartbeat(i16),
    Leave(i16),
    Reconcile(ConsumerGroupHeartbeatResponse),
    Commit(OffsetCommitResponse),
}

impl Answer {
    /// The error that concerns the whole call. A commit has only its partitions' errors.
    pub fn error(&self) -> Option<ResponseError> {
        ResponseError::try_from_code(match self {
            Self::Join(response) => response.error_code,
            Self::Sync(response) => response.error_code,
            Self::Describe(group) => group.error_code,
            Self::Reconcile(response) => response.error_code,
            Self::Heartbeat(code) | Self::Leave(code) => *code,
            Self::Count(_) => 0,
            Self::Commit(response) => {
                let rows = response.topics.iter().flat_map(|topic| &topic.partitions);
                return rows
                    .filter_map(|row| ResponseError::try_from_code(row.error_code))
                    .find(|&code| has_moved(code));
            }
        })
    }
}

pub(super) async fn exchange(link: Arc<Link>, rules: Arc<Rules>, call: Call) -> Result<Answer> {
    let answer = async {
        let connection = link.connection().await?;
        // A half-open connection must be replaced while the member's place can still be saved. A join that is merely
        // slow comes to no harm by being sent again.
        let patience = MIN_PATIENCE.max(match call {
            Call::Join(_) | Call::Count { .. } | Call::Sync(_) => {
                rules.session_timeout.min(rules.rebalance_timeout / 4)
            }
            _ => rules.session_timeout / 3,
        });
        tokio::time::timeout(patience, send(&link, &connection, &rules, call)).await.unwrap_or_else(|_| {
            let message = format!("the coordinator of group {} did not answer within {patience:.0?}", rules.group);
            Err(Error::new(ErrorKind::Network, message))
        })
    };
    let answer = answer.await;
    // Between rebalances their connection would sit idle, and a firewall that dropped it would stall the next join.
    let is_spent = |answer: &Answer| {
        matches!(answer, Answer::Sync(_) | Answer::Describe(_)) || answer.error().is_some_and(has_moved)
    };
    if answer.as_ref().map_or(true, is_spent) {
        link.reset().await;
    }
    answer
}

async fn send(link: &Link, connection: &Connection, rules: &Rules, call: Call) -> Result<Answer> {
    Ok(match call {
        Call::Join(request) => Answer::Join(connection.send_waiting(&request, rules.rebalance_timeout).await?),
        Call::Count { topics, fresh } => Answer::Count(count(&link.cluster, topics, fresh).await?),
        Call::Sync(request) => Answer::Sync(connection.send_waiting(&request, rules.rebalance_timeout).await?),
        Call::Describe if connection.version::<DescribeGroupsRequest>().is_err() => {
            Answer::Describe(DescribedGroup::default())
        }
        Call::Describe => {
            let request = DescribeGroupsRequest::default().with_groups(vec![text(&rules.group).into()]);
            Answer::Describe(connection.send(&request).await?.groups.pop().unwrap_or_default())
        }
        Call::Heartbeat(request) => Answer::Heartbeat(connection.send(&request).await?.error_code),
        Call::Commit(request) => Answer::Commit(connection.send(&request).await?),
        Call::Leave { member } => {
            let mut request = LeaveGroupRequest::default().with_group_id(text(&rules.group).into());
            if connection.version::<LeaveGroupRequest>()? >= 3 {
                request.members = vec![MemberIdentity::default().with_member_id(member)];
            } else {
                request.member_id = member;
            }
            Answer::Leave(connection.send(&request).await?.error_code)
        }
        // A broker that lacks the call is answered for like one that has it turned off.
        Call::Reconcile(_) if connection.version::<ConsumerGroupHeartbeatRequest>().is_err() => Answer::Reconcile(
            ConsumerGroupHeartbeatResponse::default().with_error_code(ResponseError::UnsupportedVersion.code()),
        ),
        Call::Reconcile(request) => Answer::Reconcile(connection.send(&request).await?),
    })
}

/// A topic that does not exist, or that this user may not see, has no partitions to assign.
async fn count(cluster: &Cluster, topics: BTreeSet<Arc<str>>, fresh: bool) -> Result<Counts> {
    if fresh {
        cluster.refresh().await?;
    }
    let mut counts = Counts::new();
    for name in topics {
        let count = match cluster.topic(&name).await {
            Ok(topic) => topic.partitions.len() as i32,
            Err(error) if error.code().is_some() => {
                tracing::warn!("no member gets partitions of {name}: {error}");
                0
            }
            Err(error) => return Err(error),
        };
        counts.insert(name, count);
    }
    Ok(counts)
}

/// Whether this many failures in a row get a warning. Each warning takes twice as many as the last.
pub(super) fn is_loud(failures: u32) -> bool {
    failures >= LOUD_FAILURES && failures.is_power_of_two()
}
