use std::sync::atomic::Ordering;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use crate::broker::Restriction;
use crate::broker::brokers::Brokers;

/// A producer without transactions gets a new id each time, as it does from Kafka.
pub(super) fn answer(brokers: &Brokers, request: InitProducerIdRequest) -> InitProducerIdResponse {
    if request.transactional_id.is_some() {
        return InitProducerIdResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    }
    if brokers.restrictions.has(Restriction::NoProducerIds) {
        return InitProducerIdResponse::default().with_error_code(ResponseError::ClusterAuthorizationFailed.code());
    }
    InitProducerIdResponse::default().with_producer_id(brokers.next_producer_id.fetch_add(1, Ordering::Relaxed).into())
}
