//! Kafka's framing: a length, a header and a message.

use std::io;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use klamm_client::connection::decode;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Kafka's default `socket.request.max.bytes`.
const MAX_FRAME_BYTES: u32 = 100 << 20;

/// Reads a frame, without its length. The buffer grows only as bytes arrive.
pub async fn read(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let length = socket.read_u32().await?;
    if length > MAX_FRAME_BYTES {
        return Err(invalid(format!("a frame of {length} bytes; is the client speaking TLS or HTTP?")));
    }
    let mut frame = Vec::new();
    if socket.take(length.into()).read_to_end(&mut frame).await? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame.into())
}

/// Writes a frame after its length.
pub async fn write(socket: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    let length = (frame.len() as u32).to_be_bytes();
    socket.write_all_buf(&mut bytes::Buf::chain(&length[..], frame)).await
}

/// A response's header and body.
pub(crate) fn encode_response<M: Encodable + HeaderVersion>(id: i32, version: i16, message: &M) -> io::Result<Bytes> {
    let mut frame = BytesMut::new();
    let header = ResponseHeader::default().with_correlation_id(id);
    header.encode(&mut frame, M::header_version(version)).map_err(invalid)?;
    message.encode(&mut frame, version).map_err(invalid)?;
    Ok(frame.freeze())
}

/// Changes a response that a broker has encoded.
pub fn edit_response<M>(mut frame: Bytes, version: i16, edit: impl FnOnce(&mut M)) -> io::Result<Bytes>
where
    M: Encodable + Decodable + HeaderVersion,
{
    let header = decode::<ResponseHeader>(&mut frame, M::header_version(version)).map_err(invalid)?;
    let mut message = decode::<M>(&mut frame, version).map_err(invalid)?;
    edit(&mut message);
    encode_response(header.correlation_id, version, &message)
}

pub(crate) fn invalid(error: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}
