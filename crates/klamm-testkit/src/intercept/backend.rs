//! What stands behind an interceptor.

use std::io;

use bytes::Bytes;

use super::request::Request;

/// What answers the requests of one connection: the embedded broker, or a real one behind a proxy.
pub trait Backend: Send {
    /// The response's frame. A Produce with `acks=0` has none.
    fn call(&mut self, request: &Request) -> impl Future<Output = io::Result<Option<Bytes>>> + Send;
}
