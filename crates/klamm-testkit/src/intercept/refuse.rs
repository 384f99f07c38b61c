//! Responses that carry an error code where Kafka would put it.

use std::io;

use bytes::Bytes;
use kafka_protocol::messages::*;

use super::backend::Backend;
use super::{Api, Request};
use crate::frame::{self, invalid};

/// Fails all that `request` names.
pub(super) fn request(request: &Request, code: i16) -> io::Result<Bytes> {
    match request.api() {
        Api::Produce => {
            let topics = request.typed::<ProduceRequest>()?.topic_data.iter().map(|t| produced(t, code)).collect();
            request.reply(&ProduceResponse::default().with_responses(topics))
        }
        Api::Fetch => {
            let topics = request.typed::<FetchRequest>()?.topics.iter().map(|t| fetched(t, code)).collect();
            request.reply(&FetchResponse::default().with_responses(topics))
        }
        Api::ListOffsets => request.reply(&list_offsets(request.typed()?, code)),
        Api::OffsetCommit => request.reply(&offset_commit(request.typed()?, code)),
        Api::OffsetFetch => request.reply(&offset_fetch(request.typed()?, code)),
        Api::FindCoordinator => request.reply(&find_coordinator(request.typed()?, code)),
        Api::CreateTopics => {
            let refuse = |topic: create_topics_request::CreatableTopic| {
                create_topics_response::CreatableTopicResult::default().with_name(topic.name).with_error_code(code)
            };
            let topics = request.typed::<CreateTopicsRequest>()?.topics.into_iter().map(refuse).collect();
            request.reply(&CreateTopicsResponse::default().with_topics(topics))
        }
        Api::DescribeConfigs => {
            let refuse = |resource: describe_configs_request::DescribeConfigsResource| {
                describe_configs_response::DescribeConfigsResult::default()
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name)
                    .with_error_code(code)
            };
            let results = request.typed::<DescribeConfigsRequest>()?.resources.into_iter().map(refuse).collect();
            request.reply(&DescribeConfigsResponse::default().with_results(results))
        }
        Api::JoinGroup => request.reply(&JoinGroupResponse::default().with_error_code(code)),
        Api::SyncGroup => request.reply(&SyncGroupResponse::default().with_error_code(code)),
        Api::Heartbeat => request.reply(&HeartbeatResponse::default().with_error_code(code)),
        Api::LeaveGroup => request.reply(&LeaveGroupResponse::default().with_error_code(code)),
        Api::ConsumerGroupHeartbeat => request.reply(&ConsumerGroupHeartbeatResponse::default().with_error_code(code)),
        Api::InitProducerId => request.reply(&InitProducerIdResponse::default().with_error_code(code)),
        Api::AddPartitionsToTxn => request.reply(&add_partitions(request.typed()?, code)),
        Api::AddOffsetsToTxn => request.reply(&AddOffsetsToTxnResponse::default().with_error_code(code)),
        Api::TxnOffsetCommit => request.reply(&txn_offset_commit(request.typed()?, code)),
        Api::EndTxn => request.reply(&EndTxnResponse::default().with_error_code(code)),
        Api::ApiVersions => request.reply(&ApiVersionsResponse::default().with_error_code(code)),
        Api::Metadata => request.reply(&MetadataResponse::default().with_error_code(code)),
        api => Err(invalid(format!("Action::Error does not cover {api:?}; use Action::Cut"))),
    }
}

