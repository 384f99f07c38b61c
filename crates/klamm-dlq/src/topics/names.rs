//! The names of a group's topics.

use std::time::Duration;

use klamm_client::error::{Error, ErrorKind, Result};

use crate::format::{MAX_NAME_BYTES, limit};

pub(super) const OVERRIDE: &str =
    "choose other names with `DeadLetters::topic(..)`, `.retry_topic(..)` and `.parked_prefix(..)`";

/// What a pipeline does with a bad record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// It has a DLQ and a retry topic.
    #[default]
    Replayable,
    /// It has a DLQ alone.
    Informational,
    /// It has neither, and holds the partition.
    Hold,
}

/// Names to use in place of the derived ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    /// In place of `{topic}.{group}.dlq`.
    pub dlq: Option<String>,
    /// In place of `{topic}.{group}.retry`.
    pub retry: Option<String>,
    /// In place of `{topic}.{group}.parked`, to which `.{seconds}s` is added.
    pub parked: Option<String>,
}

/// The topics that one group keeps beside one source topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topics {
    source: String,
    group: String,
    dlq: Option<String>,
    retry: Option<String>,
    parked_prefix: String,
    parked: Vec<(Duration, String)>,
    retired: Vec<(Duration, String)>,
    expiry: Option<Duration>,
}

impl Topics {
    /// Derives the names, and refuses those that Kafka would.
    pub fn derive(topic: &str, group: &str, overrides: &Overrides, mode: Mode, delays: &[Duration]) -> Result<Self> {
        let name = |given: &Option<String>, end| given.clone().unwrap_or_else(|| format!("{topic}.{group}.{end}"));
        let parked = name(&overrides.parked, "parked");
        let topics = Self {
            source: topic.to_owned(),
            group: group.to_owned(),
            dlq: (mode != Mode::Hold).then(|| name(&overrides.dlq, "dlq")),
            retry: (mode == Mode::Replayable).then(|| name(&overrides.retry, "retry")),
            parked: delays.iter().map(|delay| (*delay, format!("{parked}.{}s", delay.as_secs()))).collect(),
            parked_prefix: parked,
            retired: Vec::new(),
            expiry: None,
        };
        topics.check(mode).map_err(|problem| Error::new(ErrorKind::Config, problem))?;
        Ok(topics)
    }

    /// Lets Kafka delete letters of this age, pending or not.
    #[must_use]
    pub fn expiring_after(self, expiry: Option<Duration>) -> Self {
        Self { expiry, ..self }
    }

    /// The delay that `topic` is named for, if it is a parked topic that the parking lot no longer has.
    pub fn retired_delay(&self, topic: &str) -> Option<Duration> {
        let seconds = topic.strip_prefix(&self.parked_prefix)?.strip_prefix('.')?.strip_suffix('s')?;
        let delay = Duration::from_secs(seconds.parse().ok()?);
        self.parked.iter().all(|(_, name)| name != topic).then_some(delay)
    }

    /// Adds a parked topic that is only drained.
    pub fn add_retired(&mut self, delay: Duration, topic: &str) {
        self.retired.push((delay, topic.to_owned()));
    }

    fn check(&self, mode: Mode) -> Result<(), String> {
        if mode != Mode::Hold && self.group.len() > limit::GROUP {
            return Err(format!(
                "a dead letter names its group in at most {} bytes; shorten the group id",
                limit::GROUP
            ));
        }
        if mode == Mode::Hold && !self.parked.is_empty() {
            return Err("a parking lot ends in the DLQ, and `DeadLetters::hold()` has none; drop one of them".into());
        }
        if let Some([(delay, _), _]) = self.parked.array_windows().find(|[(_, first), (_, next)]| first == next) {
            return Err(format!("the parking lot has two delays of {} s; each needs its own topic", delay.as_secs()));
        }
        let mut taken = vec![self.source.as_str()];
        for name in self.dlq.iter().chain(&self.retry).chain(self.parked.iter().map(|(_, name)| name)) {
            check_name(name).map_err(|problem| format!("{problem}; {OVERRIDE}"))?;
            if let Some(other) = taken.iter().find(|other| other.replace('.', "_") == name.replace('.', "_")) {
                return Err(format!(
                    "Kafka takes {name} and {other} for one topic, but each has its own job; {OVERRIDE}"
                ));
            }
            taken.push(name);
        }
        Ok(())
    }

    /// The source topic.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The group.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The dead letter queue, unless the mode is [`Mode::Hold`].
    pub fn dlq(&self) -> Option<&str> {
        self.dlq.as_deref()
    }

