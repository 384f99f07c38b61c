//! A socket that carries one request at a time, for the handshakes.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::{HeaderVersion, Message, Request, StrBytes};
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};

use super::frame::{self, Reader};
use super::guard::decode;
use super::versions::Versions;
use crate::env::Socket;
use crate::error::{Error, Result};

/// Handshake answers take a few hundred bytes, and come from a peer that has proved nothing yet.
const MAX_HANDSHAKE_BYTES: usize = 512 * 1024;

/// An answer up to this size takes one system call, where its head, its body and finding no more would take three.
const READ_AHEAD: usize = 4 << 10;

pub(super) struct Link {
    pub(super) input: BufReader<ReadHalf<Box<dyn Socket>>>,
    pub(super) output: WriteHalf<Box<dyn Socket>>,
    pub(super) reader: Reader,
    pub(super) versions: Versions,
    client_id: StrBytes,
    correlation: i32,
}

impl Link {
    /// Asks the broker which versions it speaks.
    pub(super) async fn greet(socket: Box<dyn Socket>, client_id: StrBytes) -> Result<Self> {
        let (input, output) = tokio::io::split(socket);
        let input = BufReader::with_capacity(READ_AHEAD, input);
        let mut link =
            Self { input, output, reader: Reader::default(), versions: Versions::default(), client_id, correlation: 0 };
        let request = ApiVersionsRequest::default()
            .with_client_software_name("klamm".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let mut version = ApiVersionsRequest::VERSIONS.max;
        let mut body = link.exchange(&request, version).await?;
        if body.starts_with(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
            // An older broker refuses in version 0, and since Kafka 2.4 names the versions that it would take.
            let refusal = decode::<ApiVersionsResponse>(&mut body, 0).unwrap_or_default();
            version = Versions::new(&refusal).pick::<ApiVersionsRequest>().unwrap_or(0);
            let request = if version >= 3 { request } else { ApiVersionsRequest::default() };
            body = link.exchange(&request, version).await?;
        }
        let offer: ApiVersionsResponse = decode(&mut body, version)?;
        Error::check(offer.error_code, "agree on protocol versions")?;
        link.versions = Versions::new(&offer);
        Ok(link)
    }

    pub(super) async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let version = self.versions.pick::<R>()?;
        decode(&mut self.exchange(request, version).await?, version)
    }

    /// Gives a frame the next correlation id, and returns that.
    pub(super) fn stamp(&mut self, frame: &mut [u8]) -> i32 {
        // Java's clients keep negative ids and the highest ones for themselves; proxies may assume as much.
        self.correlation = self.correlation % (1 << 30) + 1;
        frame::stamp(frame, self.correlation);
        self.correlation
    }

    async fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<Bytes> {
        let mut frame = frame::encode(request, version, &self.client_id)?;
        let correlation = self.stamp(&mut frame);
        self.output.write_all(&frame).await.map_err(frame::broken)?;
        self.output.flush().await.map_err(frame::broken)?;
        let answer = self.reader.next(&mut self.input, Some(correlation), MAX_HANDSHAKE_BYTES).await?;
        frame::body(answer, R::Response::header_version(version))
    }
}
