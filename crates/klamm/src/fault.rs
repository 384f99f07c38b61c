//! Why a record did not go through.

use std::fmt::{self, Display};

use klamm_dlq::mask_urls;
use klamm_schema::{Invalid, Unavailable};

use crate::Failure;

/// A fault's text is cut to this many characters in logs and status.
const MAX_DETAIL: usize = 500;

pub(crate) enum Fault {
    Invalid(Invalid),
    Failure(Failure),
    /// The downstream of its key alone is overloaded, and the key can wait for that.
    ForKey(Failure),
    Panic(String),
    Crash,
    /// With who asked for it, and why.
    Skipped(String),
    /// A decoder or an encoder can get no answer.
    Unavailable(Unavailable),
    /// Its output topic cannot be looked up.
    NoTopic(String),
    /// The broker will not take its output.
    Refused(String),
    /// A value that it set cannot be written to its changelog.
    Unstorable(String),
    /// Its window has closed.
    Late(String),
}

impl Fault {
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Invalid(invalid) => invalid.type_name(),
            Self::Failure(failure) | Self::ForKey(failure) => failure.type_name(),
            Self::Panic(_) => "Panic",
            Self::Crash => "Crash",
            Self::Skipped(_) => "Skipped",
            Self::Unavailable(_) => "Unavailable",
            Self::NoTopic(_) => "NoTopic",
            Self::Refused(_) => "OutputRefused",
            Self::Unstorable(_) => "StateRefused",
            Self::Late(_) => "Late",
        }
    }

    /// Whether `redact_errors` hides its text, since that may quote the record.
    pub fn may_quote_record(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::Failure(_) | Self::ForKey(_) | Self::Panic(_) | Self::Unstorable(_))
    }

    /// As logs and status may show it.
    pub fn describe(&self, redacts: bool) -> String {
        if redacts && self.may_quote_record() {
            self.type_name().to_owned()
        } else {
            mask_urls(&self.to_string()).chars().take(MAX_DETAIL).collect()
        }
    }
}

/// Whatever shows or stores this text masks it.
impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(invalid) => invalid.fmt(f),
            Self::Failure(failure) | Self::ForKey(failure) => Display::fmt(failure.error(), f),
            Self::Unavailable(cause) => cause.fmt(f),
            Self::Panic(text)
            | Self::Skipped(text)
            | Self::NoTopic(text)
            | Self::Refused(text)
            | Self::Unstorable(text)
            | Self::Late(text) => f.write_str(text),
            Self::Crash => f.write_str("the process died twice while this record alone was running"),
        }
    }
}
