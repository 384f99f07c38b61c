//! klamm's own engine, on `kafka-protocol`'s messages.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, InitProducerIdRequest, ProduceRequest, TransactionalId};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use uuid::Uuid;

use super::idle::Idle;
use super::interface::{Engine, Fetch, Fetched, Read, Target, Write, by_topic};
use super::session::{self, Session};
use crate::batch::{Compression, Sequence};
use crate::cluster::{Cluster, topic_name};
use crate::config::Address;
use crate::connection::Connection;
use crate::error::{Error, ErrorKind, Result};

/// Later versions of Fetch and of Produce name a topic by its id.
const LAST_VERSION_BY_NAME: i16 = 12;

const ACKS_ALL: i16 = -1;

pub(crate) struct Native {
    cluster: Cluster,
    idle: Idle<(String, u16), Connection>,
    /// By broker and series.
    sessions: Mutex<BTreeMap<(i32, u64), Session>>,
}

/// How an answer names a partition.
type Key<'a> = (Uuid, &'a str, i32);

fn key(target: &Target, version: i16) -> Key<'_> {
    let (name, index) = (&*target.partition.topic, target.partition.partition);
    if version > LAST_VERSION_BY_NAME { (target.topic_id, "", index) } else { (Uuid::nil(), name, index) }
}

fn newest(by_id: bool) -> i16 {
    if by_id { i16::MAX } else { LAST_VERSION_BY_NAME }
}

