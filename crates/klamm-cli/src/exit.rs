//! How the command ends.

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
       doctor: it found a fault; state get: there is no such key
  5    redrive --wait: the wait ended with copies that are not known to have settled
  130  interrupted";
