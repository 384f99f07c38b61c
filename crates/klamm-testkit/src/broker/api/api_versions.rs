use std::io;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request as Typed};

use crate::broker::Restriction;
use crate::broker::brokers::Brokers;
use crate::intercept::Request;
use crate::{coordinator, frame};

pub(super) fn answer(brokers: &Brokers, request: &Request) -> io::Result<Bytes> {
    let apis = [
        // Kafka 4 also claims version 0 without serving it, since librdkafka would otherwise not compress.
        offer::<ProduceRequest>().with_min_version(0),
        offer::<FetchRequest>(),
        // Later versions are for tiered storage.
        offer::<ListOffsetsRequest>().with_max_version(7),
        offer::<MetadataRequest>(),
        offer::<FindCoordinatorRequest>(),
        offer::<ApiVersionsRequest>(),
        offer::<CreateTopicsRequest>(),
        offer::<DeleteTopicsRequest>(),
        offer::<DeleteRecordsRequest>(),
        offer::<InitProducerIdRequest>(),
        offer::<OffsetForLeaderEpochRequest>(),
        offer::<DescribeConfigsRequest>(),
        offer::<CreatePartitionsRequest>(),
        offer::<IncrementalAlterConfigsRequest>(),
    ];
    let is_withheld =
        |key| key == DescribeConfigsRequest::KEY && brokers.restrictions.has(Restriction::NoDescribeConfigs);
    let apis = apis.into_iter().filter(|api| !is_withheld(api.api_key));
    let groups = coordinator::APIS.map(|(key, min, max)| range(key as i16, min, max));
    let response = ApiVersionsResponse::default().with_api_keys(apis.chain(groups).collect());
    if request.version() <= ApiVersionsRequest::VERSIONS.max {
        return request.reply(&response);
    }
    // A newer client learns from this which version to ask in.
    let response = response.with_error_code(ResponseError::UnsupportedVersion.code());
    frame::encode_response(request.correlation_id(), 0, &response)
}

fn offer<R: Typed>() -> ApiVersion {
    range(R::KEY, R::VERSIONS.min, R::VERSIONS.max)
}

fn range(key: i16, min: i16, max: i16) -> ApiVersion {
    ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max)
}
