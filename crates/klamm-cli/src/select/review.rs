//! What a job would do, and what a person must know before it does.

use anyhow::Result;
use klamm_dlq::{Filter, Job, Letter, Selection, State, Tally, Verb};

use crate::payload::{Decoding, Parts, Payloads, Side};
use crate::term::letters;

/// The states in which a letter can still be redriven.
pub const OPEN_STATES: [State; 3] = [State::Pending, State::Discarded, State::Sent];

/// Letters are decoded this many at a time, so that their schemas are looked up together.
const PAGE_LETTERS: usize = 200;
const PAGE_BYTES: usize = 4 << 20;

/// The next letters; none at the end.
pub async fn next_page(mut next: impl AsyncFnMut() -> klamm_dlq::Result<Option<Letter>>) -> Result<Vec<Letter>> {
    let mut page = Vec::new();
    let mut bytes = 0;
    while page.len() < PAGE_LETTERS
        && bytes < PAGE_BYTES
        && let Some(letter) = next().await?
    {
        bytes += letter.record().value.map_or(0, <[u8]>::len);
        page.push(letter.detached());
    }
    Ok(page)
}

/// The letters that a job takes, gathered without writing.
#[derive(Default)]
pub struct Review {
    pub tally: Tally,
    pub decoding: Decoding,
    pub taken: Vec<(i32, i64)>,
    /// The states that they are in.
    states: Vec<State>,
    /// Those that somebody had discarded or sent.
    reopened: u64,
    /// Those whose repair leaves a key or value without the schema that it named.
    pub unframed: u64,
}

impl Review {
    pub fn add(&mut self, letter: &Letter, selection: &Selection<'_>, job: &Job) {
        self.taken.push((letter.id().partition, letter.id().offset));
        if !self.states.contains(&letter.state()) {
            self.states.push(letter.state());
        }
        self.reopened += u64::from(letter.state() != State::Pending);
        self.unframed += u64::from(loses_schema(letter, selection, job));
    }

    /// As [`Review::add`], and counts those that would decode.
    pub async fn add_and_decode(
        &mut self,
        page: &[Letter],
        selection: &Selection<'_>,
        job: &Job,
        payloads: &mut Payloads,
    ) {
        page.iter().for_each(|letter| self.add(letter, selection, job));
        // Well-formed JSON is of no use to a pipeline that expects a schema.
        let framed: Vec<_> = page.iter().filter(|letter| !loses_schema(letter, selection, job)).cloned().collect();
        self.decoding.invalid += (page.len() - framed.len()) as u64;
        self.decoding.add(&framed, selection, payloads).await;
    }

    /// Takes these letters and no others, and only while they are as they were.
    pub fn filter(&self) -> Filter {
        let mut filter = Filter::default();
        filter.ids = self.taken.iter().copied().collect();
        filter.states.clone_from(&self.states);
        // With no ids it would take every letter.
        filter.limit = self.taken.is_empty().then_some(0);
        filter
    }
}

fn loses_schema(letter: &Letter, selection: &Selection<'_>, job: &Job) -> bool {
    let place = (letter.id().partition, letter.id().offset);
    if !matches!(&job.verb, Verb::Redrive(redrive) if redrive.repairs.contains_key(&place)) {
        return false;
    }
    let headers = letter.original_headers();
    let record = selection.record(letter, &headers);
    let [before, after] = [letter.record(), record].map(|record| Parts::new(letter, record));
    // A null names no schema, and needs none.
    [Side::Key, Side::Value]
        .into_iter()
        .any(|side| side.of(record).is_some() && before.schema_id(side).is_some() && after.schema_id(side).is_none())
}

/// What is easy to overlook about the letters of a job.
pub fn cautions(review: &Review, job: &Job) -> Vec<String> {
    let mut cautions = Vec::new();
    if review.reopened > 0 {
        cautions.push(format!("This takes {} that somebody had discarded or sent.", letters(review.reopened)));
    }
    if review.unframed > 0 {
        cautions.push(format!(
            "The repair of {} has lost its schema, so a pipeline that expects one cannot decode it. To keep the schema, \
             give the repair as JSON to be encoded.",
            letters(review.unframed)
        ));
    }
    if matches!(job.verb, Verb::Redrive(_)) && review.tally.taken > 0 {
        cautions.push(
            "The copies will follow newer records of their keys, and may undo a later update or delete. Discard a letter \
             that is out of date. To keep order, a pipeline uses DeadLetters::hold(), which stops at a bad record, or \
             DeadLetters::informational(), which takes no copies."
                .into(),
        );
    }
    cautions
}

/// What a time filter cannot know. `until` counts the undated letters that it took, and `since` those that it left.
pub fn time_doubts(until: u64, since: u64) -> Vec<String> {
    const WHY: &str = "Such a letter has its source record's time, and nothing says when it failed.";
    let doubts = [
        (until, format!("The time filter takes {} that may have failed later, even just now. {WHY}", letters(until))),
        (since, format!("The time filter leaves out {} that may have failed since then. {WHY}", letters(since))),
    ];
    doubts.into_iter().filter(|(count, _)| *count > 0).map(|(_, doubt)| doubt).collect()
}

/// Of [`klamm_dlq::Passed::expired`].
pub fn expired(count: u64) -> String {
    format!("Expired: retention took up to {} that nobody had acted on.", letters(count))
}

/// Of [`klamm_dlq::Scan::uncertain`].
pub fn uncertain(count: u64) -> String {
    format!(
        "The ledger is younger than {}: the retry topic was deleted, so any that had been recovered or discarded show as \
         pending.",
        letters(count)
    )
}
