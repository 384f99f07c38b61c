//! Which registered schema an encoder writes with, and how its payloads name it.

use std::sync::Arc;

use crate::asker::Asker;
use crate::framing::header_name;
use crate::registry::{Format, Query, Reference, Schema, Supplied, Wanted, topic_subject};
use crate::verdict::decoded;
use crate::{Output, SchemaId, Unavailable, Verdict};

/// Topics that one partition's encoder keeps at hand. They are searched one by one.
const MAX_TOPICS: usize = 128;

/// The subject that an encoder's schema is registered under. The first three are Confluent's strategies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubjectName {
    /// `{topic}-value`, or `{topic}-key`.
    #[default]
    Topic,
    /// The full name of the record or message, or a JSON Schema's `title`.
    Record,
    /// `{topic}-{record name}`.
    TopicRecord,
    /// This subject, whatever the topic.
    Exactly(String),
}

impl SubjectName {
    /// From the class that a Java program names in `value.subject.name.strategy`.
    fn of_class(class: &str, is_key: bool) -> Result<Self, Unavailable> {
        match class.rsplit('.').next() {
            Some("TopicNameStrategy") => Ok(Self::Topic),
            Some("RecordNameStrategy") => Ok(Self::Record),
            Some("TopicRecordNameStrategy") => Ok(Self::TopicRecord),
            _ => Err(Unavailable::new(format_args!(
                "{}.subject.name.strategy is {class}, which klamm does not have; give the encoder .subject(..)",
                if is_key { "key" } else { "value" }
            ))),
        }
    }
}

/// The options that every registry-backed decoder has.
macro_rules! reader_methods {
    () => {
        /// Reads under a schema whose rules encrypt fields, and gives those as ciphertext. Such a schema holds the
        /// partition otherwise.
        pub fn allow_ciphertext(mut self) -> Self {
            self.writers = self.writers.allowing_ciphertext();
            self
        }
    };
}
pub(crate) use reader_methods;

/// The options that every registry-backed encoder has.
macro_rules! target_methods {
    ($format:expr) => {
        /// Encodes with this schema, which must be registered already, in place of the subject's latest.
        pub fn schema(mut self, schema: impl AsRef<str>) -> Self {
            self.target.options().schema = Some(($format, schema.as_ref().into()));
            self
        }

        /// Says that the encoder's [`schema`](Self::schema) uses `name` for a version of another subject.
        pub fn reference(mut self, name: impl Into<String>, subject: impl Into<String>, version: u32) -> Self {
            let reference = $crate::registry::Reference { name: name.into(), subject: subject.into(), version };
            self.target.options().references.push(reference);
            self
        }

        /// Registers the encoder's [`schema`](Self::schema) if the subject lacks it.
        pub fn register(mut self) -> Self {
            self.target.options().register = true;
            self
        }

        /// Chooses the encoder's subject. The default is what `value.subject.name.strategy` or
        /// `key.subject.name.strategy` says, or else [`SubjectName::Topic`](crate::SubjectName::Topic).
        pub fn subject(mut self, subject: $crate::SubjectName) -> Self {
            self.target.options().subject = Some(subject);
            self
        }

        /// Writes the schema's GUID in a header, in place of a prefix. With a registry that has no GUIDs, writes its id.
        pub fn id_in_header(mut self) -> Self {
            self.target.options().in_header = true;
            self
        }
    };
}
pub(crate) use target_methods;

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub schema: Option<(Format, Arc<str>)>,
    pub references: Vec<Reference>,
    pub register: bool,
    pub subject: Option<SubjectName>,
    pub in_header: bool,
}

/// What a format makes of a schema for writing.
pub(crate) trait Prepared {
    /// What follows the schema id: Protobuf's message indexes.
    fn after_id(&self) -> &[u8] {
        &[]
    }
}

impl<C> Prepared for Arc<C> {}

#[derive(Clone)]
pub(crate) struct Target<P> {
    options: Options,
    known: Vec<Known<P>>,
    asker: Asker,
}

