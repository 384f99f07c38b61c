//! How the command ends.

use std::process::ExitCode;

use crate::term::say;

/// An end with a status of its own. Any other failure has the status 1.
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    /// Whatever read the output has had enough, as `head` does.
    #[error("the output was closed")]
    Closed,
    #[error("{0}")]
    Usage(String),
    /// The command did its work, and what it found needs a person.
    #[error("{0}")]
    Attention(String),
    /// The copies are written, and what became of some is not known.
    #[error("{0}")]
    Unsettled(String),
    #[error("{0}")]
    Interrupted(String),
}

pub const HELP: &str = "\
Exit status:
  0    done, or nothing to do
  1    failed
  2    bad arguments, or not confirmed
  3    another run holds the DLQ's lock
  4    redrive --wait: all copies settled, and some failed again; skip --wait: the group has not moved on;
       doctor: it found a fault
  5    redrive --wait: the wait ended with copies that are not known to have settled
  130  interrupted";

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let (status, prefix) = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Exit::Closed), _) => return ExitCode::SUCCESS,
        (Some(Exit::Usage(_)), _) => (2, "error: "),
        (_, Some(klamm_dlq::Error::Locked(_))) => (3, "error: "),
        (Some(Exit::Attention(_)), _) => (4, ""),
        (Some(Exit::Unsettled(_)), _) => (5, ""),
        (Some(Exit::Interrupted(_)), _) => (130, ""),
        _ => (1, "error: "),
    };
    format!("{prefix}{error:#}").lines().for_each(say);
    ExitCode::from(status)
}
