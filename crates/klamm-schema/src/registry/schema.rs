//! What can be asked of the registry, and the schema that it answers with.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::verdict::clip;
use crate::{SchemaId, Unavailable};

/// The language of a schema.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Format {
    Avro,
    Json,
    Protobuf,
    Other(String),
}

impl Format {
    /// From the registry's `schemaType`, which it leaves out for Avro.
    pub fn named(name: Option<&str>) -> Self {
        match name {
            None | Some("AVRO") => Self::Avro,
            Some("JSON") => Self::Json,
            Some("PROTOBUF") => Self::Protobuf,
            Some(other) => Self::Other(other.to_owned()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Avro => "AVRO",
            Self::Json => "JSON",
            Self::Protobuf => "PROTOBUF",
            Self::Other(name) => name,
        }
    }
}

/// A schema's mention of another: the name that it uses, and where that is registered.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Reference {
    pub name: String,
    pub subject: String,
    pub version: u32,
}

/// Stands for the version -1, by which a reference means the latest. Real ones count from 1.
pub(super) const LATEST: u32 = 0;

/// A schema that the program brings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Supplied {
    pub format: Format,
    pub text: Arc<str>,
    pub references: Vec<Reference>,
}

/// One lookup. Each carries its subject, because the registry picks the context from it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Query {
    pub subject: String,
    pub wanted: Wanted,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wanted {
    Id(SchemaId),
    Latest,
    /// The latest, with those before it.
    History,
    Existing(Supplied),
    Registered(Supplied),
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = &self.subject;
        match &self.wanted {
            Wanted::Id(id) => write!(f, "fetch schema {id}"),
            Wanted::Latest => write!(f, "fetch the latest schema of subject {subject}"),
            Wanted::History => write!(f, "fetch the versions of subject {subject}"),
            Wanted::Existing(_) => write!(f, "find the encoder's schema under subject {subject}"),
            Wanted::Registered(_) => write!(f, "register the encoder's schema under subject {subject}"),
        }
    }
}

/// What the rules of a schema's data contract encrypt. klamm runs no rules.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Encryption {
    Nothing,
    Fields,
    Payload,
}

impl Encryption {
    /// From the registry's answer.
    pub fn of(answer: &serde_json::Value) -> Self {
        let enabled = |list| {
            let rules = answer["ruleSet"][list].as_array().into_iter().flatten();
            rules.filter(|rule| rule["disabled"] != true)
        };
        let has = |kind: &str| {
            enabled("domainRules").any(|rule| rule["type"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(kind)))
        };
        if enabled("encodingRules").next().is_some() || has("ENCRYPT_PAYLOAD") {
            Self::Payload
        } else if has("ENCRYPT") {
            Self::Fields
        } else {
            Self::Nothing
        }
    }
}

/// A registered schema, with all that it refers to.
pub(crate) struct Schema {
    pub id: SchemaId,
    pub guid: Option<SchemaId>,
    pub format: Format,
    pub text: Arc<str>,
    /// The name and text of each schema that it refers to, directly or not, leaves first.
    pub imports: Vec<(String, Arc<str>)>,
    /// The versions before it, oldest first, if they were asked for.
    pub earlier: Vec<Arc<Schema>>,
    pub(super) encryption: Encryption,
    pub(super) compiled: OnceLock<Result<Arc<dyn Any + Send + Sync>, String>>,
}

/// A library that panics on a schema has found fault with that schema, and not with a record or the process.
pub(crate) fn contain_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        clip(format_args!("a library panicked on it: {}", message.unwrap_or("no message")))
    })
}

impl Schema {
    /// The form that its format works with, built once for all partitions.
    ///
    /// The registry accepted this schema, so if we cannot use it the fault is not a record's.
    pub fn compiled<C: Any + Send + Sync>(
        &self,
        compile: impl FnOnce(&Self) -> Result<C, String>,
    ) -> Result<Arc<C>, Unavailable> {
        let compiled = self.compiled.get_or_init(|| Ok(Arc::new(contain_panic(|| compile(self))??))).clone();
        let compiled = compiled.map_err(|cause| self.unusable(&cause))?;
        compiled.downcast().map_err(|_| self.unusable("it is in another format"))
    }

    /// An encrypted payload is good, and would look like garbage. An encrypted field would pass for its value.
    pub fn check_readable(&self, allows_ciphertext: bool) -> Result<(), Unavailable> {
        match self.encryption {
            Encryption::Payload => Err(self.unusable("its encoding rules change the payload, and klamm runs no rules")),
            Encryption::Fields if !allows_ciphertext => Err(self.unusable(
                "its rules encrypt fields, and klamm runs no rules; add .allow_ciphertext() to take them as they are",
            )),
            Encryption::Fields | Encryption::Nothing => Ok(()),
        }
    }

    /// What should be encrypted must never be written in the clear.
    pub fn check_writable(&self) -> Result<(), Unavailable> {
        match self.encryption {
            Encryption::Fields => Err(self.unusable("its subject's rules encrypt fields, and klamm runs no rules")),
            Encryption::Payload | Encryption::Nothing => self.check_readable(false),
        }
    }

    pub fn unusable(&self, cause: &str) -> Unavailable {
        Unavailable::new(format_args!("cannot use {} schema {}: {cause}", self.format.name(), self.id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_while_compiling_is_an_error_of_the_schema_each_time_it_is_used() {
        let schema = Schema {
            id: 7.into(),
            guid: None,
            format: Format::Json,
            text: "{}".into(),
            imports: Vec::new(),
            earlier: Vec::new(),
            encryption: Encryption::Nothing,
            compiled: OnceLock::new(),
        };
        for _ in 0..2 {
            let hold = schema.compiled::<()>(|_| panic!("out of range")).unwrap_err();
            assert_eq!(hold.to_string(), "cannot use JSON schema 7: a library panicked on it: out of range");
        }
    }
}
