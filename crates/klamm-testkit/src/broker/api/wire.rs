//! Results and text in the forms that responses hold them.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::broker::refusal::Refusal;

pub(super) fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}

pub(super) fn code_and_message<T>(result: Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    result.err().map_or((0, None), |Refusal(error, message)| (error.code(), Some(message.into())))
}

pub(super) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}
