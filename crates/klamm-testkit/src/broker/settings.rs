//! A topic's configuration.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::refusal::Refusal;

/// Kafka's defaults, for the settings that the broker enforces or that clients read.
const DEFAULTS: [(&str, &str); 11] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("max.message.bytes", "1048588"),
    ("message.timestamp.after.max.ms", "3600000"),
    ("message.timestamp.before.max.ms", "9223372036854775807"),
    ("message.timestamp.type", "CreateTime"),
    ("min.insync.replicas", "1"),
    ("retention.bytes", "-1"),
    ("retention.ms", "604800000"),
    ("segment.bytes", "1073741824"),
    ("segment.ms", "604800000"),
];

/// What was set on a topic. Settings that the broker does not know are kept, and have no effect.
#[derive(Clone, Default)]
pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    /// `None` restores the default.
    pub(crate) fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), Refusal> {
        match value {
            Some(value) if value.parse::<i64>().is_err() && (name.ends_with(".ms") || name.ends_with(".bytes")) => {
                let message = format!("Invalid value {value} for configuration {name}: Not a number");
                return Err(Refusal(ResponseError::InvalidConfig, message));
            }
            Some(value) => self.0.insert(name.into(), value.into()),
            None => self.0.remove(name),
        };
        Ok(())
    }

    pub(crate) fn text(&self, name: &str) -> &str {
        let default = || DEFAULTS.iter().find(|default| default.0 == name).map_or("", |default| default.1);
        self.0.get(name).map_or_else(default, String::as_str)
    }

    pub(crate) fn number(&self, name: &str) -> i64 {
        self.text(name).parse().unwrap_or_default()
    }

    /// Each name and value, and whether it was set on the topic.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&str, &str, bool)> {
        let defaults = DEFAULTS.iter().filter(|default| !self.0.contains_key(default.0));
        let set = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str(), true));
        set.chain(defaults.map(|&(name, value)| (name, value, false)))
    }
}
