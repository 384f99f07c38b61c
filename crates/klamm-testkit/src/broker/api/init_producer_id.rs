use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use crate::broker::Restriction;
use crate::broker::brokers::Brokers;
use crate::broker::transactions::Host;

/// A producer without transactions gets a new id each time, as it does from Kafka.
pub(super) fn answer(brokers: &Brokers, request: InitProducerIdRequest) -> InitProducerIdResponse {
    if let Some(id) = &request.transactional_id {
        return match brokers.transactions.init(brokers, id, request.transaction_timeout_ms) {
            Ok((id, epoch)) => InitProducerIdResponse::default().with_producer_id(id.into()).with_producer_epoch(epoch),
            Err(error) => InitProducerIdResponse::default().with_error_code(error.code()),
        };
    }
    if brokers.restrictions.has(Restriction::NoProducerIds) {
        return InitProducerIdResponse::default().with_error_code(ResponseError::ClusterAuthorizationFailed.code());
    }
    InitProducerIdResponse::default().with_producer_id(brokers.new_producer_id().into())
}
