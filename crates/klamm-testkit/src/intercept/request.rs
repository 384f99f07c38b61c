//! What a rule may learn of a request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request as Typed, StrBytes};
use klamm_client::connection::decode;
use uuid::Uuid;

use crate::frame::{self, invalid};

macro_rules! apis {
    ($($name:ident)*) => {
        /// The kind of a request, by its name in Kafka's protocol guide.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Api {
            $(#[doc = concat!("`", stringify!($name), "`")] $name,)*
            /// Any other. A later release may give such a request a name of its own.
            #[doc(hidden)]
            Other,
        }

        impl Api {
            fn of(key: ApiKey) -> Self {
                match key {
                    $(ApiKey::$name => Self::$name,)*
                    _ => Self::Other,
                }
            }
        }
    };
}

apis! {
    Produce Fetch ListOffsets Metadata OffsetCommit OffsetFetch FindCoordinator JoinGroup Heartbeat LeaveGroup SyncGroup
    DescribeGroups ListGroups ApiVersions CreateTopics DeleteTopics DeleteRecords InitProducerId OffsetForLeaderEpoch
    DescribeConfigs CreatePartitions IncrementalAlterConfigs ConsumerGroupHeartbeat AddPartitionsToTxn AddOffsetsToTxn
    TxnOffsetCommit EndTxn DescribeProducers ConsumerGroupDescribe
}

/// A request on its way to a broker.
#[derive(Clone)]
pub struct Request {
    api: Api,
    header: RequestHeader,
    frame: Bytes,
    body: Bytes,
    broker: i32,
    group: Option<StrBytes>,
    partitions: Vec<Named>,
}

#[derive(Clone, Debug)]
struct Named {
    topic: Arc<str>,
    topic_id: Uuid,
    partition: i32,
    offset: Option<i64>,
}

impl Request {
    pub(crate) fn parse(frame: Bytes, broker: i32, names: &BTreeMap<Uuid, Arc<str>>) -> io::Result<Self> {
        let &[a, b, c, d, ..] = &frame[..] else { return Err(invalid("a request with no header")) };
        let (key, version) = (ApiKey::try_from(i16::from_be_bytes([a, b])), i16::from_be_bytes([c, d]));
        let mut body = frame.clone();
        let header_version = key.map_or(1, |key| key.request_header_version(version));
        let header = decode::<RequestHeader>(&mut body, header_version).map_err(invalid)?;
        let api = key.map_or(Api::Other, Api::of);
        let mut request = Self { api, header, frame, body, broker, group: None, partitions: Vec::new() };
        // A version that is newer than we know may still be good for a broker behind a proxy.
        request.summarize(names).ok();
        Ok(request)
    }

    fn summarize(&mut self, names: &BTreeMap<Uuid, Arc<str>>) -> io::Result<()> {
        let mut partitions = Vec::new();
        let mut add = |name: &TopicName, topic_id: Uuid, each: &mut dyn Iterator<Item = (i32, Option<i64>)>| {
            let known = names.get(&topic_id).filter(|_| name.is_empty());
            let topic = known.cloned().unwrap_or_else(|| name.as_str().into());
            partitions.extend(each.map(|(partition, offset)| Named {
                topic: topic.clone(),
                topic_id,
                partition,
                offset,
            }));
        };
        let nil = Uuid::nil();
        let mut group = None;
        match self.api {
            Api::Produce => self.typed::<ProduceRequest>()?.topic_data.iter().for_each(|t| {
                add(&t.name, t.topic_id, &mut t.partition_data.iter().map(|p| (p.index, None)));
            }),
            Api::Fetch => self.typed::<FetchRequest>()?.topics.iter().for_each(|t| {
                add(&t.topic, t.topic_id, &mut t.partitions.iter().map(|p| (p.partition, Some(p.fetch_offset))));
            }),
            Api::ListOffsets => self.typed::<ListOffsetsRequest>()?.topics.iter().for_each(|t| {
                add(&t.name, nil, &mut t.partitions.iter().map(|p| (p.partition_index, None)));
            }),
            Api::OffsetCommit => {
                let commit = self.typed::<OffsetCommitRequest>()?;
                for t in &commit.topics {
                    add(&t.name, nil, &mut t.partitions.iter().map(|p| (p.partition_index, Some(p.committed_offset))));
                }
                group = Some(commit.group_id.0);
            }
            Api::TxnOffsetCommit => {
                let commit = self.typed::<TxnOffsetCommitRequest>()?;
                for t in &commit.topics {
                    add(&t.name, nil, &mut t.partitions.iter().map(|p| (p.partition_index, Some(p.committed_offset))));
                }
                group = Some(commit.group_id.0);
            }
            Api::OffsetFetch => {
                let fetch = self.typed::<OffsetFetchRequest>()?;
                let old = fetch.topics.iter().flatten().map(|t| (&t.name, &t.partition_indexes));
                let new = fetch.groups.iter().flat_map(|g| g.topics.iter().flatten());
                for (name, indexes) in old.chain(new.map(|t| (&t.name, &t.partition_indexes))) {
                    add(name, nil, &mut indexes.iter().map(|&index| (index, None)));
                }
                group = Some(fetch.groups.first().map_or(&fetch.group_id, |first| &first.group_id).0.clone());
            }
            Api::FindCoordinator => {
                let find = self.typed::<FindCoordinatorRequest>()?;
                group = (find.key_type == 0).then(|| find.coordinator_keys.into_iter().next().unwrap_or(find.key));
            }
            Api::JoinGroup => group = Some(self.typed::<JoinGroupRequest>()?.group_id.0),
            Api::SyncGroup => group = Some(self.typed::<SyncGroupRequest>()?.group_id.0),
            Api::Heartbeat => group = Some(self.typed::<HeartbeatRequest>()?.group_id.0),
            Api::LeaveGroup => group = Some(self.typed::<LeaveGroupRequest>()?.group_id.0),
            Api::ConsumerGroupHeartbeat => group = Some(self.typed::<ConsumerGroupHeartbeatRequest>()?.group_id.0),
            _ => {}
        }
        (self.group, self.partitions) = (group, partitions);
        Ok(())
    }

