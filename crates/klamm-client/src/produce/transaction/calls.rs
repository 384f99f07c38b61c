//! A transaction's requests to the two coordinators.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ApiVersionsRequest, EndTxnRequest, InitProducerIdRequest,
    TransactionalId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::Request;

use super::machine::{Answer, Call, Identity, Version};
use super::part::Part;
use crate::cluster::{Cluster, topic_name};
use crate::config::Engine;
use crate::coordinator::{Link, has_moved};
use crate::error::{Error, ErrorKind, Result};
use crate::group::{Commit, Member, by_topic, millis, text};
use crate::partition::TopicPartition;

/// The newest versions that mean version 1 of the protocol. A broker offers later ones even where it has not finalized them.
const LAST_ADD_PARTITIONS: i16 = 3;
const LAST_OFFSET_COMMIT: i16 = 4;
const LAST_END: i16 = 4;
/// The first version of TxnOffsetCommit that names the member, so that the group can refuse a zombie.
const FENCED_BY_GROUP: i16 = 3;

/// The coordinator stores a request as one batch, which it refuses past 1 MiB by default.
const ROWS_PER_REQUEST: usize = 1000;
/// The least time that a call gets. With less, a busy coordinator would look like a dead one.
const MIN_PATIENCE: Duration = Duration::from_secs(5);

/// A call's failure, with the parts that are to blame for it.
pub(super) struct Failed {
    pub error: Error,
    pub culprits: BTreeMap<usize, Error>,
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self { error, culprits: BTreeMap::new() }
    }
}

impl Failed {
    /// Fails if there is any culprit.
    pub fn check(culprits: BTreeMap<usize, Error>) -> Result<(), Self> {
        culprits.values().next().cloned().map_or(Ok(()), |error| Err(Self { error, culprits }))
    }
}

pub(super) struct Calls {
    link: Link,
    /// Apart from the member's own connections, which a join can block.
    group: Option<Arc<Link>>,
}

/// Fails if this user cannot write transactions under `id`. It changes nothing, and disturbs no producer that has the id.
pub async fn check_transactions(cluster: &Cluster, id: &str) -> Result<()> {
    let calls = Calls::new(cluster, id)?;
    // The right is checked before the producer id, which is nobody's.
    let request = EndTxnRequest::default().with_transactional_id(calls.id()).with_producer_id(i64::MAX.into());
    let ask = || async {
        calls.features().await?;
        let answer = send(&calls.link, &request, LAST_END).await?;
        calls.check(answer.error_code, "use").await
    };
    match crate::admin::retry(cluster, MIN_PATIENCE, ask).await {
        Err(error) if error.code() == Some(InvalidProducerIdMapping) => Ok(()),
        Err(error) if error.is_retriable() => Err(unavailable(&error)),
        result => result,
    }
}

impl Calls {
    pub fn new(cluster: &Cluster, id: &str) -> Result<Self> {
        if cluster.settings().engine == Engine::Rskafka {
            return Err(Error::new(
                ErrorKind::Config,
                "the rskafka engine has no transactions; set klamm.engine=native",
            ));
        }
        Ok(Self { link: Link::to_transaction(cluster, &id.into()), group: None })
    }

    pub fn jitter(&self, pause: Duration) -> Duration {
        self.link.cluster.env().jitter(pause)
    }

    /// Makes one of the two calls that need no transaction.
    pub async fn identify(&self, call: Call) -> Result<Answer> {
        if call == Call::Features { self.features().await.map(Answer::Version) } else { self.init().await }
    }

