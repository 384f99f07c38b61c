//! Where bad records go.

use std::time::Duration;

use klamm_dlq::{Mode, Overrides};

/// Where a pipeline puts the records that it cannot handle.
///
/// By default each source topic has `{topic}.{group}.dlq` and `{topic}.{group}.retry`. In a name given here, `{topic}` and
/// `{group}` stand for the same; a pipeline with several source topics must use `{topic}`.
#[derive(Clone, Debug)]
pub struct DeadLetters {
    pub(crate) mode: Mode,
    pub(crate) expiry: Option<Duration>,
    names: Overrides,
}

impl Default for DeadLetters {
    fn default() -> Self {
        Self::replayable()
    }
}

impl DeadLetters {
    /// A dead letter queue, and a retry topic through which an operator can redrive from it. This is the default.
    pub fn replayable() -> Self {
        Self { mode: Mode::Replayable, expiry: None, names: Overrides::default() }
    }

    /// A dead letter queue alone, for streams whose order forbids replay, such as change capture.
    pub fn informational() -> Self {
        Self { mode: Mode::Informational, ..Self::replayable() }
    }

    /// No dead letter queue. A bad record blocks its partition until it passes or is [skipped](crate::Handle::skip).
    pub fn hold() -> Self {
        Self { mode: Mode::Hold, ..Self::replayable() }
    }

    /// Names the dead letter queue.
    #[must_use]
    pub fn topic(mut self, name: impl Into<String>) -> Self {
        self.names.dlq = Some(name.into());
        self
    }

    /// Names the retry topic.
    #[must_use]
    pub fn retry_topic(mut self, name: impl Into<String>) -> Self {
        self.names.retry = Some(name.into());
        self
    }

    /// Names the parking lot's topics, each of which is this and `.{seconds}s`.
    #[must_use]
    pub fn parked_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.names.parked = Some(prefix.into());
        self
    }

    /// Lets Kafka delete letters of this age, **pending ones too**.
    ///
    /// Without it a pending letter is kept for ever, and klamm removes closed ones after 30 days.
    #[must_use]
    pub fn expire_after(mut self, age: Duration) -> Self {
        self.expiry = Some(age);
        self
    }

    pub(crate) fn names_for(&self, topic: &str, group: &str) -> Overrides {
        let fill = |name: &Option<String>| Some(name.as_ref()?.replace("{topic}", topic).replace("{group}", group));
        Overrides { dlq: fill(&self.names.dlq), retry: fill(&self.names.retry), parked: fill(&self.names.parked) }
    }
}
