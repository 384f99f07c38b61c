//! The order of a transaction's calls, and what each answer means. No I/O.
//!
//! One recovery serves every failure: InitProducerId, which aborts what is open, lets a commit finish that had begun, and
//! raises the epoch, so that no request which is still on its way can land in a later transaction. If the commit had been
//! asked for, the group's offsets then show how it ended. With no offsets only the coordinator can, so it is asked to
//! commit until it answers.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::error::{Error, Result};

/// Short at first: a coordinator refuses the next transaction for the few milliseconds in which it writes markers.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_secs(1));
/// How often the cluster is asked which version of the protocol it has finalized.
const FEATURES_LAST: Duration = Duration::from_secs(30);
/// How long a transaction stays open for a coordinator that is moving, or for the member to hear of its new generation.
const RETRY_FOR: Duration = Duration::from_secs(2);
/// Failures that last this long are worth telling.
const PATIENCE: Duration = Duration::from_secs(3);

/// The finalized feature `transaction.version`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    /// The client adds each partition, and keeps its epoch.
    One,
    /// KIP-890: a write adds its partition, and each transaction has an epoch of its own.
    Two,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub producer_id: i64,
    pub epoch: i16,
    pub version: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Features,
    Init,
    AddPartitions(Identity),
    Write(Identity),
    AddOffsets(Identity),
    Offsets(Identity),
    /// Always a commit.
    End(Identity),
    /// Whether the group's stable offsets are this transaction's.
    Check,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Answer {
    Done,
    Version(Version),
    /// A producer id and its epoch.
    Identity(i64, i16),
    IsCommitted(bool),
}

enum State {
    /// No transaction is under way.
    Idle,
    Running {
        has_writes: bool,
    },
    InDoubt(Error),
    Aborted(Error),
}

pub(super) struct Machine {
    retry_for: Duration,
    state: State,
    next: Option<Call>,
    /// `None` while anything may be open, or on its way, under the last one.
    identity: Option<Identity>,
    version: Version,
    features_due: Option<Instant>,
    /// The failures in a row of the next call, and when the first was.
    failures: Option<(u32, Instant)>,
    /// The last failure that was no part's fault, and when they began.
    trouble: Option<(Error, Instant)>,
    is_blamed: bool,
    has_offsets: bool,
    /// Whether a request to commit may have arrived, or may yet.
    is_end_astray: bool,
}

impl Machine {
    /// Its first calls take the transactional id over.
    pub fn new(timeout: Duration) -> Self {
        Self {
            retry_for: RETRY_FOR.min(timeout / 4),
            state: State::Idle,
            next: Some(Call::Features),
            identity: None,
            version: Version::One,
            features_due: None,
            failures: None,
            trouble: None,
            is_blamed: false,
            has_offsets: true,
            is_end_astray: false,
        }
    }

    pub fn begin(&mut self, has_writes: bool, has_offsets: bool, now: Instant) {
        self.state = State::Running { has_writes };
        self.has_offsets = has_offsets;
        self.is_blamed = false;
        self.is_end_astray = false;
        self.next = if self.features_due.is_some_and(|due| now < due) { self.go_on() } else { Some(Call::Features) };
    }

    /// The call to make, after a pause. `None` once there is an [outcome](Self::outcome).
    pub fn next(&self) -> Option<(Duration, Call)> {
        Some((BACKOFF.after(self.failures.map_or(0, |(count, _)| count)), self.next?))
    }

    /// With `is_blamed`, some part of the transaction is at fault.
    pub fn answered(&mut self, answer: Result<Answer>, is_blamed: bool, now: Instant) {
        let Some(call) = self.next else { return };
        self.is_blamed |= is_blamed;
        match answer {
            Ok(answer) => self.succeeded(call, answer, now),
            Err(error) => self.failed(call, error, now),
        }
        if self.next.is_none() && (self.is_blamed || !self.is_aborted()) {
            self.trouble = None;
        }
    }

    /// Whether the transaction is known to have no effect.
    pub fn is_aborted(&self) -> bool {
        matches!(self.state, State::Aborted(_))
    }