/// Fails one topic of a Produce or Fetch, and lets the backend serve the rest.
pub(super) async fn topic(
    request: &Request,
    name: &str,
    code: i16,
    backend: &mut impl Backend,
) -> io::Result<Option<Bytes>> {
    let (id, version) = (request.topic_id(name), request.version());
    let is_it = |other: &TopicName, other_id| other.as_str() == name || (other.is_empty() && Some(other_id) == id);
    match request.api() {
        Api::Produce if id.is_some() => {
            let mut rest = request.typed::<ProduceRequest>()?;
            let refused = rest.topic_data.extract_if(.., |t| is_it(&t.name, t.topic_id)).map(|t| produced(&t, code));
            let refused: Vec<_> = refused.collect();
            let response = backend.call(&request.with_body(&rest)?).await?;
            let add = |response: &mut ProduceResponse| response.responses.extend(refused);
            response.map(|frame| frame::edit_response(frame, version, add)).transpose()
        }
        Api::Fetch if id.is_some() => {
            // Kafka answers at once when any partition has an error.
            let mut rest = request.typed::<FetchRequest>()?.with_max_wait_ms(0);
            let refused = rest.topics.extract_if(.., |t| is_it(&t.topic, t.topic_id)).map(|t| fetched(&t, code));
            let refused: Vec<_> = refused.collect();
            let response = backend.call(&request.with_body(&rest)?).await?;
            let add = |response: &mut FetchResponse| response.responses.extend(refused);
            response.map(|frame| frame::edit_response(frame, version, add)).transpose()
        }
        _ => backend.call(request).await,
    }
}

fn produced(topic: &produce_request::TopicProduceData, code: i16) -> produce_response::TopicProduceResponse {
    use produce_response::*;
    let refused = PartitionProduceResponse::default().with_error_code(code).with_base_offset(-1);
    TopicProduceResponse::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.topic_id)
        .with_partition_responses(topic.partition_data.iter().map(|p| refused.clone().with_index(p.index)).collect())
}

fn fetched(topic: &fetch_request::FetchTopic, code: i16) -> fetch_response::FetchableTopicResponse {
    use fetch_response::*;
    let refused = PartitionData::default().with_error_code(code).with_high_watermark(-1);
    FetchableTopicResponse::default()
        .with_topic(topic.topic.clone())
        .with_topic_id(topic.topic_id)
        .with_partitions(topic.partitions.iter().map(|p| refused.clone().with_partition_index(p.partition)).collect())
}

fn list_offsets(request: ListOffsetsRequest, code: i16) -> ListOffsetsResponse {
    use list_offsets_response::*;
    let refused = ListOffsetsPartitionResponse::default().with_error_code(code);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|p| refused.clone().with_partition_index(p.partition_index));
        ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

fn offset_commit(request: OffsetCommitRequest, code: i16) -> OffsetCommitResponse {
    use offset_commit_response::*;
    let refused = OffsetCommitResponsePartition::default().with_error_code(code);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|p| refused.clone().with_partition_index(p.partition_index));
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

fn add_partitions(request: AddPartitionsToTxnRequest, code: i16) -> AddPartitionsToTxnResponse {
    use add_partitions_to_txn_response::*;
    let refused = AddPartitionsToTxnPartitionResult::default().with_partition_error_code(code);
    let topics = request.v3_and_below_topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| refused.clone().with_partition_index(index));
        AddPartitionsToTxnTopicResult::default().with_results_by_partition(partitions.collect()).with_name(topic.name)
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
}

fn txn_offset_commit(request: TxnOffsetCommitRequest, code: i16) -> TxnOffsetCommitResponse {
    use txn_offset_commit_response::*;
    let refused = TxnOffsetCommitResponsePartition::default().with_error_code(code);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|p| refused.clone().with_partition_index(p.partition_index));
        TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

fn offset_fetch(request: OffsetFetchRequest, code: i16) -> OffsetFetchResponse {
    let refused = offset_fetch_response::OffsetFetchResponseGroup::default().with_error_code(code);
    let groups = request.groups.into_iter().map(|group| refused.clone().with_group_id(group.group_id));
    OffsetFetchResponse::default().with_error_code(code).with_groups(groups.collect())
}

fn find_coordinator(request: FindCoordinatorRequest, code: i16) -> FindCoordinatorResponse {
    if request.coordinator_keys.is_empty() {
        return FindCoordinatorResponse::default().with_error_code(code).with_node_id(BrokerId(-1)).with_port(-1);
    }
    let refused = find_coordinator_response::Coordinator::default().with_error_code(code).with_node_id(BrokerId(-1));
    let coordinators = request.coordinator_keys.into_iter().map(|key| refused.clone().with_key(key));
    FindCoordinatorResponse::default().with_coordinators(coordinators.collect())
}
