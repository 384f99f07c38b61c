//! What each of a group's topics should look like, and what to say when it does not.

use std::fmt;

use klamm_client::admin::NewTopic;

use super::retention;
use super::shape::{Role, Shape};

/// Room for the format's headers, and for a payload that compresses less well than it did at the source.
const HEADROOM_BYTES: i64 = 64 * 1024;

/// Something wrong with a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Whether a pipeline refuses to start.
    pub fatal: bool,
    /// What is wrong, and what it can cost.
    pub problem: String,
    /// The command or setting that mends it.
    pub fix: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; to mend it: {}", self.problem, self.fix)
    }
}

/// The `kafka-topics` command that creates `topic`.
pub fn create_command(topic: &NewTopic, servers: &str) -> String {
    let NewTopic { name, partitions, replication, configs } = topic;
    let configs: String = configs.iter().map(|(name, value)| format!(" --config {name}={value}")).collect();
    let size = format!("--partitions {partitions} --replication-factor {replication}");
    format!("kafka-topics --bootstrap-server {servers} --create --topic {name} {size}{configs}")
}

impl Shape {
    pub(crate) fn unreadable(&self, servers: &str) -> Finding {
        let name = &self.name;
        let problem = format!("the properties of {name} cannot be read, so its retention and size limit go unchecked");
        let grant = format!("--add --allow-principal User:NAME --operation DescribeConfigs --topic {name}");
        Finding {
            fatal: false,
            problem,
            fix: format!("if the service has DescribeConfigs, kafka-acls --bootstrap-server {servers} {grant}"),
        }
    }
}

impl Role {
    /// The topic to create. `dlq` is `None` for the DLQ itself.
    pub fn plan(self, name: &str, source: &Shape, dlq: Option<&Shape>) -> NewTopic {
        let mut configs = vec![
            ("cleanup.policy", "delete".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("max.message.bytes", message_bytes(source).max(dlq.map_or(0, Shape::message_bytes)).to_string()),
            ("retention.bytes", "-1".to_owned()),
        ];
        configs.extend(source.number("min.insync.replicas").map(|least| ("min.insync.replicas", least.to_string())));
        let configs = configs.into_iter().map(|(name, value)| (name.to_owned(), value));
        let configs = configs.chain(retention::configs(self.retention(dlq))).collect();
        let partitions = dlq.unwrap_or(source).partitions;
        NewTopic { name: name.to_owned(), partitions, replication: source.replication, configs }
    }

    pub fn check(self, topic: &Shape, source: &Shape, dlq: Option<&Shape>, servers: &str) -> Vec<Finding> {
        let name = &topic.name;
        let mut findings = Vec::new();
        let mut set = |fatal, problem: String, setting: String| {
            let fix =
                format!("kafka-configs --bootstrap-server {servers} --alter --topic {name} --add-config {setting}");
            findings.push(Finding { fatal, problem, fix });
        };
        if topic.is_compacted() {
            let problem =
                format!("{name} is compacted, so it would refuse records with no key and drop those that share one");
            set(true, problem, "cleanup.policy=delete".into());
        }
        let wanted = message_bytes(source);
        if let Some(bytes) =
            topic.number("max.message.bytes").filter(|bytes| *bytes < wanted && !source.configs.is_empty())
        {
            let problem =
                format!("{name} takes {bytes} bytes, too little headroom for the largest records of {}", source.name);
            set(false, problem, format!("max.message.bytes={wanted}"));
        }
        let cost = match self {
            Self::Dlq(_) => "a dead letter may expire while it is pending",
            Self::Ledger => "an entry may expire before the dead letter that it closes, which is then pending again",
            Self::Deferred => "a deferred record may expire while it waits",
            Self::Parked(_) => "a parked record may expire before it is processed",
        };
        if let Some(ms) = topic.retention().filter(|ms| *ms < self.least_retention(dlq)) {
            let good =
                retention::configs(self.retention(dlq)).into_iter().map(|(name, value)| format!("{name}={value}"));
            set(false, format!("{name} has retention.ms={ms}, so {cost}"), good.collect::<Vec<_>>().join(","));
        }
        if let Some(bytes) = topic.number("retention.bytes").filter(|bytes| *bytes >= 0) {
            set(false, format!("{name} has retention.bytes={bytes}, so {cost}"), "retention.bytes=-1".into());
        }
        if let Some(dlq) = dlq.filter(|dlq| self == Self::Ledger && dlq.partitions != topic.partitions) {
            let (fewer, more) = if topic.partitions < dlq.partitions { (topic, dlq) } else { (dlq, topic) };
            let (few, count) = (&fewer.name, more.partitions);
            let problem = format!("{few} has fewer partitions than {}, so redrives are spread unevenly", more.name);
            let fix = format!("kafka-topics --bootstrap-server {servers} --alter --topic {few} --partitions {count}");
            findings.push(Finding { fatal: false, problem, fix });
        }
        findings.extend(topic.configs.is_empty().then(|| topic.unreadable(servers)));
        findings
    }
}

pub(super) fn check_source(source: &Shape, replayable: bool, servers: &str) -> Option<Finding> {
    if source.configs.is_empty() {
        return Some(source.unreadable(servers));
    }
    (replayable && source.is_compacted()).then(|| Finding {
        fatal: false,
        problem: format!("{} is compacted, so a redrive may replay a value that a newer one has replaced", source.name),
        fix: "use `DeadLetters::informational()` or `DeadLetters::hold()`".into(),
    })
}

pub(crate) fn message_bytes(source: &Shape) -> i64 {
    source.message_bytes().saturating_add(HEADROOM_BYTES).min(i32::MAX.into())
}
