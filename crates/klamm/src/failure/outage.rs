//! Tells from an error that its downstream is down or overloaded.
//!
//! A downcast would need the user's very version of each client crate, and finds nothing behind a transparent wrapper.
//! So errors are known by how they print. A record's own text must not pass for an outage, so a message counts only
//! from its first character, and a `Debug` form only outside its quoted strings. `tests/downstreams` checks each
//! sign against the real crates.

use std::error::Error;
use std::fmt::{self, Write};
use std::sync::Arc;
use std::{io, iter};

use crate::ErrorKind;

/// An error's chain of causes is followed this far, since nothing stops one from being circular.
const MAX_CAUSES: usize = 32;
/// An error can hold a whole payload. Its kind is near its beginning.
const MAX_TEXT: usize = 8 << 10;

/// How a message begins.
const MESSAGES: &[&str] = &[
    // The resolver
    "failed to lookup address information",
    // sqlx, bb8 and deadpool
    "pool timed out while waiting for an open connection",
    "attempted to acquire a connection on a closed pool",
    "error occurred while attempting to establish a TLS connection",
    "Timed out in bb8",
    "Timeout occurred while waiting for a slot",
    "Timeout occurred while creating a new object",
    "Timeout occurred while recycling an object",
    "Pool has been closed",
    // hyper and tonic
    "connection closed before message completed",
    "code: 'The service is currently unavailable'",
];

/// What a `Debug` form has, from the start of a word. Each is a beginning, and the choices that may follow it.
const FORMS: &[(&str, &[&str])] = &[
    // std, where an error keeps it as a field and not as its source
    ("kind: ", CONNECTION_KINDS),
    ("Kind(", CONNECTION_KINDS),
    ("error: \"", &["failed to lookup address information"]),
    // rustls and sqlx, whose peer has gone
    ("kind: UnexpectedEof, error: \"", &["tls handshake eof", "peer closed connection", "expected to read "]),
    ("Protocol(\"", &["unexpected response from SSLRequest"]),
    // reqwest, hyper and tonic's transport
    ("source: ", &["TimedOut }"]),
    ("hyper_util::client::legacy::Error(", &["Connect", "Canceled", "ChannelClosed"]),
    (
        "hyper::Error(",
        &["Connect", "IncompleteMessage", "Canceled", "ChannelClosed", "Io", "Body", "Http2", "User(DispatchGone"],
    ),
    ("tonic::transport::Error(", &["Transport"]),
    // gRPC's counterparts of the HTTP statuses that are overload
    (
        "Status { code: ",
        &[
            "Unavailable",
            "ResourceExhausted",
            "DeadlineExceeded",
            "Unauthenticated",
            "PermissionDenied",
            "Cancelled, message: \"Timeout expired",
        ],
    ),
    // sqlx and deadpool
    ("Pool", &["TimedOut", "Closed"]),
    ("Timeout(", &["Wait)", "Create)", "Recycle)"]),
    // tokio-postgres
    ("Error { kind: ", &["Closed, cause", "Connect, cause", "Io, cause", "Tls, cause", "Timeout, cause"]),
    // Postgres ends the session with a fatal error, whatever was asked: it is stopping, starting, full, or refuses the user.
    ("parsed_severity: Some(", &["Fatal", "Panic"]),
    ("PgDatabaseError { severity: ", &["Fatal", "Panic"]),
    ("code: SqlState(E", SQL_STATES),
    ("PgDatabaseError { severity: Error, code: \"", SQL_STATES),
    ("MySqlDatabaseError { code: Some(\"", &["08"]),
    // redis, whose `Debug` is its message
    ("BusyLoading", &[":", "Error:"]),
    ("ClusterDown", &[":"]),
    ("MasterDown", &[":"]),
    ("TryAgain", &[":"]),
    ("ReadOnly", &[": You can"]),
    ("OOM", &[": command not allowed"]),
    ("\"", &["OOM\": ", "BUSY\": ", "MISCONF\": ", "NOREPLICAS\": ", "NOAUTH\": "]),
    ("ResponseError: ", &["max number of clients"]),
    ("- ", &["Io", "ClusterConnectionNotFound", "MasterNameNotFoundBySentinel", "AuthenticationFailed"]),
    // The AWS SDK
    ("DispatchFailure { ", &["source: ConnectorError"]),
    ("TimeoutError(", &["TimeoutError { source"]),
    ("ErrorMetadata { code: Some(\"", AWS_THROTTLING),
];