    /// The kind of request.
    pub fn api(&self) -> Api {
        self.api
    }

    /// The version of that kind.
    pub fn version(&self) -> i16 {
        self.header.request_api_version
    }

    /// The broker that it was sent to.
    pub fn broker(&self) -> i32 {
        self.broker
    }

    /// The sender's `client.id`.
    pub fn client_id(&self) -> &str {
        self.header.client_id.as_deref().unwrap_or_default()
    }

    /// The consumer group, in a request for or to a coordinator.
    pub fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    /// The partitions that a Produce, Fetch, ListOffsets, OffsetCommit, TxnOffsetCommit or OffsetFetch names.
    pub fn partitions(&self) -> Vec<(&str, i32)> {
        self.partitions.iter().map(|named| (&*named.topic, named.partition)).collect()
    }

    /// Whether [`partitions`](Self::partitions) has this one.
    pub fn names(&self, topic: &str, partition: i32) -> bool {
        self.find(topic, partition).is_some()
    }

    /// Whether [`partitions`](Self::partitions) has any of this topic.
    pub fn names_topic(&self, topic: &str) -> bool {
        self.topic_id(topic).is_some()
    }

    /// The offset that a Fetch asks for, or an OffsetCommit or TxnOffsetCommit commits, in this partition.
    pub fn offset(&self, topic: &str, partition: i32) -> Option<i64> {
        self.find(topic, partition)?.offset
    }

    /// Every partition that has an [`offset`](Self::offset), with it.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        self.partitions.iter().filter_map(|named| Some((&*named.topic, named.partition, named.offset?)))
    }

    fn find(&self, topic: &str, partition: i32) -> Option<&Named> {
        self.partitions.iter().find(|named| &*named.topic == topic && named.partition == partition)
    }

    /// Nil in a version that names topics by name.
    pub(crate) fn topic_id(&self, topic: &str) -> Option<Uuid> {
        self.partitions.iter().find(|named| &*named.topic == topic).map(|named| named.topic_id)
    }

    /// The whole request, if it is an `R`.
    #[doc(hidden)]
    pub fn decode<R: Typed>(&self) -> Option<R> {
        (self.key() == R::KEY).then(|| self.typed().ok())?
    }

    /// Its header and body, as sent.
    #[doc(hidden)]
    pub fn frame(&self) -> &Bytes {
        &self.frame
    }

    /// The id that its response must repeat.
    pub(crate) fn correlation_id(&self) -> i32 {
        self.header.correlation_id
    }

    pub(crate) fn key(&self) -> i16 {
        self.header.request_api_key
    }

    pub(crate) fn typed<R: Typed>(&self) -> io::Result<R> {
        decode(&mut self.body.clone(), self.version()).map_err(invalid)
    }

    /// This request with another body.
    pub(crate) fn with_body(&self, body: &impl Encodable) -> io::Result<Self> {
        let header = self.frame.len() - self.body.len();
        let mut frame = BytesMut::from(&self.frame[..header]);
        body.encode(&mut frame, self.version()).map_err(invalid)?;
        let frame = frame.freeze();
        Ok(Self { body: frame.slice(header..), frame, ..self.clone() })
    }

    /// The frame that answers this request.
    pub(crate) fn reply(&self, response: &(impl Encodable + HeaderVersion)) -> io::Result<Bytes> {
        frame::encode_response(self.correlation_id(), self.version(), response)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} v{} from {:?} to broker {}", self.api, self.version(), self.client_id(), self.broker)?;
        self.partitions.iter().try_for_each(|named| write!(f, " {}[{}]", named.topic, named.partition))
    }
}
