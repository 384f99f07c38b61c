//! Goes through a whole job without writing, so that a refusal comes before the first write.

use super::{Job, Tally};
use crate::client::Dlq;
use crate::error::Result;
use crate::letter::Letter;
use crate::read::Filter;
use crate::state::State;

/// Letters may come without a wait, and only a wait lets the caller cancel.
const LETTERS_PER_YIELD: usize = 200;

/// What a job would do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Preview {
    /// How many letters it takes, and how many it leaves.
    pub tally: Tally,
    /// Of those that it takes, the ones that somebody had discarded or sent.
    pub reopened: u64,
    places: Vec<(i32, i64)>,
    states: Vec<State>,
}

impl Dlq {
    /// Shows `inspect` each letter that `job` would take, oldest first, with how many of the DLQ's offsets have been
    /// passed. It takes no lock and writes nothing.
    pub async fn preview(&self, job: &Job, mut inspect: impl AsyncFnMut(&Letter, u64)) -> Result<Preview> {
        let mut selection = self.select(job)?;
        let mut preview = Preview::default();
        while let Some(letter) = selection.next().await? {
            preview.add(&letter);
            inspect(&letter, selection.scan.position()).await;
            if preview.places.len().is_multiple_of(LETTERS_PER_YIELD) {
                tokio::task::yield_now().await;
            }
        }
        preview.tally = selection.tally();
        Ok(preview)
    }
}

impl Preview {
    fn add(&mut self, letter: &Letter) {
        self.places.push((letter.id().partition, letter.id().offset));
        if !self.states.contains(&letter.state()) {
            self.states.push(letter.state());
        }
        self.reopened += u64::from(letter.state() != State::Pending);
    }

    /// Takes these letters and no others, and only while they are as they were. Give it to a job that a person has
    /// confirmed.
    pub fn filter(&self) -> Filter {
        Filter {
            ids: self.places.iter().copied().collect(),
            states: self.states.clone(),
            // With no ids it would take every letter.
            limit: self.places.is_empty().then_some(0),
            ..Filter::default()
        }
    }
}
