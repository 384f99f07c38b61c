//! A broker's no.

use kafka_protocol::ResponseError;

/// An error code with Kafka's message for it.
#[derive(Debug)]
pub(crate) struct Refusal(pub(super) ResponseError, pub(super) String);

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self(error, error.to_string())
    }
}