fn saturate(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

fn request(fetch: &Fetch, session: Option<&mut Session>) -> FetchRequest {
    let mut request = FetchRequest::default()
        .with_max_wait_ms(saturate(fetch.wait.as_millis()))
        .with_min_bytes(1)
        .with_max_bytes(saturate(fetch.max_bytes))
        .with_isolation_level(fetch.is_committed.into())
        .with_rack_id(fetch.rack.clone().unwrap_or_default().into());
    let (reads, forgotten) = match session {
        Some(session) => {
            let changes = session.changes(&fetch.reads);
            request.session_id = session.id;
            request.session_epoch = session.epoch;
            changes
        }
        None => (fetch.reads.iter().collect(), Vec::new()),
    };
    let partition = |read: &&Read| {
        FetchPartition::default()
            .with_partition(read.target.partition.partition)
            .with_current_leader_epoch(read.leader_epoch)
            .with_fetch_offset(read.offset)
            .with_partition_max_bytes(saturate(fetch.partition_bytes))
    };
    let topics = by_topic(&reads, |read| &read.target).into_iter().map(|(target, reads)| {
        FetchTopic::default()
            .with_topic(topic_name(&target.partition.topic))
            .with_topic_id(target.topic_id)
            .with_partitions(reads.into_iter().map(partition).collect())
    });
    let forgotten = by_topic(&forgotten, |target| target).into_iter().map(|(target, all)| {
        ForgottenTopic::default()
            .with_topic(topic_name(&target.partition.topic))
            .with_topic_id(target.topic_id)
            .with_partitions(all.iter().map(|it| it.partition.partition).collect())
    });
    request.with_topics(topics.collect()).with_forgotten_topics_data(forgotten.collect())
}

impl Native {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), idle: Idle::new(), sessions: Mutex::default() }
    }

    /// Returns the answer and the version that was spoken, which is at most `newest`.
    async fn send<R: Request>(
        &self,
        broker: i32,
        request: &R,
        newest: i16,
        wait: Duration,
    ) -> Result<(R::Response, i16)> {
        let brokers = self.cluster.brokers();
        self.idle.retain(|(host, port)| brokers.values().any(|live| (&live.host, &live.port) == (host, port)));
        let Address { host, port } = self.cluster.address(broker)?;
        let address = (host, port);
        let connection = match std::iter::from_fn(|| self.idle.take(&address)).find(|idle| !idle.is_closed()) {
            Some(connection) => connection,
            None => self.cluster.dial(&address.0, port).await?,
        };
        let version = connection.version::<R>()?.min(newest);
        let answer = connection.send_as(request, version, wait).await?;
        self.idle.put(address, connection);
        Ok((answer, version))
    }

    async fn try_fetch(&self, fetch: &Fetch) -> Result<Vec<Result<Fetched>>> {
        let series = fetch.series.map(|series| (fetch.broker, series));
        // It is put back only with an answer, since any other end leaves its epoch in doubt.
        let mut session = series.and_then(|series| self.sessions.lock().remove(&series));
        if series.is_some() && fetch.reads.len() >= session::LEAST_PARTITIONS {
            session.get_or_insert_default();
        }
        let by_id = fetch.reads.iter().all(|read| !read.target.topic_id.is_nil());
        let (answer, version, is_incremental) = loop {
            let request = request(fetch, session.as_mut());
            let (answer, version) = self.send(fetch.broker, &request, newest(by_id), fetch.wait).await?;
            let is_incremental = request.session_epoch > 0;
            match &mut session {
                // A broker evicts sessions as it likes.
                Some(session) if is_incremental && answer.error_code != 0 => session.restart(),
                _ => break (answer, version, is_incremental),
            }
        };
        Error::check(answer.error_code, format_args!("fetch from broker {}", fetch.broker))?;

        let found: BTreeMap<Key<'_>, _> = (answer.responses.iter())
            .flat_map(|topic| topic.partitions.iter().map(move |data| (topic, data)))
            .map(|(topic, data)| ((topic.topic_id, topic.topic.as_str(), data.partition_index), data))
            .collect();
        // A broker that throttles a fetch leaves its partitions out too, whatever they have.
        let is_whole = is_incremental && answer.throttle_time_ms == 0;
        let fetched = |read: &Read| match found.get(&key(&read.target, version)) {
            Some(data) => {
                let fetched = Self::fetched(read, data, fetch.is_committed);
                session.iter_mut().for_each(|session| session.note(&read.target.partition, fetched.as_ref().ok()));
                fetched
            }
            None => Ok(session
                .as_ref()
                .filter(|_| is_whole)
                .map(|it| it.unchanged(&read.target.partition))
                .unwrap_or_default()),
        };
        let fetched = fetch.reads.iter().map(fetched).collect();
        if let Some((series, mut session)) = series.zip(session) {
            session.advance(answer.session_id);
            self.sessions.lock().insert(series, session);
        }
        Ok(fetched)
    }

    fn fetched(read: &Read, data: &PartitionData, committed: bool) -> Result<Fetched> {
        Error::check(data.error_code, format_args!("fetch {} at offset {}", read.target.partition, read.offset))?;
        let known = |offset: i64| (offset >= 0).then_some(offset);
        let aborted = data.aborted_transactions.iter().flatten().filter(|_| committed);
        Ok(Fetched {
            records: data.records.clone().unwrap_or_default(),
            aborted: aborted.map(|aborted| (aborted.first_offset, aborted.producer_id.0)).collect(),
            log_start: known(data.log_start_offset),
            end: known(data.last_stable_offset).filter(|_| committed).or(known(data.high_watermark)),
            referral: Some(data.preferred_read_replica.0).filter(|replica| *replica >= 0),
            hides_records: committed && (0..data.high_watermark).contains(&data.last_stable_offset),
        })
    }

    /// As [`Engine::produce`], under a transactional id and in a version up to the one beside it.
    pub(crate) async fn produce_in(
        &self,
        transaction: Option<(&str, i16)>,
        broker: i32,
        writes: &[Write],
    ) -> Vec<Result<i64>> {
        self.try_produce(transaction, broker, writes).await.unwrap_or_else(|error| vec![Err(error); writes.len()])
    }

    async fn try_produce(
        &self,
        transaction: Option<(&str, i16)>,
        broker: i32,
        writes: &[Write],
    ) -> Result<Vec<Result<i64>>> {
        let partition = |write: &Write| {
            PartitionProduceData::default()
                .with_index(write.target.partition.partition)
                .with_records(Some(write.batch.bytes().clone()))
        };
        let topics = by_topic(writes, |write| &write.target).into_iter().map(|(target, writes)| {
            TopicProduceData::default()
                .with_name(topic_name(&target.partition.topic))
                .with_topic_id(target.topic_id)
                .with_partition_data(writes.into_iter().map(partition).collect())
        });
        // The broker gives up on its replicas before we give up on it, so that we hear why.
        let request = ProduceRequest::default()
            .with_transactional_id(transaction.map(|(id, _)| TransactionalId(id.to_owned().into())))
            .with_acks(ACKS_ALL)
            .with_timeout_ms(saturate(self.cluster.settings().request_timeout.as_millis() * 3 / 4))
            .with_topic_data(topics.collect());
        let by_id = writes.iter().all(|write| !write.target.topic_id.is_nil());
        let newest = newest(by_id).min(transaction.map_or(i16::MAX, |(_, newest)| newest));
        let (answer, version) = self.send(broker, &request, newest, Duration::ZERO).await?;
        let found: BTreeMap<Key<'_>, _> = (answer.responses.iter())
            .flat_map(|topic| topic.partition_responses.iter().map(move |result| (topic, result)))
            .map(|(topic, result)| ((topic.topic_id, topic.name.as_str(), result.index), result))
            .collect();
        let outcome = |Write { target, .. }: &Write| {
            let Target { partition, .. } = target;
            let silent =
                || Error::new(ErrorKind::Protocol, format_args!("broker {broker} said nothing of {partition}"));
            let result = found.get(&key(target, version)).ok_or_else(silent)?;
            Error::check(result.error_code, format_args!("write to {partition}")).map(|()| result.base_offset).map_err(
                |error| {
                    let culprit =
                        result.record_errors.first().and_then(|error| error.batch_index_error_message.as_deref());
                    error.quoting(culprit.or(result.error_message.as_deref()))
                },
            )
        };
        Ok(writes.iter().map(outcome).collect())
    }
}