const CONNECTION_KINDS: &[&str] = &[
    "ConnectionRefused",
    "ConnectionReset",
    "ConnectionAborted",
    "NotConnected",
    "BrokenPipe",
    "TimedOut",
    "HostUnreachable",
    "NetworkUnreachable",
    "NetworkDown",
    "AddrNotAvailable",
];

/// A lost connection, a server that is out of resources or read-only after a failover, and its own time-outs.
const SQL_STATES: &[&str] = &["0800", "53", "57", "58", "25006", "55P03"];

const AWS_THROTTLING: &[&str] = &[
    "Throttl",
    "RequestThrottled",
    "EC2Throttled",
    "TooManyRequests",
    "ProvisionedThroughputExceeded",
    "RequestLimitExceeded",
    "BandwidthLimitExceeded",
    "LimitExceededException",
    "SlowDown",
    "PriorRequestNotComplete",
    "RequestTimeout",
    "ServiceUnavailable",
    "ExpiredToken",
];

/// What comes before an HTTP status: in reqwest's message, and in its, ureq's and the AWS SDK's `Debug`.
const STATUS_MESSAGES: &[&str] = &["HTTP status client error (", "HTTP status server error ("];
const STATUS_FORMS: &[&str] = &["Status(", "StatusCode("];

/// gRPC gives a message that is too large the code of overload.
const TOO_LARGE: &str = "message larger than max";

/// Whether no record is to blame for this HTTP status.
pub(super) fn is_overload_status(status: u16) -> bool {
    matches!(status, 401 | 403 | 408 | 429 | 502..=504)
}

/// An error and its causes, those too that `source` leaves out.
pub(super) fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    let next = |error: &&'a (dyn Error + 'static)| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|wrapped| wrapped as &(dyn Error + 'static)),
        None => (*error).source(),
    };
    iter::successors(Some(error), next).take(MAX_CAUSES)
}

