//! Frames: a length, a header and a message.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::guard::decode;
use super::tls;
use crate::budget::passing_capacity;
use crate::error::{Error, ErrorKind, Result};

/// The length and the correlation id, with which every answer begins.
const HEAD_BYTES: usize = 8;

/// Where the correlation id stands in a request: after the length, the API key and the version.
const CORRELATION_AT: usize = 8;

/// Allocators get blocks of this size from the kernel, which clears each page on first use.
const REUSED_FROM: usize = 128 * 1024;

/// Encodes a whole frame, in one allocation. [`stamp`] gives it its correlation id.
pub(super) fn encode<R: Request>(request: &R, version: i16, client_id: &StrBytes) -> Result<BytesMut> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some(client_id.clone()));
    let header_version = R::header_version(version);
    let written = header.compute_size(header_version).and_then(|header_size| {
        let size = header_size + request.compute_size(version)?;
        let mut frame = BytesMut::with_capacity(passing_capacity(4 + size));
        frame.put_i32(size.try_into()?);
        header.encode(&mut frame, header_version)?;
        request.encode(&mut frame, version)?;
        Ok(frame)
    });
    written.map_err(|error| {
        let api = super::versions::api_name(R::KEY);
        Error::new(ErrorKind::Protocol, format_args!("could not encode {api} (version {version}): {error}"))
    })
}

pub(super) fn stamp(frame: &mut [u8], correlation: i32) {
    frame[CORRELATION_AT..CORRELATION_AT + 4].copy_from_slice(&correlation.to_be_bytes());
}

/// The message of an answer, without its header.
pub(super) fn body(mut frame: Bytes, header_version: i16) -> Result<Bytes> {
    decode::<ResponseHeader>(&mut frame, header_version)?;
    Ok(frame)
}

/// Reads answers. What it has read so far stays here, so [`Reader::next`] is cancel-safe.
#[derive(Default)]
pub(super) struct Reader {
    head: [u8; HEAD_BYTES],
    filled: usize,
    frame: Option<(BytesMut, usize)>,
    /// The last large frame's memory, which serves again once its slices are dropped.
    pub(super) spare: Option<BytesMut>,
}

impl Reader {
    /// The next answer, without its length. Room for it is reserved once, and only after it has shown the `expected`
    /// correlation id and a length within `limit`. Errors complete a sentence about the peer.
    pub(super) async fn next(
        &mut self,
        socket: &mut (impl AsyncRead + Unpin),
        expected: Option<i32>,
        limit: usize,
    ) -> Result<Bytes> {
        loop {
            let read = match &mut self.frame {
                Some((frame, length)) if frame.len() == *length => {
                    let whole = frame.split().freeze();
                    self.spare = self.frame.take().filter(|_| whole.len() >= REUSED_FROM).map(|(rest, _)| rest);
                    self.filled = 0;
                    return Ok(whole);
                }
                Some((frame, length)) => {
                    let missing = *length - frame.len();
                    socket.read_buf(&mut frame.limit(missing)).await
                }
                None => socket.read(&mut self.head[self.filled..]).await.inspect(|count| self.filled += count),
            };
            if read.map_err(broken)? == 0 {
                return Err(Error::new(ErrorKind::Network, "closed the connection"));
            }
            if self.frame.is_none()
                && let Some(length) = check_head(&self.head[..self.filled], expected, limit)?
            {
                let mut frame = self.room(length, limit);
                frame.put_slice(&self.head[4..]);
                self.frame = Some((frame, length));
            }
        }
    }

    fn room(&mut self, length: usize, limit: usize) -> BytesMut {
        if let Some(mut spare) = self.spare.take()
            && spare.try_reclaim(length)
            && spare.capacity() / 2 <= length
        {
            return spare;
        }
        // A little over, so that the next frame of a backlog fits too.
        BytesMut::with_capacity(if length < REUSED_FROM { length } else { (length + length / 16).min(limit) })
    }
}

/// The frame's length, once enough of its head has come to trust it.
fn check_head(mut head: &[u8], expected: Option<i32>, limit: usize) -> Result<Option<usize>> {
    let refuse = |why: String| Err(Error::new(ErrorKind::Protocol, why));
    // Looked for first, since a TLS alert is shorter than a head. As lengths, these would be over 350 MB.
    match head {
        [b'H', b'T', b'T', b'P', ..] => {
            return refuse("speaks HTTP, not Kafka's protocol; check the port in bootstrap.servers".into());
        }
        [0x15 | 0x16, 3, 0..=4, ..] => {
            return refuse("expects TLS; set security.protocol to SSL or SASL_SSL".into());
        }
        _ if head.len() < HEAD_BYTES => return Ok(None),
        _ => {}
    }
    let start = head.escape_ascii();
    let (length, correlation) = (head.get_i32(), head.get_i32());
    match usize::try_from(length) {
        Ok(length @ 4..) if Some(correlation) == expected && length <= limit => Ok(Some(length)),
        Ok(length @ 4..) if Some(correlation) == expected => refuse(format!(
            "announced an answer of {length} bytes, over the limit of {limit}; \
             if record batches are really that large, raise klamm.buffer.bytes"
        )),
        _ => refuse(format!(
            "sent \"{start}\", which does not begin the answer to a Kafka request; check the port in bootstrap.servers"
        )),
    }
}

pub(super) fn broken(error: io::Error) -> Error {
    tls::refusal(&error)
        .unwrap_or_else(|| Error::new(ErrorKind::Network, format_args!("the connection broke: {error}")))
}
