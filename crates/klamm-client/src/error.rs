//! The client's error, and the one table that says which Kafka errors pass.

use std::fmt;
use std::sync::Arc;

use kafka_protocol::ResponseError;

/// How many bytes of a broker's own words go into a message.
const MAX_QUOTE: usize = 1_000;

/// The result of a client call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is missing, malformed or refused.
    Config,
    /// A broker could not be reached, or did not answer in time.
    Network,
    /// TLS or SASL failed.
    Authentication,
    /// An ACL refused the request.
    Authorization,
    /// The peer sent something that is not Kafka's protocol, or offers no usable version of it.
    Protocol,
    /// A record batch is corrupt or past a limit.
    Batch,
    /// The broker answered with an error code.
    Broker,
    /// The other half of a handle is gone.
    Closed,
}

/// A failure, with a message that names its cause and what to do next.
///
/// `?` turns it into a `klamm::Error`.
// `Config` returns it, so whatever it does not hide is stable.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    code: Option<ResponseError>,
    message: Arc<str>,
    passing: bool,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, code: None, message: message.to_string().into(), passing: kind == ErrorKind::Network }
    }

    /// `Ok` for the code 0. `doing` completes "could not …".
    #[doc(hidden)]
    pub fn check(code: i16, doing: impl fmt::Display) -> Result<()> {
        ResponseError::try_from_code(code).map_or(Ok(()), |code| Err(Self::broker(code, doing)))
    }

    /// A broker's refusal. `doing` completes "could not …".
    #[doc(hidden)]
    pub fn broker(code: ResponseError, doing: impl fmt::Display) -> Self {
        use ResponseError::*;
        let (kind, advice) = match code {
            TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed => {
                (ErrorKind::Authorization, "; grant this user the ACL with kafka-acls")
            }
            SaslAuthenticationFailed | UnsupportedSaslMechanism | IllegalSaslState => (ErrorKind::Authentication, ""),
            _ => (ErrorKind::Broker, ""),
        };
        Self {
            kind,
            code: Some(code),
            message: format!("could not {doing}: {code}{advice}").into(),
            passing: code.is_retriable() || code == ConcurrentTransactions,
        }
    }

    /// The same error, said of `subject`.
    #[doc(hidden)]
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message).into(), ..self }
    }

    /// The same error, followed by more detail or by what to do next.
    #[doc(hidden)]
    pub fn adding(self, more: impl fmt::Display) -> Self {
        Self { message: format!("{}; {more}", self.message).into(), ..self }
    }

    /// The same error, with the broker's own explanation if it gave one.
    pub(crate) fn quoting(self, explanation: Option<&str>) -> Self {
        match explanation.filter(|text| !text.is_empty()) {
            Some(text) => {
                self.adding(format_args!("the broker says {:?}", &text[..text.floor_char_boundary(MAX_QUOTE)]))
            }
            None => self,
        }
    }

    /// The same error, as one that can pass.
    pub(crate) fn passing(self) -> Self {
        Self { passing: true, ..self }
    }

    /// What kind of thing went wrong.
    #[doc(hidden)]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn code(&self) -> Option<ResponseError> {
        self.code
    }

    #[doc(hidden)]
    pub fn is_unknown_topic(&self) -> bool {
        self.code == Some(ResponseError::UnknownTopicOrPartition)
    }

    /// Whether the same request can succeed later with nothing changed by hand.
    #[doc(hidden)]
    pub fn is_retriable(&self) -> bool {
        self.passing
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
