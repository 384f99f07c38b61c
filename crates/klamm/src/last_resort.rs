//! Tells a program that has no `tracing` subscriber of its dead letters and holds all the same.

use std::fmt;
use std::io::Write;

use tracing::subscriber::NoSubscriber;

/// Writes a line to standard error, unless a subscriber has had the event.
pub(crate) fn report(line: fmt::Arguments<'_>) {
    if tracing::dispatcher::get_default(|subscriber| subscriber.is::<NoSubscriber>()) {
        let _ = writeln!(std::io::stderr(), "klamm: {line}");
    }
}
