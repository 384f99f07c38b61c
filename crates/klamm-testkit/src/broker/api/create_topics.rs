use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::*;

use super::wire::code_and_message;
use crate::broker::Settings;
use crate::broker::brokers::Brokers;
use crate::broker::refusal::Refusal;

pub(super) fn answer(brokers: &Brokers, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let results = request.topics.iter().map(|wanted| {
        let created = create(brokers, wanted, request.validate_only);
        let result = created.as_ref().cloned().unwrap_or_default().with_name(wanted.name.clone());
        let (code, message) = code_and_message(created);
        result.with_error_code(code).with_error_message(message)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn create(brokers: &Brokers, wanted: &CreatableTopic, validate_only: bool) -> Result<CreatableTopicResult, Refusal> {
    let mut topics = brokers.topics.lock();
    topics.check_name(&wanted.name)?;
    let mut settings = Settings::default();
    for config in &wanted.configs {
        brokers.restrictions.check_config(&config.name, config.value.as_deref())?;
        settings.set(&config.name, config.value.as_deref())?;
    }
    let partitions =
        if wanted.num_partitions == -1 { wanted.assignments.len().max(1) as i32 } else { wanted.num_partitions };
    let replication =
        if wanted.replication_factor == -1 { brokers.default_replication() } else { wanted.replication_factor };
    let topic = brokers.new_topic(partitions, replication, settings)?;
    let id = topic.id;
    if !validate_only {
        topics.insert(&wanted.name, topic);
    }
    Ok(CreatableTopicResult::default()
        .with_topic_id(id)
        .with_num_partitions(partitions)
        .with_replication_factor(replication))
}