    async fn features(&self) -> Result<Version> {
        let connection = self.link.cluster.any().await?;
        let is_offered = connection.version::<AddPartitionsToTxnRequest>().is_ok()
            && connection.version::<EndTxnRequest>().is_ok()
            && connection.version::<TxnOffsetCommitRequest>().is_ok_and(|version| version >= FENCED_BY_GROUP);
        if !is_offered {
            let message = "this broker has no transactions, or none that a group can fence, as Kafka's have since 2.5";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let mut request = ApiVersionsRequest::default();
        if connection.version::<ApiVersionsRequest>()? >= 3 {
            request.client_software_name = "klamm".into();
            request.client_software_version = env!("CARGO_PKG_VERSION").into();
        }
        let offer = connection.send(&request).await?;
        Error::check(offer.error_code, "read the cluster's features")?;
        let level = offer.finalized_features.iter().find(|feature| &*feature.name == "transaction.version");
        let is_second =
            level.is_some_and(|it| it.max_version_level >= 2) && connection.version::<EndTxnRequest>()? > LAST_END;
        Ok(if is_second { Version::Two } else { Version::One })
    }

    async fn init(&self) -> Result<Answer> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id()))
            .with_transaction_timeout_ms(millis(self.link.cluster.settings().transaction_timeout))
            .with_producer_id((-1).into())
            .with_producer_epoch(-1);
        let answer = send(&self.link, &request, i16::MAX).await?;
        self.check(answer.error_code, "take").await.map_err(|error| match error.code() {
            Some(InvalidTransactionTimeout) => {
                error.adding("set transaction.timeout.ms to the broker's transaction.max.timeout.ms or less")
            }
            _ => error,
        })?;
        Ok(Answer::Identity(answer.producer_id.0, answer.producer_epoch))
    }

    /// Gives the partitions that are refused for what they are.
    pub async fn add_partitions(
        &self,
        identity: Identity,
        partitions: &BTreeSet<TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, Error>> {
        let topics = by_topic(partitions).into_iter().map(|(name, indexes)| {
            AddPartitionsToTxnTopic::default().with_name(topic_name(name)).with_partitions(indexes)
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id())
            .with_v3_and_below_producer_id(identity.producer_id.into())
            .with_v3_and_below_producer_epoch(identity.epoch)
            .with_v3_and_below_topics(topics.collect());
        let answer = send(&self.link, &request, LAST_ADD_PARTITIONS).await?;
        let rows = answer.results_by_topic_v3_and_below.iter().flat_map(|topic| {
            let name = |index| TopicPartition::new(topic.name.as_str(), index);
            topic.results_by_partition.iter().map(move |row| (name(row.partition_index), row.partition_error_code))
        });
        let codes: BTreeMap<_, _> = rows.collect();
        let mut refused = BTreeMap::new();
        let mut other = 0;
        for partition in partitions {
            match row(&codes, partition) {
                Some(code) if concerns_topic(code) => {
                    refused.insert(partition.clone(), Error::broker(code, format_args!("write to {partition}")));
                }
                Some(code) => other = code.code(),
                None => {}
            }
        }
        self.check(if refused.is_empty() { other } else { 0 }, "add partitions under").await.map(|()| refused)
    }

    pub async fn add_offsets(&self, identity: Identity, member: &Member) -> Result<()> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(identity.producer_id.into())
            .with_producer_epoch(identity.epoch)
            .with_group_id(text(member.group()).into());
        self.check(send(&self.link, &request, i16::MAX).await?.error_code, "add offsets under").await
    }

    /// This is the only call that the group checks, so every transaction makes it.
    pub async fn commit_offsets(&mut self, identity: Identity, member: &Member, parts: &[Part]) -> Result<(), Failed> {
        let id = self.id();
        let link = &**self.group.get_or_insert_with(|| Link::to_group(&self.link.cluster, member.group()));
        let standing = member.standing();
        let commits = commits(parts);
        let ended = commits.iter().filter(|(_, commit)| !standing.tenures.contains(&commit.tenure));
        Failed::check(BTreeMap::from_iter(ended.map(|&(index, commit)| {
            (index, Error::new(ErrorKind::Closed, format!("did not commit {}: the tenure has ended", commit.partition)))
        })))?;

        let mut culprits = BTreeMap::new();
        for commits in commits.chunks(ROWS_PER_REQUEST) {
            let request = TxnOffsetCommitRequest::default()
                .with_transactional_id(id.clone())
                .with_producer_id(identity.producer_id.into())
                .with_producer_epoch(identity.epoch)
                .with_group_id(text(member.group()).into())
                .with_member_id(standing.member.clone())
                .with_generation_id(standing.generation)
                .with_group_instance_id(standing.instance_id.as_deref().map(text))
                .with_topics(offsets(commits));
            let newest = if identity.version == Version::One { LAST_OFFSET_COMMIT } else { i16::MAX };
            let answer = send(link, &request, newest).await?;
            let rows = answer.topics.iter().flat_map(|topic| {
                let name = |index| TopicPartition::new(topic.name.as_str(), index);
                topic.partitions.iter().map(move |row| (name(row.partition_index), row.error_code))
            });
            let codes: BTreeMap<_, _> = rows.collect();
            for &(index, commit) in commits {
                let Some(code) = row(&codes, &commit.partition) else { continue };
                let error = Error::broker(code, format_args!("commit {} for group {}", commit.partition, link.key));
                if !concerns_topic(code) {
                    if has_moved(code) {
                        link.reset().await;
                    }
                    return Err(error.into());
                }
                culprits.insert(index, error);
            }
        }
        Failed::check(culprits)
    }

    pub async fn end(&self, identity: Identity) -> Result<Answer> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(identity.producer_id.into())
            .with_producer_epoch(identity.epoch)
            .with_committed(true);
        let is_first = identity.version == Version::One;
        let answer = send(&self.link, &request, if is_first { LAST_END } else { i16::MAX }).await?;
        self.check(answer.error_code, "commit under").await?;
        // When the epochs have run out, the id is another too.
        Ok(if is_first { Answer::Done } else { Answer::Identity(answer.producer_id.0, answer.producer_epoch) })
    }

    fn id(&self) -> TransactionalId {
        text(&self.link.key).into()
    }

    async fn check(&self, code: i16, doing: &str) -> Result<()> {
        if ResponseError::try_from_code(code).is_some_and(has_moved) {
            self.link.reset().await;
        }
        Error::check(code, format_args!("{doing} the transactional id {}", self.link.key))
    }
}