#[derive(Clone)]
struct Known<P> {
    topic: String,
    is_key: bool,
    id: SchemaId,
    framing: Vec<u8>,
    prepared: P,
}

impl<P> Default for Target<P> {
    fn default() -> Self {
        Self { options: Options::default(), known: Vec::new(), asker: Asker::default() }
    }
}

impl Options {
    /// `name_of` finds the record name, given the encoder's schema if it has one.
    fn query(
        &self,
        topic: &str,
        is_key: bool,
        strategy: Option<&str>,
        name_of: impl Fn(Option<&str>) -> Option<String>,
    ) -> Result<Query, Unavailable> {
        let record = || {
            name_of(self.schema.as_ref().map(|(_, text)| &**text)).ok_or_else(|| {
                Unavailable::new(
                    "this subject name, from .subject(..) or a subject.name.strategy property, needs a .schema(..) with a \
                     record name or title; or use SubjectName::Exactly",
                )
            })
        };
        let configured = || strategy.map_or(Ok(SubjectName::Topic), |class| SubjectName::of_class(class, is_key));
        let subject = match self.subject.clone().map_or_else(configured, Ok)? {
            SubjectName::Topic => topic_subject(topic, is_key),
            SubjectName::Record => record()?,
            SubjectName::TopicRecord => format!("{topic}-{}", record()?),
            SubjectName::Exactly(subject) => subject,
        };
        let supplied =
            self.schema.clone().map(|(format, text)| Supplied { format, text, references: self.references.clone() });
        let wanted = match supplied {
            Some(schema) if self.register => Wanted::Registered(schema),
            Some(schema) => Wanted::Existing(schema),
            None if self.register || !self.references.is_empty() => {
                return Err(Unavailable::new("an encoder with .register() or .reference(..) needs .schema(..) too"));
            }
            None => Wanted::Latest,
        };
        Ok(Query { subject, wanted })
    }
}

impl<P: Prepared> Target<P> {
    pub fn options(&mut self) -> &mut Options {
        self.known.clear();
        &mut self.options
    }

    pub fn check(&self, name_of: impl Fn(Option<&str>) -> Option<String>) -> Result<(), Unavailable> {
        self.options.query("", false, None, name_of).map(drop)
    }

    /// Finds the schema, and writes the framing.
    pub fn open(
        &mut self,
        out: &mut Output<'_>,
        format: Format,
        name_of: impl Fn(Option<&str>) -> Option<String>,
        prepare: impl FnOnce(&Schema) -> Result<P, Unavailable>,
    ) -> Verdict<(SchemaId, &P)> {
        let (topic, is_key) = (out.topic(), out.is_key());
        let index = match self.known.iter().position(|known| known.is_key == is_key && known.topic == topic) {
            Some(index) => index,
            None => {
                let strategy = out.registry().and_then(|registry| registry.strategy(is_key));
                let query = decoded!(Verdict::from(self.options.query(topic, is_key, strategy, name_of)));
                let schema = decoded!(self.asker.ask(out.registry(), query));
                if schema.format != format {
                    return Verdict::Unavailable(schema.unusable(&format!("the encoder writes {}", format.name())));
                }
                let prepared = decoded!(Verdict::from(schema.check_writable().and_then(|()| prepare(&schema))));
                let mut framing = Vec::new();
                schema.guid.filter(|_| self.options.in_header).unwrap_or(schema.id).write(&mut framing);
                framing.extend(prepared.after_id());
                if self.known.len() == MAX_TOPICS {
                    self.known.remove(0);
                }
                self.known.push(Known { topic: topic.to_owned(), is_key, id: schema.id, framing, prepared });
                self.known.len() - 1
            }
        };
        let known = &self.known[index];
        if self.options.in_header {
            out.header(header_name(is_key), Some(&known.framing));
        } else {
            out.buffer().extend_from_slice(&known.framing);
        }
        Verdict::Decoded((known.id, &known.prepared))
    }
}
