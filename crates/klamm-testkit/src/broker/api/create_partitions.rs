use kafka_protocol::messages::CreatePartitionsRequest;
use kafka_protocol::messages::create_partitions_response::*;

use super::wire::code_and_message;
use crate::broker::brokers::Brokers;

pub(super) fn answer(brokers: &Brokers, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let results = request.topics.into_iter().map(|wanted| {
        let (code, message) = code_and_message(brokers.change(|topics| {
            let topic = topics.get(&wanted.name)?;
            topic.check_growth(wanted.count)?;
            if !request.validate_only {
                topic.grow(wanted.count, brokers.count());
            }
            Ok(())
        }));
        CreatePartitionsTopicResult::default().with_name(wanted.name).with_error_code(code).with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