impl Engine for Native {
    fn admit<'a>(&'a self, _: &'a [&'a str]) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn shares_fetches(&self) -> bool {
        true
    }

    fn connect(&self, broker: i32) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if let Ok(Address { host, port }) = self.cluster.address(broker)
                && !self.idle.knows(&(host.clone(), port))
                && let Ok(connection) = self.cluster.dial(&host, port).await
            {
                self.idle.put((host, port), connection);
            }
        })
    }

    fn fetch<'a>(&'a self, fetch: &'a Fetch) -> BoxFuture<'a, Vec<Result<Fetched>>> {
        Box::pin(async move { self.try_fetch(fetch).await.unwrap_or_else(|error| vec![Err(error); fetch.reads.len()]) })
    }

    fn codec(&self, wanted: Compression) -> Compression {
        wanted
    }

    fn identity(&self) -> BoxFuture<'_, Result<Sequence>> {
        Box::pin(async {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            let answer = self.cluster.any().await?.send(&request.with_transaction_timeout_ms(i32::MAX)).await?;
            Error::check(answer.error_code, "get a producer id").map_err(|error| match error.kind() {
                ErrorKind::Authorization => error.adding(
                    "it takes Write on a topic or IdempotentWrite on the cluster, and on MSK with IAM the action \
                     kafka-cluster:WriteDataIdempotently",
                ),
                _ => error,
            })?;
            Ok(Sequence { producer_id: answer.producer_id.0, producer_epoch: answer.producer_epoch, first: 0 })
        })
    }

    fn produce<'a>(&'a self, broker: i32, writes: &'a [Write]) -> BoxFuture<'a, Vec<Result<i64>>> {
        Box::pin(self.produce_in(None, broker, writes))
    }
}
