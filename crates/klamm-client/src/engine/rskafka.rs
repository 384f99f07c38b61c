//! The engine on `rskafka`, which reads and writes one partition for each request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ::rskafka::BackoffConfig;
use ::rskafka::client::error::{Error as TheirError, ProtocolError, RequestError};
use ::rskafka::client::partition::{Compression as TheirCodec, PartitionClient, UnknownTopicHandling};
use ::rskafka::client::{ClientBuilder, Credentials, OauthBearerCredentials, SaslConfig};
use ::rskafka::record::{Record, RecordAndOffset};
use chrono::DateTime;
use futures_util::future::{BoxFuture, join_all};
use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::idle::Idle;
use super::interface::{Engine, Fetch, Fetched, Read, Target, Write};
use crate::admin;
use crate::batch::{BatchBuilder, BatchHeader, Compression, HeaderBuf, RecordRef, Sequence};
use crate::cluster::Cluster;
use crate::config::{self, Sasl};
use crate::connection::frame_limit;
use crate::error::{Error, ErrorKind, Result};
use crate::partition::TopicPartition;

const USE_NATIVE: &str = "set klamm.engine=native";

/// Records are packed into batches of about this size, so that the budget is taken and returned in steps.
const BATCH_BYTES: usize = 64 << 10;

/// A client is good for one partition of one topic, while one broker leads it from one address.
type Key = (TopicPartition, Uuid, String);

pub(super) struct Rskafka {
    cluster: Cluster,
    idle: Idle<Key, PartitionClient>,
}

fn refusal(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format_args!("the rskafka engine {what}")).adding(USE_NATIVE)
}

impl Rskafka {
    pub(super) fn new(cluster: &Cluster) -> Result<Self> {
        if cluster.settings().security.uses_tls() {
            return Err(refusal("has no TLS, which security.protocol asks for"));
        }
        if cluster.settings().compression == Compression::Zstd {
            return Err(refusal("cannot write zstd, which compression.type asks for"));
        }
        if cluster.env().is_simulated() {
            return Err(refusal("opens its own sockets, so it cannot reach a simulated cluster"));
        }
        Ok(Self { cluster: cluster.clone(), idle: Idle::new() })
    }

    async fn admit_all(&self, topics: &[&str]) -> Result<Vec<String>> {
        let mut warnings = vec![
            "the rskafka engine sorts headers by name and keeps only the last of each name, in dead letters too".into(),
            "the rskafka engine can deliver records of aborted transactions, and holds a partition at a marker".into(),
            "the rskafka engine is not idempotent: a write that is retried or throttled can be stored twice".into(),
        ];
        for topic in topics {
            let config = match admin::topic_config(&self.cluster, topic).await {
                Ok(config) => config,
                Err(error) => {
                    warnings.push(format!("the rskafka engine cannot check that {topic} uses CreateTime: {error}"));
                    continue;
                }
            };
            if config.get("message.timestamp.type").is_some_and(|kind| kind == "LogAppendTime") {
                return Err(refusal(format_args!("misreads the timestamps of {topic}, which uses LogAppendTime")));
            }
            if let Some(codec) =
                config.get("compression.type").filter(|codec| ["lz4", "zstd"].contains(&codec.as_str()))
            {
                return Err(refusal(format_args!("cannot read {codec}, which is the compression.type of {topic}")));
            }
        }
        Ok(warnings)
    }

    /// Makes one call with a deadline. A client that fails or runs late is dropped, and its sockets with it.
    async fn call<T>(
        &self,
        (broker, target): (i32, &Target),
        (doing, wait): (&str, Duration),
        call: impl AsyncFnOnce(&PartitionClient) -> Result<T, TheirError>,
    ) -> Result<T> {
        let doing = format!("{doing} {}", target.partition);
        let key = (target.partition.clone(), target.topic_id, self.cluster.address(broker)?.to_string());
        let attempt = async {
            let client = match self.idle.take(&key) {
                Some(client) => client,
                None => {
                    self.idle.retain(|(partition, ..)| *partition != key.0);
                    self.connect(&key).await?
                }
            };
            Ok((call(&client).await?, client))
        };
        let late =
            |_| Error::new(ErrorKind::Network, format_args!("could not {doing}: broker {broker} did not answer"));
        let outcome =
            tokio::time::timeout(self.cluster.settings().request_timeout + wait, attempt).await.map_err(late)?;
        let (answer, client) = outcome.map_err(|error| translate(&error, &doing))?;
        self.idle.put(key, client);
        Ok(answer)
    }

