use kafka_protocol::messages::DeleteTopicsRequest;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::*;

use super::wire::code;
use crate::broker::brokers::Brokers;

pub(super) fn answer(brokers: &Brokers, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let results = request.topics.into_iter().chain(by_name).map(|wanted| {
        let name = match &wanted.name {
            Some(name) => Ok(name.to_string()),
            None => brokers.topics.lock().name_of(wanted.topic_id).map(str::to_owned),
        };
        let deleted = name.and_then(|name| brokers.delete_topic(&name));
        DeletableTopicResult::default()
            .with_name(wanted.name)
            .with_topic_id(wanted.topic_id)
            .with_error_code(code(&deleted))
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}
