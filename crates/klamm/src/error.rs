//! What klamm's own calls fail with.

use std::fmt;
use std::sync::Arc;

use klamm_client::error::Error as ConfigError;

/// Why a pipeline did not start or did not stop cleanly, or why a [`Producer`](crate::Producer) failed.
///
/// No bad record and no failing downstream ever stops a pipeline.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, an option or a topic is not as it must be.
    Config,
    /// A broker could not be reached or trusted, or refused something.
    Kafka,
    /// The pipeline stopped before it could commit all that it had handled. Those records will be handled again.
    Uncommitted,
    /// User code blocked its thread for longer than the time-out, and could not be cancelled.
    Stuck,
    /// A task of the runtime died.
    Internal,
    /// A [`StoreReader`](crate::StoreReader) lacks a partition that may have the key.
    NotHere,
    /// A record is not written, and no further try will help: its encoder or the broker refuses it.
    Refused,
    /// A record is not written, and will not be. It is safe to send it again.
    Unsent,
    /// A record may be written, now or later. Sending it again may repeat it.
    InDoubt,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    pub(crate) fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        let is_config = error.kind() == klamm_client::error::ErrorKind::Config;
        Self::new(if is_config { ErrorKind::Config } else { ErrorKind::Kafka }, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