    async fn connect(&self, (partition, _, leader): &Key) -> Result<PartitionClient, TheirError> {
        let settings = self.cluster.settings();
        // With no deadline rskafka retries for ever. The caller does that, and can say why.
        let mut builder = ClientBuilder::new(vec![leader.clone()])
            .client_id(settings.client_id.as_str())
            .max_message_size(frame_limit(settings))
            .backoff_config(BackoffConfig { deadline: Some(Duration::ZERO), ..BackoffConfig::default() });
        if let Some(sasl) = self.cluster.sasl() {
            builder = builder.sasl_config(their_sasl(sasl));
        }
        let client = builder.build().await?;
        client.partition_client(&*partition.topic, partition.partition, UnknownTopicHandling::Error).await
    }

    async fn read(&self, fetch: &Fetch, read: &Read) -> Result<Fetched> {
        let ask = |bytes: usize, wait: Duration| {
            let (bytes, wait_ms) =
                (bytes.try_into().unwrap_or(i32::MAX), wait.as_millis().try_into().unwrap_or(i32::MAX));
            let call = async move |client: &PartitionClient| {
                client.fetch_records(read.offset, 1..bytes.saturating_add(1), wait_ms).await
            };
            self.call((fetch.broker, &read.target), ("fetch", wait), call)
        };
        let (mut records, mut end) = ask(fetch.max_bytes.min(fetch.partition_bytes), fetch.wait).await?;
        if records.is_empty() && read.offset < end {
            // rskafka does not say how far a batch reached that compaction has emptied, so look further.
            (records, end) = ask(self.cluster.settings().fetch_max_bytes, Duration::ZERO).await?;
        }
        Ok(Fetched { records: pack(&records).into(), end: Some(end), ..Fetched::default() })
    }

    async fn write(&self, broker: i32, write: &Write) -> Result<i64> {
        let batch = write.batch.open(usize::MAX)?;
        let records =
            batch.records().map(|record| their_record(&record?, &write.target)).collect::<Result<Vec<_>>>()?;
        let codec = match write.batch.compression() {
            Some(Compression::Gzip) => TheirCodec::Gzip,
            Some(Compression::Snappy) => TheirCodec::Snappy,
            _ => TheirCodec::NoCompression,
        };
        let call = async move |client: &PartitionClient| {
            client.produce(records, codec).await.map(|offsets| offsets.first().copied().unwrap_or(-1))
        };
        self.call((broker, &write.target), ("write to", Duration::ZERO), call).await
    }
}

impl Engine for Rskafka {
    fn admit<'a>(&'a self, topics: &'a [&'a str]) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(self.admit_all(topics))
    }

    fn shares_fetches(&self) -> bool {
        false
    }

    fn fetch<'a>(&'a self, fetch: &'a Fetch) -> BoxFuture<'a, Vec<Result<Fetched>>> {
        Box::pin(join_all(fetch.reads.iter().map(|read| self.read(fetch, read))))
    }

    fn codec(&self, wanted: Compression) -> Compression {
        match wanted {
            Compression::Lz4 => Compression::Snappy,
            Compression::Zstd => Compression::Gzip,
            other => other,
        }
    }

    fn identity(&self) -> BoxFuture<'_, Result<Sequence>> {
        Box::pin(async { Ok(Sequence::NONE) })
    }

    fn produce<'a>(&'a self, broker: i32, writes: &'a [Write]) -> BoxFuture<'a, Vec<Result<i64>>> {
        Box::pin(join_all(writes.iter().map(|write| self.write(broker, write))))
    }
}