pub(super) fn is_outage(error: &(dyn Error + 'static)) -> bool {
    let messages: Vec<String> = chain(error).map(|cause| print(format_args!("{cause}"))).collect();
    chain(error).enumerate().any(|(depth, cause)| {
        // A report such as anyhow's has its causes' messages without quotes. Each cause is judged in its own turn.
        let below = messages[depth + 1..].iter().filter(|message| **message != messages[depth]);
        let lines = below.flat_map(|message| message.lines());
        let form = lines.fold(print(format_args!("{cause:?}")), |form, line| form.replace(line, ""));
        cause.is::<tokio::time::error::Elapsed>()
            || cause
                .downcast_ref::<crate::Error>()
                .is_some_and(|it| matches!(it.kind(), ErrorKind::Unsent | ErrorKind::InDoubt))
            || is_lost_socket(cause)
            || is_known_message(&messages[depth], &form)
            || (is_known_form(&form) && !form.contains(TOO_LARGE))
    })
}

/// A handler's own `UnexpectedEof` is a short payload. It is a closed socket where redis reports it.
fn is_lost_socket(error: &(dyn Error + 'static)) -> bool {
    if let Some(shared) = error.downcast_ref::<Arc<dyn Error + Send + Sync>>() {
        let kind = shared.downcast_ref::<io::Error>().map(io::Error::kind);
        return kind.is_some_and(|kind| !matches!(kind, io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput));
    }
    #[expect(deprecated, reason = "redis before 1.0 gives its I/O error only here")]
    let cause = error.cause().filter(|_| error.source().is_none());
    cause
        .map(|cause| print(format_args!("{cause:?}")))
        .is_some_and(|form| form == "Kind(UnexpectedEof)" || is_known_form(&form))
}

fn is_known_message(message: &str, form: &str) -> bool {
    let is_short_and_known = matches!(
        (message, form),
        // tower's time-out and load shedding
        ("request timed out", "Elapsed(())") | ("service overloaded", "Overloaded")
    );
    is_short_and_known
        || MESSAGES.iter().any(|known| message.starts_with(known))
        || has_overload_status(message, STATUS_MESSAGES)
}

fn is_known_form(form: &str) -> bool {
    let follows = |text: &str, (start, choices): &(&str, &[&str])| {
        text.strip_prefix(start).is_some_and(|rest| choices.iter().any(|choice| rest.starts_with(choice)))
    };
    unquoted_words(form)
        .any(|text| FORMS.iter().any(|known| follows(text, known)) || has_overload_status(text, STATUS_FORMS))
}

fn has_overload_status(text: &str, starts: &[&str]) -> bool {
    let digits = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    starts.iter().filter_map(|start| digits(text.strip_prefix(start)?)).any(is_overload_status)
}

/// The rest of `form` from the start of each word that is not inside a string.
fn unquoted_words(form: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut before = ' ';
    form.char_indices().filter_map(move |(at, now)| {
        let is_start = !is_quoted && !before.is_alphanumeric() && before != '_';
        let is_escaped = before == '\\' || (before == '\'' && !is_quoted);
        is_quoted ^= now == '"' && !is_escaped;
        // The second of two backslashes escapes nothing.
        before = if is_escaped && now == '\\' { ' ' } else { now };
        is_start.then(|| &form[at..])
    })
}

fn print(arguments: fmt::Arguments<'_>) -> String {
    struct Bounded(String);

    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let fits = text.floor_char_boundary(MAX_TEXT - self.0.len());
            self.0.push_str(&text[..fits]);
            if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }

    let mut text = Bounded(String::new());
    // The error only ends the printing of what would be dropped.
    let _ = text.write_fmt(arguments);
    text.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("bad note: {note}")]
    struct BadNote {
        mark: char,
        note: String,
    }

    #[test]
    fn no_text_of_a_record_passes_for_an_outage() {
        let forms = FORMS.iter().flat_map(|(start, choices)| choices.iter().map(move |end| format!("{start}{end}")));
        let statuses = STATUS_FORMS.iter().chain(STATUS_MESSAGES).map(|start| format!("{start}503"));
        for sign in forms.chain(statuses).chain(MESSAGES.iter().map(|message| message.to_string())) {
            for before in ["", " ", "\" ", "\\", "\\\" ", "'"] {
                let error = BadNote { mark: '"', note: format!("{before}{sign}") };
                assert!(!is_outage(&error), "{error:?}");
                assert!(!is_outage(&io::Error::other(error.to_string())), "{error:?}");
            }
        }
    }

    #[test]
    fn a_short_payload_is_no_outage() {
        let short = io::Read::read_exact(&mut &b"ab"[..], &mut [0; 3]).unwrap_err();
        assert!(!is_outage(&short));
        assert!(!is_outage(&io::Error::from(io::ErrorKind::UnexpectedEof)));
    }

    #[test]
    fn an_io_error_counts_in_a_field_that_is_no_source() {
        #[derive(Debug, thiserror::Error)]
        #[error("posting {0:?}")]
        struct Opaque(String, io::Error);

        assert!(is_outage(&Opaque("a\\".into(), io::ErrorKind::BrokenPipe.into())));
        assert!(!is_outage(&Opaque("a\\".into(), io::ErrorKind::NotFound.into())));
    }
}
