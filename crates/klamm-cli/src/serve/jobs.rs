//! The redrives and discards that people have asked for, from preview to outcome.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use klamm_dlq::{ErrorGroup, Outcome, Signature, Tally};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::plan::{Places, Plan};
use super::query::Fields;
use super::system::{now_ms, random_id};
use crate::payload::Decoding;

/// Each has a thread, and reads its DLQ.
const MAX_RUNNING_PREVIEWS: usize = 8;

/// A preview holds the ids of its letters. Past this many in all, the oldest previews must be made again.
const MAX_PREVIEWED_LETTERS: u64 = 4_000_000;

/// What was asked and typed outlives a preview, within these bounds.
const MAX_PREVIEWS: usize = 500;
const MAX_EDIT_BYTES: usize = 32 << 20;

/// The ledger has the whole record. This is for the people on call tonight.
const MAX_ENDED: usize = 50;

/// Less than the 30 s that a container is given to stop.
const STOP_PATIENCE: Duration = Duration::from_secs(20);

/// What a dry run of the plan found.
pub struct Preview {
    pub tally: Tally,
    pub decoding: Decoding,
    pub groups: Vec<ErrorGroup>,
    /// When the oldest and the newest of them failed.
    pub failed: (i64, i64),
    /// The letters that match and are open, before the limit and the cap.
    pub matching: u64,
    /// The letters that were named, and are closed, gone or filtered out.
    pub absent: u64,
    pub cautions: Vec<String>,
    /// Whether `until` takes letters that may have failed later.
    pub goes_by_record_time: bool,
    pub dlq_id: String,
    /// The plan's topic, or else the source of letters that have no retry topic.
    pub to: Option<String>,
}

/// The confirmation of a preview.
#[derive(Clone)]
pub struct Order {
    pub rate: Option<f64>,
    pub signature: Signature,
    pub at: i64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Previewing,
    Ready,
    Locking,
    Writing,
    /// For the pipeline to settle the copies.
    Waiting,
    Ended,
}

#[derive(Clone, Default)]
pub struct Progress {
    pub stage: Stage,
    /// How many letters of how many the preview has checked.
    pub checked: (u64, u64),
    pub preview: Option<Arc<Preview>>,
    pub order: Option<Order>,
    /// The letters that the ledger is known to have.
    pub written: u64,
    /// Those that were on their way when the job failed.
    pub unsure: u64,
    /// Whether a kill could make it send letters twice.
    pub is_unprotected: bool,
    /// Of the copies written.
    pub outcome: Outcome,
    /// The letters of the preview that it did not write, once it has stopped writing.
    pub rest: Option<Arc<Places>>,
    pub fault: Option<String>,
    /// Why the outcome may be out of date.
    pub outcome_fault: Option<String>,
}

pub struct Job {
    pub id: String,
    pub plan: Plan,
    pub progress: watch::Sender<Progress>,
    /// Ends the preview or the writing. What was written is still followed.
    pub stop: CancellationToken,
    /// The console no longer has the job.
    pub forgotten: CancellationToken,
    pub made_at: i64,
    /// What was last sent from its form, or from that of the preview before it.
    pub typed: Mutex<Fields>,
}

impl Job {
    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Only the first confirmation counts, so a second click writes nothing more.
    pub fn confirm(&self, order: Order) {
        self.progress.send_modify(|progress| {
            if progress.stage == Stage::Ready {
                (progress.stage, progress.order) = (Stage::Locking, Some(order));
            }
        });
    }
}

impl Progress {
    pub fn is_under_way(&self) -> bool {
        matches!(self.stage, Stage::Locking | Stage::Writing | Stage::Waiting)
    }

    /// Whether the pipeline will say what became of the letters.
    pub fn has_outcomes(&self, plan: &Plan) -> bool {
        !plan.discards && self.preview.as_ref().is_some_and(|preview| preview.to.is_none())
    }

    fn is_writing(&self) -> bool {
        matches!(self.stage, Stage::Locking | Stage::Writing)
    }

    pub fn planned(&self) -> u64 {
        self.preview.as_ref().map_or(0, |preview| preview.tally.taken)
    }
}

/// The newest first.
#[derive(Default)]
pub struct Jobs(Mutex<Vec<Arc<Job>>>);

impl Jobs {
    /// Adds a job, and lets go of those for which there is no longer room.
    pub fn add(&self, plan: Plan, typed: Fields) -> Result<Arc<Job>> {
        let forgotten = CancellationToken::new();
        let job = Arc::new(Job {
            id: random_id()?,
            plan,
            progress: Default::default(),
            stop: forgotten.child_token(),
            forgotten,
            made_at: now_ms(),
            typed: Mutex::new(typed),
        });
        let mut jobs = self.0.lock();
        jobs.insert(0, job.clone());
        let mut load = Load::default();
        jobs.retain(|job| {
            let has_room = load.admits(job);
            if !has_room {
                job.forgotten.cancel();
            }
            has_room
        });
        Ok(job)
    }

    pub fn get(&self, id: &str) -> Option<Arc<Job>> {
        self.0.lock().iter().find(|job| job.id == id).cloned()
    }

    pub fn confirmed(&self) -> Vec<(Arc<Job>, Progress)> {
        let jobs = self.0.lock();
        jobs.iter().map(|job| (job.clone(), job.progress())).filter(|(_, progress)| progress.order.is_some()).collect()
    }

    /// Lets each job settle what it has written and give up its lock.
    pub async fn stop_all(&self) {
        let jobs = self.0.lock().clone();
        jobs.iter().for_each(|job| job.stop.cancel());
        let ended = async {
            for job in jobs {
                let _ = job.progress.subscribe().wait_for(|progress| !progress.is_writing()).await;
            }
        };
        let _ = tokio::time::timeout(STOP_PATIENCE, ended).await;
    }
}

/// What the newer jobs hold.
#[derive(Default)]
struct Load {
    running: usize,
    letters: u64,
    previews: usize,
    edit_bytes: usize,
    ended: usize,
}

impl Load {
    /// Also ends a preview that costs too much, which can be made again from its plan.
    fn admits(&mut self, job: &Job) -> bool {
        let progress = job.progress();
        if progress.order.is_some() {
            self.ended += usize::from(!progress.is_under_way());
            return progress.is_under_way() || self.ended <= MAX_ENDED;
        }
        let is_over = match progress.stage {
            Stage::Previewing => {
                self.running += 1;
                self.running > MAX_RUNNING_PREVIEWS
            }
            Stage::Ready => {
                self.letters += progress.planned();
                self.letters > MAX_PREVIEWED_LETTERS.max(progress.planned())
            }
            _ => false,
        };
        if is_over {
            job.stop.cancel();
        }
        self.previews += 1;
        let edit_bytes = job.plan.edit.as_ref().map(|edit| edit.before.text.len() + edit.after.text.len());
        self.edit_bytes += edit_bytes.unwrap_or(0);
        self.previews <= MAX_PREVIEWS && edit_bytes.is_none_or(|own| self.edit_bytes <= MAX_EDIT_BYTES.max(own))
    }
}
