//! Reads, redrives and discards dead letters: what the `klamm` command does, as a library.
//!
//! Open a [`Dlq`] through a [`Client`], read it with a [`Scan`], and change it with a [`Job`]. The state of each letter
//! comes from records alone, so there is no cursor to lose.
//!
//! ```no_run
//! use klamm_dlq::{Client, Config, Filter, Job, Redrive, Signature, Target, Verb};
//!
//! # async fn example() -> klamm_dlq::Result<()> {
//! let client = Client::connect(&Config::from_env()?).await?;
//! let dlq = client.open(Target::of("payments", "notifier")).await?;
//!
//! let mut scan = dlq.scan(Filter::pending());
//! while let Some(letter) = scan.next().await? {
//!     println!("{:?}", letter.facts().message());
//! }
//!
//! let job = Job::new(Verb::Redrive(Redrive::default()), Filter::pending(), Signature::default());
//! let (tally, _) = dlq.start(&job).await?.complete().await?;
//! println!("redrove {}", tally.taken);
//! # Ok(()) }
//! ```
//!
//! A tool that asks before it writes calls [`Dlq::preview`] and then [`Dlq::execute`], as the command and the console do.
//!
//! [`Config`] is the same type as `klamm::Config`. Its [`ConfigError`] converts to [`Error`] with `?`.
//!
//! Items that these pages do not show serve klamm's other crates, and may change in any release.

mod client;
mod commit_notes;
mod error;
mod format;
#[doc(hidden)]
pub mod gauges;
#[doc(hidden)]
pub mod keys;
mod ledger;
mod letter;
mod read;
mod reader;
mod runtime;
mod state;
#[doc(hidden)]
pub mod stores;
mod topics;
mod trim;
mod write;

pub use klamm_client::config::Config;
pub use klamm_client::error::Error as ConfigError;

pub use client::{Client, Dlq, Target};
pub use error::{Error, Result};
pub use format::{Action, LetterId, Origin};
pub use letter::{Facts, Format, Letter};
pub use read::{Change, Contents, ErrorGroup, Event, Filter, Histories, Passed, Pending, Scan, Summary};
pub use state::State;
pub use write::{
    Job, Outcome, Outcomes, Preview, Progress, Redrive, Repair, Report, Run, Selection, Signature, Tally, Verb,
};

#[doc(hidden)]
pub use {
    commit_notes::{COMMIT_PREFIX, HoldNote, is_transactional, transaction_metadata},
    format::{Cause, Envelope, Follower, Reason, RecordBuilder, Unblock, Unreadable, mask_urls, original_headers},
    read::{Check, Checker, Checking, Watch, WatchedLetter},
    runtime::{Backlog, Finished, Ledgers},
    topics::{
        Finding, Mode, Overrides, Survey, Topics, allowed_topic, check_name, create_command, is_side_name, prepare,
        survey,
    },
    write::lock_name,
};