fn their_sasl(sasl: &Sasl) -> SaslConfig {
    let credentials =
        |ours: &config::Credentials| Credentials::new(ours.username.clone(), ours.password.expose().into());
    match sasl {
        Sasl::Plain(ours) => SaslConfig::Plain(credentials(ours)),
        Sasl::ScramSha256(ours) => SaslConfig::ScramSha256(credentials(ours)),
        Sasl::ScramSha512(ours) => SaslConfig::ScramSha512(credentials(ours)),
        Sasl::OAuthBearer(oauth) => {
            let (bearer_kvs, oauth) = (oauth.extensions.clone(), oauth.clone());
            let callback = Arc::new(move || -> BoxFuture<'static, _> {
                let oauth = oauth.clone();
                Box::pin(async move { Ok(oauth.token().await?) })
            });
            SaslConfig::Oauthbearer(OauthBearerCredentials { callback, authz_id: None, bearer_kvs })
        }
    }
}

/// Refuses what rskafka would change, as a broker refuses a record, so that only its writer is held.
fn their_record(record: &RecordRef<'_>, target: &Target) -> Result<Record> {
    let refuse = |what| {
        let doing = format_args!("write {what} to {} with the rskafka engine", target.partition);
        Error::broker(ResponseError::InvalidRecord, doing).adding(USE_NATIVE)
    };
    let mut headers = BTreeMap::new();
    for (name, value) in record.headers {
        let name = String::from_utf8(name.to_vec()).map_err(|_| refuse("a header name that is not UTF-8"))?;
        if headers.insert(name, value.ok_or_else(|| refuse("a null header value"))?.to_vec()).is_some() {
            return Err(refuse("two headers of one name"));
        }
    }
    let timestamp = DateTime::from_timestamp_millis(record.timestamp).ok_or_else(|| refuse("this timestamp"))?;
    Ok(Record { key: record.key.map(Vec::from), value: record.value.map(Vec::from), headers, timestamp })
}

/// The records as batches on the wire, gaps included.
fn pack(mut records: &[RecordAndOffset]) -> Vec<u8> {
    let (mut packed, mut builder, mut headers) = (Vec::new(), BatchBuilder::new(), HeaderBuf::default());
    while let Some(first) = records.first() {
        let (base_offset, mut next) = (first.offset, first.offset);
        builder.clear();
        while builder.size() < BATCH_BYTES
            && let Some((RecordAndOffset { record, offset }, rest)) = records.split_first()
            && let Ok(gap) = u16::try_from(offset.wrapping_sub(next))
        {
            headers.clear();
            record.headers.iter().for_each(|(name, value)| headers.push(name, Some(value)));
            builder.skip(gap.into());
            let timestamp = record.timestamp.timestamp_millis();
            builder.push(timestamp, record.key.as_deref(), record.value.as_deref(), headers.as_headers());
            (next, records) = (offset.wrapping_add(1), rest);
        }
        let batch = builder.finish(Compression::None);
        let header = BatchHeader { base_offset, ..batch.header() };
        packed.extend_from_slice(batch.with_header(header).bytes());
    }
    packed
}

fn translate(error: &TheirError, doing: &str) -> Error {
    match error {
        TheirError::RetryFailed(::rskafka::BackoffError::DeadlineExceded { source, .. }) => match source.downcast_ref()
        {
            Some(cause) => translate(cause, doing),
            None => Error::new(ErrorKind::Network, format_args!("could not {doing}: {source}")),
        },
        TheirError::ServerError { protocol_error, .. } => Error::broker(code(*protocol_error), doing),
        TheirError::Request(RequestError::ReadError(_) | RequestError::ReadVersionedError(_)) => {
            let limits = "it cannot read lz4, zstd, transaction markers or null header values";
            Error::new(ErrorKind::Batch, format_args!("the rskafka engine could not {doing} ({error}): {limits}"))
                .adding(USE_NATIVE)
        }
        _ => Error::new(ErrorKind::Network, format_args!("could not {doing}: {error}")),
    }
}

/// rskafka does not export its errors' numbers, but it can make an error of each.
fn code(error: ProtocolError) -> ResponseError {
    let number = (-1..=i16::from(u8::MAX)).find(|number| ProtocolError::new(*number) == Some(error));
    number.and_then(ResponseError::try_from_code).unwrap_or(ResponseError::UnknownServerError)
}
