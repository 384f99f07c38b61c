use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::*;

use super::wire::{code, text};
use crate::broker::brokers::Brokers;

/// The resource type of a topic.
pub(super) const TOPIC: i8 = 2;

// Where a value comes from.
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

pub(super) fn answer(brokers: &Brokers, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let results = request.resources.into_iter().map(|wanted| {
        let configs = if wanted.resource_type == TOPIC { describe(brokers, &wanted) } else { Ok(Vec::new()) };
        DescribeConfigsResult::default()
            .with_resource_type(wanted.resource_type)
            .with_resource_name(wanted.resource_name)
            .with_error_code(code(&configs))
            .with_configs(configs.unwrap_or_default())
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn describe(
    brokers: &Brokers,
    wanted: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, ResponseError> {
    let keys = wanted.configuration_keys.as_deref().unwrap_or_default();
    let mut topics = brokers.topics.lock();
    let all = topics.get(&wanted.resource_name)?.settings.all();
    let configs = all.filter(|(name, ..)| keys.is_empty() || keys.iter().any(|key| key == *name));
    let describe = |(name, value, is_set)| {
        DescribeConfigsResourceResult::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
            .with_config_source(if is_set { SET_ON_TOPIC } else { DEFAULT })
    };
    Ok(configs.map(describe).collect())
}
