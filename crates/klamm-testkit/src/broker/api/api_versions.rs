use std::io;
use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request as Typed};

use crate::broker::Restriction;
use crate::broker::brokers::Brokers;
use crate::intercept::Request;
use crate::{coordinator, frame};

const LISTS_FEATURES: RangeInclusive<i16> = 3..=ApiVersionsRequest::VERSIONS.max;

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
        // Later versions are for brokers.
        offer::<AddPartitionsToTxnRequest>().with_max_version(3),
        offer::<AddOffsetsToTxnRequest>(),
        offer::<TxnOffsetCommitRequest>(),
        offer::<EndTxnRequest>(),
        offer::<DescribeProducersRequest>(),
        offer::<OffsetForLeaderEpochRequest>(),
        offer::<DescribeConfigsRequest>(),
        offer::<CreatePartitionsRequest>(),
        offer::<IncrementalAlterConfigsRequest>(),
    ];
    let apis = apis.into_iter().filter(|api| !brokers.restrictions.withholds(api.api_key));
    let groups = coordinator::APIS.map(|(key, min, max)| range(key as i16, min, max));
    let mut response = ApiVersionsResponse::default().with_api_keys(apis.chain(groups).collect());
    if LISTS_FEATURES.contains(&request.version()) && !brokers.restrictions.has(Restriction::TransactionVersion1) {
        let feature = FinalizedFeatureKey::default().with_name("transaction.version".into());
        response.finalized_features = vec![feature.with_min_version_level(2).with_max_version_level(2)];
        response.finalized_features_epoch = 0;
    }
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
