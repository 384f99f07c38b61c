use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::messages::find_coordinator_response::*;

use crate::broker::brokers::{Brokers, HOST};

/// The first broker that is up coordinates every group and transaction. They lose nothing when that changes.
pub(super) fn answer(brokers: &Brokers, request: FindCoordinatorRequest, version: i16) -> FindCoordinatorResponse {
    let (id, port) = brokers.live().next().unwrap_or((-1, -1));
    if version < 4 {
        return FindCoordinatorResponse::default().with_node_id(id.into()).with_host(HOST.into()).with_port(port);
    }
    let found = Coordinator::default().with_node_id(id.into()).with_host(HOST.into()).with_port(port);
    let coordinators = request.coordinator_keys.into_iter().map(|key| found.clone().with_key(key));
    FindCoordinatorResponse::default().with_coordinators(coordinators.collect())
}