    /// The retry topic, if the mode is [`Mode::Replayable`].
    pub fn retry(&self) -> Option<&str> {
        self.retry.as_deref()
    }

    /// Each delay of the parking lot, and its topic.
    pub fn parked(&self) -> &[(Duration, String)] {
        &self.parked
    }

    /// The same for earlier delays, whose topics may still have records.
    pub fn retired(&self) -> &[(Duration, String)] {
        &self.retired
    }

    /// Every topic that the group has beside its source.
    pub fn all(&self) -> impl Iterator<Item = &str> {
        let parked = self.parked.iter().chain(&self.retired).map(|(_, name)| name.as_str());
        self.dlq().into_iter().chain(self.retry()).chain(parked)
    }

    /// Those of them that the group consumes: all but the DLQ.
    pub fn read_back(&self) -> impl Iterator<Item = &str> {
        self.all().filter(|name| Some(*name) != self.dlq())
    }

    /// The topic that has the DLQ's ledger, or will have.
    pub(crate) fn ledger(&self) -> Option<String> {
        self.retry.clone().or_else(|| self.dlq().map(ledger_name))
    }

    pub(super) fn expiry(&self) -> Option<Duration> {
        self.expiry
    }
}

/// Where a DLQ with no retry topic keeps its markers.
pub(crate) fn ledger_name(dlq: &str) -> String {
    format!("{dlq}.ledger")
}

/// Whether a topic is named as those are that a group keeps beside its source.
pub fn is_side_name(name: &str) -> bool {
    let Some((stem, end)) = name.rsplit_once('.') else { return false };
    let is_delay = end.strip_suffix('s').is_some_and(|seconds| seconds.parse::<u64>().is_ok());
    match end {
        "dlq" | "retry" | "deferred" | "changelog" => true,
        // Users have ledgers of their own.
        "ledger" => ["dlq", "dlt", "DLQ", "DLT"].iter().any(|queue| stem.ends_with(queue)),
        _ => is_delay && stem.ends_with(".parked"),
    }
}

/// Says why Kafka would refuse a topic of this name, if it would.
pub fn check_name(name: &str) -> Result<(), String> {
    let why = match name.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-".contains(*c)) {
        Some(odd) => format!("it contains {odd:?}, and only letters, digits, '.', '_' and '-' are allowed"),
        None if name.len() > MAX_NAME_BYTES => format!("it has {} characters, over {MAX_NAME_BYTES}", name.len()),
        None if matches!(name, "" | "." | "..") => "it is empty or reserved".to_owned(),
        None => return Ok(()),
    };
    Err(format!("Kafka would refuse the topic name {name:?}: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn derive(group: &str, overrides: &Overrides) -> Result<Topics> {
        Topics::derive("payments", group, overrides, Mode::Replayable, &[Duration::from_secs(300)])
    }

    #[test]
    fn names_never_change() {
        let topics = derive("notifier", &Overrides::default()).unwrap();
        assert_eq!((topics.dlq(), topics.retry()), (Some("payments.notifier.dlq"), Some("payments.notifier.retry")));
        assert_eq!(topics.parked()[0].1, "payments.notifier.parked.300s");
        let names =
            |mode| Topics::derive("t", "g", &Overrides::default(), mode, &[]).map(|t| (t.dlq, t.retry)).unwrap();
        assert_eq!(names(Mode::Informational), (Some("t.g.dlq".into()), None));
        assert_eq!(names(Mode::Hold), (None, None));
    }

    #[test]
    fn a_name_that_kafka_would_refuse_is_refused_with_the_override_that_mends_it() {
        let overrides = Overrides { dlq: Some("d".into()), retry: Some("r".into()), parked: Some("p".into()) };
        for (group, why) in [("my group", "contains ' '"), (&"g".repeat(240), "253 characters")] {
            let error = derive(group, &Overrides::default()).unwrap_err().to_string();
            assert!(error.contains(why) && error.contains("DeadLetters::topic"), "{error}");
            assert_eq!(derive(group, &overrides).unwrap().parked()[0].1, "p.300s");
        }
    }

    #[test]
    fn one_topic_cannot_have_two_jobs() {
        for name in ["payments", "payments_g_retry"] {
            let error = derive("g", &Overrides { dlq: Some(name.into()), ..Overrides::default() }).unwrap_err();
            assert!(error.to_string().contains("for one topic"), "{error}");
        }
        let delays = [Duration::from_millis(1100), Duration::from_millis(1900)];
        let error = Topics::derive("t", "g", &Overrides::default(), Mode::Replayable, &delays).unwrap_err();
        assert!(error.to_string().contains("two delays of 1 s"), "{error}");
    }
}
