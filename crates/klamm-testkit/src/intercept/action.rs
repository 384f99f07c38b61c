use std::pin::Pin;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;

use super::Request;
use crate::frame;

/// What happens to an intercepted request.
#[non_exhaustive]
pub enum Action {
    /// Nothing: the next rule decides, or the broker answers.
    Pass,
    /// The broker gets the request late.
    Delay(Duration),
    /// The broker gets the request once this future is ready.
    Wait(Pin<Box<dyn Future<Output = ()> + Send>>),
    /// The broker acts at once, and its response is late.
    DelayResponse(Duration),
    /// The broker never gets the request. The connection stays open and answers nothing more.
    DropRequest,
    /// The broker acts, and its response is lost. The connection stays open and answers nothing more.
    DropResponse,
    /// The connection closes before the broker gets the request.
    Cut,
    /// The broker acts, and the connection closes before its response.
    CutResponse,
    /// The broker never gets the request, and all that it names fails with this
    /// [error code](https://kafka.apache.org/protocol#protocol_error_codes).
    Error(i16),
    /// In a Produce or Fetch, this topic fails with this error code, and the broker serves the others.
    /// Any other request passes.
    TopicError(String, i16),
    /// The broker gets this request in its place.
    #[doc(hidden)]
    Replace(Box<Request>),
    /// Maps the response's frame.
    #[doc(hidden)]
    Rewrite(Box<dyn FnOnce(Bytes) -> io::Result<Bytes> + Send>),
    /// Writes these bytes as they are, with no length before them, in place of a response.
    #[doc(hidden)]
    Respond(Bytes),
}

impl Action {
    /// Answers `request` with `response`, and the broker never gets it.
    #[doc(hidden)]
    pub fn answer<R: kafka_protocol::protocol::Request>(request: &Request, response: &R::Response) -> Self {
        let frame = request.reply(response).expect("the response suits the request's version");
        Self::Respond([&(frame.len() as u32).to_be_bytes(), &frame[..]].concat().into())
    }

    /// Gives the broker `request` with another body.
    #[doc(hidden)]
    pub fn replace(request: &Request, body: &impl kafka_protocol::protocol::Request) -> Self {
        Self::Replace(Box::new(request.with_body(body).expect("the body suits the request's version")))
    }

    /// Lets the broker answer `request`, and edits its response.
    #[doc(hidden)]
    pub fn rewrite<R: kafka_protocol::protocol::Request>(
        request: &Request,
        edit: impl FnOnce(&mut R::Response) + Send + 'static,
    ) -> Self {
        let version = request.version();
        Self::Rewrite(Box::new(move |frame| frame::edit_response(frame, version, edit)))
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pass => f.write_str("Pass"),
            Self::Delay(delay) => write!(f, "Delay({delay:?})"),
            Self::Wait(_) => f.write_str("Wait(..)"),
            Self::DelayResponse(delay) => write!(f, "DelayResponse({delay:?})"),
            Self::DropRequest => f.write_str("DropRequest"),
            Self::DropResponse => f.write_str("DropResponse"),
            Self::Cut => f.write_str("Cut"),
            Self::CutResponse => f.write_str("CutResponse"),
            Self::Error(code) => write!(f, "Error({code})"),
            Self::TopicError(topic, code) => write!(f, "TopicError({topic:?}, {code})"),
            Self::Replace(request) => write!(f, "Replace({request:?})"),
            Self::Rewrite(_) => f.write_str("Rewrite(..)"),
            Self::Respond(_) => f.write_str("Respond(..)"),
        }
    }
}
