//! The commits that wait for an answer. Calls that queue up share one request.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitResponse;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use tokio::sync::oneshot;

use super::refusal::is_fence;
use super::tenures::Tenures;
use crate::error::{Error, ErrorKind, Result};
use crate::group::tenure::Commit;
use crate::group::wire::text;

/// The coordinator stores a request as one batch, which it refuses past 1 MiB by default.
const REQUEST_BYTES: usize = 512 << 10;

/// What a stored position takes besides its group, topic and metadata, rounded up.
const ROW_BYTES: usize = 64;

enum State {
    Waiting,
    Sent,
    Done(Result<()>),
}

struct Caller {
    rows: Vec<(Commit, State)>,
    reply: oneshot::Sender<Vec<Result<()>>>,
}

/// Holds only callers that still wait, give or take a factor of two.
#[derive(Default)]
pub(super) struct Commits(Vec<Caller>);

impl Commits {
    pub fn push(&mut self, commits: Vec<Commit>, reply: oneshot::Sender<Vec<Result<()>>>, tenures: &Tenures) {
        let is_due = commits.is_empty() || commits.iter().any(|commit| !tenures.is_live(commit.tenure));
        self.0.push(Caller { rows: commits.into_iter().map(|commit| (commit, State::Waiting)).collect(), reply });
        if is_due || self.0.len().is_power_of_two() {
            self.sweep(tenures);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.0.iter().flat_map(|caller| &caller.rows).any(|(_, state)| matches!(state, State::Waiting))
    }

    /// The body of the next request. Where a partition is named twice, the later call wins.
    pub fn take(&mut self, group: &str) -> Vec<OffsetCommitRequestTopic> {
        let mut topics = BTreeMap::<&str, BTreeMap<_, _>>::new();
        let mut bytes = 0;
        for (commit, state) in self.rows().filter(|(_, state)| matches!(state, State::Waiting)) {
            if bytes >= REQUEST_BYTES {
                break;
            }
            bytes += ROW_BYTES + group.len() + commit.partition.topic.len() + commit.metadata.len();
            *state = State::Sent;
            let row = OffsetCommitRequestPartition::default()
                .with_partition_index(commit.partition.partition)
                .with_committed_offset(commit.position.offset)
                .with_committed_leader_epoch(commit.position.epoch)
                .with_committed_metadata(Some(text(&commit.metadata)));
            topics.entry(&commit.partition.topic).or_default().insert(row.partition_index, row);
        }
        let topic = |(name, rows): (&str, BTreeMap<_, _>)| {
            OffsetCommitRequestTopic::default()
                .with_name(text(name).into())
                .with_partitions(rows.into_values().collect())
        };
        topics.into_iter().map(topic).collect()
    }

    /// Settles each row by its own code. Returns an error for which rows were put back, if there is one.
    pub fn answered(&mut self, response: &OffsetCommitResponse, group: &str) -> Option<ResponseError> {
        let mut codes = BTreeMap::new();
        for topic in &response.topics {
            codes.extend(
                topic.partitions.iter().map(|row| ((topic.name.as_str(), row.partition_index), row.error_code)),
            );
        }
        let mut setback = None;
        for (Commit { partition, .. }, state) in self.rows().filter(|(_, state)| matches!(state, State::Sent)) {
            let code = codes.get(&(&*partition.topic, partition.partition));
            *state = match code
                .map_or(Some(ResponseError::UnknownServerError), |&code| ResponseError::try_from_code(code))
            {
                None => State::Done(Ok(())),
                Some(code) if concerns_member(code) => {
                    setback = Some(code);
                    State::Waiting
                }
                Some(code) => {
                    State::Done(Err(Error::broker(code, format_args!("commit {partition} for group {group}"))))
                }
            };
        }
        setback
    }

    /// The request in flight will get no answer.
    pub fn put_back(&mut self) {
        for (_, state) in self.rows().filter(|(_, state)| matches!(state, State::Sent)) {
            *state = State::Waiting;
        }
    }

    /// Refuses rows whose tenure has ended, and answers the callers that have nothing left to wait for.
    pub fn sweep(&mut self, tenures: &Tenures) {
        for (commit, state) in self.rows() {
            if matches!(state, State::Waiting) && !tenures.is_live(commit.tenure) {
                let message = format!("did not commit {}: the tenure has ended", commit.partition);
                *state = State::Done(Err(Error::new(ErrorKind::Closed, message)));
            }
        }
        let is_over = |caller: &mut Caller| {
            caller.reply.is_closed() || caller.rows.iter().all(|(_, state)| matches!(state, State::Done(_)))
        };
        for Caller { rows, reply } in self.0.extract_if(.., is_over) {
            let result = |(_, state)| if let State::Done(result) = state { Some(result) } else { None };
            let _ = reply.send(rows.into_iter().filter_map(result).collect());
        }
    }

    fn rows(&mut self) -> impl Iterator<Item = &mut (Commit, State)> {
        self.0.iter_mut().flat_map(|caller| &mut caller.rows)
    }
}

/// Whether an error is about the member or the coordinator, and not about the row.
fn concerns_member(code: ResponseError) -> bool {
    use ResponseError::*;
    match code {
        UnknownTopicOrPartition | UnknownTopicId => false,
        RebalanceInProgress | StaleMemberEpoch | FencedInstanceId => true,
        code => is_fence(code) || code.is_retriable(),
    }
}
