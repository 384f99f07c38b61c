//! The task that owns a socket: it writes whole frames, and hands each answer to its caller.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::link::Link;
use super::shared::Shared;
use super::versions::api_name;
use super::{frame, sasl, throttle};
use crate::config::{Config, Sasl};
use crate::error::{Error, ErrorKind, Result};

/// Brokers remember the last five batches of an idempotent producer.
const MAX_IN_FLIGHT: usize = 5;

/// An idle connection gives its read buffer back after this, since no budget counts it.
const KEEP_SPARE: Duration = Duration::from_millis(250);

/// A request on its way to the task.
pub(super) struct Call {
    pub(super) frame: BytesMut,
    pub(super) caller: Caller,
}

pub(super) struct Caller {
    pub(super) key: i16,
    pub(super) version: i16,
    pub(super) header_version: i16,
    pub(super) patience: Duration,
    pub(super) reply: oneshot::Sender<Bytes>,
}

/// A SASL session that the broker will end.
pub(super) struct Session {
    pub(super) sasl: Sasl,
    pub(super) renew_at: Instant,
}

pub(super) struct Task {
    link: Link,
    shared: Arc<Shared>,
    config: Config,
    session: Option<Session>,
    /// The request to write next. It waits here while the session is renewed.
    next: Option<Call>,
    /// What is left of the frame being written. Empty until it is flushed, too.
    writing: Option<BytesMut>,
    in_flight: VecDeque<(i32, Caller)>,
    /// When the broker could begin on the oldest request. It answers in order, so only that one has a deadline.
    turn_began: Instant,
    throttled_until: Option<Instant>,
}

impl Task {
    pub(super) fn new(link: Link, shared: Arc<Shared>, session: Option<Session>, config: Config) -> Self {
        let (in_flight, turn_began) = (VecDeque::new(), Instant::now());
        Self { link, shared, config, session, next: None, writing: None, in_flight, turn_began, throttled_until: None }
    }

    /// Serves until the last handle is `gone`, or the socket fails: whatever the cause, a new one may do better.
    pub(super) async fn run(mut self, mut calls: mpsc::Receiver<Call>, gone: oneshot::Receiver<()>) {
        let error = tokio::select! {
            biased;
            _ = gone => return,
            Err(error) = self.serve(&mut calls) => error.about(&self.shared.peer).passing(),
        };
        tracing::debug!(%error, "connection closed");
        // Callers read this once their reply channels close, which dropping `self` and `calls` does.
        let _ = self.shared.failure.set(error);
        if !self.in_flight.is_empty() {
            self.shared.trouble.notify_one();
        }
    }

    async fn serve(&mut self, calls: &mut mpsc::Receiver<Call>) -> Result<()> {
        loop {
            if self.next.is_some()
                && self.throttled_until.is_none()
                && self.renew().await?
                && let Some(call) = self.next.take()
            {
                self.begin(call);
            }
            let oldest = self.in_flight.front();
            let expected = oldest.map(|(correlation, _)| *correlation);
            let deadline = oldest.map(|(_, caller)| self.turn_began + caller.patience);
            let alarm = self.throttled_until.or(deadline).or(self
                .link
                .reader
                .spare
                .as_ref()
                .map(|_| self.turn_began + KEEP_SPARE));
            let may_send = self.next.is_none()
                && self.writing.is_none()
                && self.throttled_until.is_none()
                && self.in_flight.len() < MAX_IN_FLIGHT;
            tokio::select! {
                biased;
                written = write(&mut self.link.output, &mut self.writing), if self.writing.is_some() => written?,
                answer = self.link.reader.next(&mut self.link.input, expected, self.shared.frame_limit) => {
                    self.deliver(answer?)?;
                }
                () = sleep_until(alarm.unwrap_or(self.turn_began)), if alarm.is_some() => self.ring()?,
                call = calls.recv(), if may_send => match call {
                    Some(call) => self.next = Some(call),
                    None => return Ok(()),
                },
            }
        }
    }

    /// Whether the session is good for a request. One near its end is renewed, once nothing is in flight.
    async fn renew(&mut self) -> Result<bool> {
        let Some(session) = self.session.as_ref().filter(|session| session.renew_at <= Instant::now()) else {
            return Ok(true);
        };
        if !self.in_flight.is_empty() {
            return Ok(false);
        }
        let renewing = sasl::authenticate(&mut self.link, &session.sasl, self.config.env());
        let renewed = timeout(self.config.settings().connect_timeout, renewing).await;
        let renewed = renewed.map_err(|_| Error::new(ErrorKind::Network, "timed out")).flatten();
        // Whatever the cause, a fresh connection may yet succeed: a renewal cannot change the user, for one.
        let renew_at =
            renewed.map_err(|error| Error::new(ErrorKind::Network, error.about("could not renew the SASL session")))?;
        tracing::debug!(broker = %self.shared.peer, "renewed the SASL session");
        self.session = self.session.take().zip(renew_at).map(|(session, renew_at)| Session { renew_at, ..session });
        Ok(true)
    }

    fn begin(&mut self, Call { mut frame, caller }: Call) {
        if caller.reply.is_closed() {
            return;
        }
        if self.in_flight.is_empty() {
            self.turn_began = Instant::now();
            *self.shared.idle_since.lock() = None;
        }
        self.in_flight.push_back((self.link.stamp(&mut frame), caller));
        self.writing = Some(frame);
    }

    fn deliver(&mut self, answer: Bytes) -> Result<()> {
        let Some((_, caller)) = self.in_flight.front() else { return Ok(()) };
        let body = frame::body(answer, caller.header_version)?;
        let (now, quiet) = (Instant::now(), throttle::asked(caller.key, caller.version, &body));
        if !quiet.is_zero() {
            tracing::debug!(broker = %self.shared.peer, ?quiet, "throttled by a quota");
            self.throttled_until = self.throttled_until.max(Some(now + quiet));
        }
        // The broker reads nothing while it throttles, so that time counts against no request.
        self.turn_began = self.throttled_until.map_or(now, |until| until.max(now));
        if self.in_flight.len() == 1 {
            *self.shared.idle_since.lock() = Some(self.turn_began);
        }
        if let Some((_, caller)) = self.in_flight.pop_front() {
            let _ = caller.reply.send(body);
        }
        Ok(())
    }

    /// The throttle has ended, or else the oldest request's time has, or else the connection is idle.
    fn ring(&mut self) -> Result<()> {
        self.link.reader.spare = None;
        match (self.throttled_until.take(), self.in_flight.front()) {
            (None, Some((_, Caller { key, patience, .. }))) => Err(Error::new(
                ErrorKind::Network,
                format_args!("did not answer {} within {patience:?} (request.timeout.ms)", api_name(*key)),
            )),
            _ => Ok(()),
        }
    }
}

/// Writes and flushes the rest of a frame. Progress is kept in `frame`, so this is cancel-safe.
async fn write(output: &mut (impl AsyncWrite + Unpin), frame: &mut Option<BytesMut>) -> Result<()> {
    if let Some(rest) = frame.as_mut().filter(|rest| rest.has_remaining()) {
        output.write_all_buf(rest).await.map_err(frame::broken)?;
    }
    output.flush().await.map_err(frame::broken)?;
    *frame = None;
    Ok(())
}