/// One row is enough, since the others may have been overwritten or deleted.
pub(super) async fn check(member: &Member, parts: &[Part]) -> Result<Answer> {
    let commits = commits(parts);
    let partitions: Vec<_> = commits.iter().map(|(_, commit)| commit.partition.clone()).collect();
    let stored = member.committed(&partitions).await?;
    let mut rows = stored.into_iter().zip(commits);
    Ok(Answer::IsCommitted(rows.any(|(stored, (_, commit))| stored.is_some_and(|it| it.metadata == commit.metadata))))
}

async fn send<R: Request>(link: &Link, request: &R, newest: i16) -> Result<R::Response> {
    let patience = MIN_PATIENCE.max(link.cluster.settings().transaction_timeout / 2);
    let late = |_| Error::new(ErrorKind::Network, format_args!("{link} did not answer within {patience:.0?}"));
    let answer = async {
        let connection = link.connection().await?;
        let sent = connection.send_as(request, connection.version::<R>()?.min(newest), Duration::ZERO);
        tokio::time::timeout(patience, sent).await.map_err(late)?
    };
    let answer = answer.await;
    if answer.is_err() {
        link.reset().await;
    }
    answer
}

/// Each with the index of its part.
fn commits(parts: &[Part]) -> Vec<(usize, &Commit)> {
    parts.iter().enumerate().flat_map(|(index, part)| part.commits.iter().map(move |commit| (index, commit))).collect()
}

fn offsets(commits: &[(usize, &Commit)]) -> Vec<TxnOffsetCommitRequestTopic> {
    let mut topics = BTreeMap::<&str, Vec<_>>::new();
    for (_, commit) in commits {
        let row = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(commit.partition.partition)
            .with_committed_offset(commit.position.offset)
            .with_committed_leader_epoch(commit.position.epoch)
            .with_committed_metadata(Some(text(&commit.metadata)));
        topics.entry(&commit.partition.topic).or_default().push(row);
    }
    let topic = |(name, rows)| TxnOffsetCommitRequestTopic::default().with_name(topic_name(name)).with_partitions(rows);
    topics.into_iter().map(topic).collect()
}

/// A partition that an answer leaves out has failed.
fn row(codes: &BTreeMap<TopicPartition, i16>, partition: &TopicPartition) -> Option<ResponseError> {
    codes.get(partition).map_or(Some(UnknownServerError), |&code| ResponseError::try_from_code(code))
}

fn concerns_topic(code: ResponseError) -> bool {
    matches!(code, UnknownTopicOrPartition | UnknownTopicId | TopicAuthorizationFailed | OffsetMetadataTooLarge)
}

pub(super) fn unavailable(last: &Error) -> Error {
    let error = last.clone().about("transactions are not available");
    match last.code() {
        Some(CoordinatorNotAvailable) => error.adding(
            "on a cluster of under three brokers, lower transaction.state.log.replication.factor and \
             transaction.state.log.min.isr",
        ),
        _ => error,
    }
}