    pub fn outcome(&self) -> Result<()> {
        match &self.state {
            State::Aborted(error) | State::InDoubt(error) => Err(error.clone()),
            State::Idle | State::Running { .. } => Ok(()),
        }
    }

    pub fn trouble(&self, now: Instant) -> Option<Error> {
        let (error, since) = self.trouble.as_ref()?;
        (now - *since >= PATIENCE).then(|| error.clone())
    }

    fn succeeded(&mut self, call: Call, answer: Answer, now: Instant) {
        self.failures = None;
        match (answer, &self.state) {
            (Answer::Version(version), _) => {
                self.version = version;
                self.features_due = Some(now + FEATURES_LAST);
                self.identity.take_if(|identity| identity.version != version);
            }
            (Answer::Identity(producer_id, epoch), _) => {
                self.identity = Some(Identity { producer_id, epoch, version: self.version });
            }
            (Answer::IsCommitted(false), State::InDoubt(error)) => self.state = State::Aborted(error.clone()),
            _ => {}
        }
        if let (Call::End(_), _) | (Call::Check, Answer::IsCommitted(true)) = (call, answer) {
            self.state = State::Idle;
        }
        if matches!(call, Call::End(_)) && self.is_end_astray {
            self.identity = None;
        }
        self.next = match call {
            Call::AddPartitions(identity) => Some(Call::Write(identity)),
            Call::Write(identity) if !self.has_offsets => Some(Call::End(identity)),
            Call::Write(identity) => Some(offsets(identity)),
            Call::AddOffsets(identity) => Some(Call::Offsets(identity)),
            Call::Offsets(identity) => Some(Call::End(identity)),
            Call::Features | Call::Init | Call::End(_) | Call::Check => self.go_on(),
        };
    }

    fn go_on(&self) -> Option<Call> {
        let Some(identity) = self.identity else { return Some(Call::Init) };
        match self.state {
            State::Running { has_writes: false } | State::InDoubt(_) if !self.has_offsets => None,
            State::Running { has_writes: false } => Some(offsets(identity)),
            State::Running { .. } if identity.version == Version::One => Some(Call::AddPartitions(identity)),
            State::Running { .. } => Some(Call::Write(identity)),
            State::InDoubt(_) => Some(Call::Check),
            State::Idle | State::Aborted(_) => None,
        }
    }

    fn failed(&mut self, call: Call, error: Error, now: Instant) {
        let (count, since) = self.failures.unwrap_or((0, now));
        let is_recovery = matches!(call, Call::Features | Call::Init | Call::Check);
        if is_recovery || !self.is_blamed {
            self.trouble = Some((error.clone(), self.trouble.take().map_or(now, |(_, since)| since)));
        }
        let insists = matches!(call, Call::End(_)) && !self.has_offsets && error.is_retriable();
        self.is_end_astray |= insists && error.code() != Some(ConcurrentTransactions);
        if is_recovery || insists || (!self.is_blamed && may_repeat(call, &error) && now - since < self.retry_for) {
            self.failures = Some((count.saturating_add(1), since));
            return;
        }
        let is_refusal =
            !self.has_offsets && !self.is_end_astray && error.code().is_some_and(|code| code != UnknownServerError);
        self.state =
            if matches!(call, Call::End(_)) && !is_refusal { State::InDoubt(error) } else { State::Aborted(error) };
        self.identity = None;
        self.failures = None;
        self.next = Some(Call::Features);
    }
}

fn offsets(identity: Identity) -> Call {
    if identity.version == Version::One { Call::AddOffsets(identity) } else { Call::Offsets(identity) }
}

/// Only a call that was answered is made again: one that was not may yet arrive, in a later transaction.
fn may_repeat(call: Call, error: &Error) -> bool {
    match (call, error.code()) {
        (Call::Write(_), _) | (_, None) => false,
        (Call::End(_), code) => code == Some(ConcurrentTransactions),
        // The member may be about to hear of its new generation or epoch.
        (Call::Offsets(_), Some(IllegalGeneration | StaleMemberEpoch | RebalanceInProgress)) => true,
        _ => error.is_retriable(),
    }
}
