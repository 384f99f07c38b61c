//! What a job would do, and what a person must know before it does.

use anyhow::Result;
use klamm_dlq::{Dlq, Job, Letter, Preview, Reason, State, Verb};

use super::blocked::{followers, keys};
use crate::payload::{Decoding, Parts, Payloads, Side};
use crate::term::letters;

/// The states in which a letter can still be redriven.
pub const OPEN_STATES: [State; 3] = [State::Pending, State::Discarded, State::Sent];

/// What [`Progress::Unprotected`](klamm_dlq::Progress::Unprotected) means.
pub const UNPROTECTED: &str = "Transactions are not available, so if this run is killed, the next can send up to 1,000 \
    letters again; `klamm doctor` says why.";

/// Letters are decoded this many at a time, so that their schemas are looked up together.
const PAGE_LETTERS: usize = 200;
const PAGE_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Page {
    letters: Vec<Letter>,
    bytes: usize,
}

impl Page {
    fn push(&mut self, letter: &Letter) {
        self.bytes += letter.value().map_or(0, <[u8]>::len);
        self.letters.push(letter.detached());
    }

    fn is_full(&self) -> bool {
        self.letters.len() >= PAGE_LETTERS || self.bytes >= PAGE_BYTES
    }
}

/// The next letters; none at the end.
pub async fn next_page(mut next: impl AsyncFnMut() -> klamm_dlq::Result<Option<Letter>>) -> Result<Vec<Letter>> {
    let mut page = Page::default();
    while !page.is_full()
        && let Some(letter) = next().await?
    {
        page.push(&letter);
    }
    Ok(page.letters)
}

/// A job's preview, and what the payloads of its letters add to that.
pub struct Review {
    pub preview: Preview,
    pub decoding: Decoding,
    /// The letters whose repair leaves a key or value without the schema that it named.
    pub unframed: u64,
    /// Those whose window had closed.
    pub late: u64,
    /// The keys that they block, and the records that wait for those.
    pub blocked_keys: usize,
    pub followers: u64,
    /// Why those two are not known.
    unknown_blocks: Option<String>,
}

impl Review {
    /// With `payloads`, it also counts the letters that would decode. `inspect` is as for [`Dlq::preview`].
    pub async fn read(
        dlq: &Dlq,
        job: &Job,
        mut payloads: Option<&mut Payloads>,
        mut inspect: impl FnMut(&Letter, u64),
    ) -> Result<Self> {
        let mut decoding = Decoding::default();
        let mut unframed = 0;
        let mut late = 0;
        let mut blocking = dlq.blocking().await;
        let mut blocked_keys = 0;
        let mut followers = 0;
        let mut page = Page::default();
        let add = async |letter: &Letter, position| {
            inspect(letter, position);
            let facts = letter.facts();
            late += u64::from(facts.reason == Reason::Late.as_str());
            if let Some(key) = blocking.behind(&facts).await {
                blocked_keys += 1;
                followers += key.block.followers();
            }
            if loses_schema(letter, job) {
                unframed += 1;
            } else if let Some(payloads) = &mut payloads {
                page.push(letter);
                if page.is_full() {
                    decoding.add(&std::mem::take(&mut page).letters, job, payloads).await;
                }
            }
        };
        let preview = dlq.preview(job, add).await?;
        if let Some(payloads) = payloads {
            decoding.add(&page.letters, job, payloads).await;
            // Well-formed JSON is of no use to a pipeline that expects a schema.
            decoding.invalid += unframed;
        }
        let unknown_blocks = blocking.error.map(|error| error.to_string());
        Ok(Self { preview, decoding, unframed, late, blocked_keys, followers, unknown_blocks })
    }
}

fn loses_schema(letter: &Letter, job: &Job) -> bool {
    let Some(repaired) = job.repaired(letter) else { return false };
    let record = repaired.record();
    let [before, after] = [letter.record(), record].map(|record| Parts::new(letter, record));
    // A null names no schema, and needs none.
    [Side::Key, Side::Value]
        .into_iter()
        .any(|side| side.of(record).is_some() && before.schema_id(side).is_some() && after.schema_id(side).is_none())
}

/// What is easy to overlook about the letters of a job.
pub fn cautions(review: &Review, job: &Job) -> Vec<String> {
    let mut cautions = Vec::new();
    if review.preview.reopened > 0 {
        cautions.push(format!("This takes {} that somebody had discarded or sent.", letters(review.preview.reopened)));
    }
    if review.unframed > 0 {
        cautions.push(format!(
            "The repair of {} has lost its schema, so a pipeline that expects one cannot decode it. To keep the schema, \
             give the repair as JSON to be encoded.",
            letters(review.unframed)
        ));
    }
    if matches!(&job.verb, Verb::Redrive(redrive) if redrive.to.is_none()) && review.late > 0 {
        let why = "a closed window stays closed. Settle such a record by hand, and discard its letter";
        cautions.push(format!("No redrive can cure {} with the reason `late`: {why}.", letters(review.late)));
    }
    if review.blocked_keys > 0 {
        let waits = matches!(&job.verb, Verb::Redrive(redrive) if redrive.to.is_none());
        let when = if waits { "once their letters have gone through" } else { "and they run without these records" };
        cautions.push(format!(
            "This releases {} of {}, {when}.",
            followers(review.followers),
            keys(review.blocked_keys)
        ));
    }
    cautions.extend(
        review.unknown_blocks.iter().map(|why| format!("The keys that these letters block are not known: {why}")),
    );
    if matches!(job.verb, Verb::Redrive(_)) && review.preview.tally.taken > review.blocked_keys as u64 {
        cautions.push(
            "The copies will follow newer records of their keys, and may undo a later update or delete. Discard a letter \
             that is out of date. With keep_key_order(), a key waits for its letter. DeadLetters::hold() stops at a bad \
             record, and DeadLetters::informational() takes no copies."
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
