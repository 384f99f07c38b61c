use kafka_protocol::ResponseError;
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::*;

use super::describe_configs::TOPIC;
use super::wire::code_and_message;
use crate::broker::brokers::Brokers;
use crate::broker::refusal::Refusal;

const SET: i8 = 0;
const DELETE: i8 = 1;

pub(super) fn answer(brokers: &Brokers, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let responses = request.resources.into_iter().map(|wanted| {
        let (code, message) = code_and_message(alter(brokers, &wanted, request.validate_only));
        AlterConfigsResourceResponse::default()
            .with_resource_type(wanted.resource_type)
            .with_resource_name(wanted.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn alter(brokers: &Brokers, wanted: &AlterConfigsResource, validate_only: bool) -> Result<(), Refusal> {
    if wanted.resource_type != TOPIC || wanted.configs.iter().any(|c| ![SET, DELETE].contains(&c.config_operation)) {
        return Err(Refusal(ResponseError::InvalidRequest, "This broker only sets and deletes topic configs.".into()));
    }
    let mut topics = brokers.topics.lock();
    let topic = topics.get(&wanted.resource_name)?;
    let mut settings = topic.settings.clone();
    for config in &wanted.configs {
        brokers.restrictions.check_config(&config.name, config.value.as_deref())?;
        settings.set(&config.name, config.value.as_deref().filter(|_| config.config_operation == SET))?;
    }
    if !validate_only {
        topic.settings = settings;
    }
    Ok(())
}
