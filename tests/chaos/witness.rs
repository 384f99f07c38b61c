//! Notes each commit with what had happened by then, and afterwards puts it all to the test kit's checkers.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use klamm_client::admin::{At, list_offsets};
use klamm_client::group::committed_offsets;
use klamm_testkit::{Guarantee, History};
use parking_lot::Mutex;
use support::{Action, Api, Kafka, Message, Rule};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::PATIENCE;
use crate::consumer::{ENTRY_BYTES, GROUP};
use crate::fleet::Fleet;
use crate::source::{Source, is_poison, partitions};

const POLL: Duration = Duration::from_millis(500);

/// A commit request, and how long the journal was when it passed the proxy.
struct Commit {
    offsets: Vec<(i32, i64)>,
    entries: usize,
}

#[derive(Default)]
struct Notes {
    commits: Vec<Commit>,
    /// The DLQ's end offsets, each with how many commits had passed before they were asked for.
    dlq_ends: Vec<(usize, Vec<i64>)>,
}

pub struct Witness {
    kafka: Kafka,
    dlq: String,
    journal: PathBuf,
    notes: Arc<Mutex<Notes>>,
    polling: JoinHandle<()>,
    _observing: Rule,
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.polling.abort();
    }
}

impl Witness {
    pub fn new(kafka: &Kafka, source: &Source, fleet: &Fleet) -> Result<Self> {
        let (notes, dlq) = (Arc::new(Mutex::new(Notes::default())), format!("{}.{GROUP}.dlq", source.topic));
        let (noted, topic, journal) = (notes.clone(), source.topic.clone(), File::open(fleet.journal())?);
        let observing = kafka.intercept(move |request| {
            if request.api() == Api::OffsetCommit {
                let named = request.partitions().into_iter().filter(|(name, _)| *name == topic);
                let offsets =
                    named.filter_map(|(name, number)| Some((number, request.offset(name, number)?))).collect();
                let entries = journal.metadata().expect("the journal is open").len() as usize / ENTRY_BYTES;
                noted.lock().commits.push(Commit { offsets, entries });
            }
            Action::Pass
        });
        let (noted, client, letters) = (notes.clone(), kafka.client().clone(), partitions(&dlq, source.ends.len()));
        let polling = tokio::spawn(async move {
            let mut covered = 0;
            loop {
                sleep(POLL).await;
                let commits = noted.lock().commits.len();
                if commits > covered
                    && let Ok(ends) = list_offsets(&client, &letters, At::End).await
                {
                    noted.lock().dlq_ends.push((commits, ends));
                    covered = commits;
                }
            }
        });
        Ok(Self { kafka: kafka.clone(), dlq, journal: fleet.journal(), notes, polling, _observing: observing })
    }

    /// The group's offsets, once they reach the source's ends or patience runs out.
    pub async fn caught_up(&self, source: &Source) -> Vec<i64> {
        let (deadline, all, mut offsets) =
            (Instant::now() + PATIENCE, partitions(&source.topic, source.ends.len()), vec![]);
        while offsets != source.ends && Instant::now() < deadline {
            sleep(POLL).await;
            if let Ok(committed) = committed_offsets(self.kafka.client(), GROUP, &all).await {
                offsets = committed.iter().map(|it| it.as_ref().map_or(0, |it| it.position.offset)).collect();
            }
        }
        offsets
    }

    /// Prints the verdict, and says whether every guarantee held.
    pub async fn judge(self, source: &Source, committed: &[i64]) -> Result<bool> {
        let (history, mut poison) = (History::by_partition(), 0);
        for (partition, &end) in (0..).zip(&source.ends) {
            for offset in 0..end {
                history.sent(partition, offset, None);
                if is_poison(partition, offset) {
                    history.blame(partition, offset);
                    poison += 1;
                }
            }
        }
        let letters = self.kafka.read(&self.dlq).await;
        self.replay(&history, &letters, source.ends.len())?;
        (0..).zip(committed).for_each(|(partition, offset)| history.committed(partition, *offset));

        let report = history.report();
        let lines = [
            ("records", source.ends.iter().sum::<i64>() as usize),
            ("poison", poison),
            ("handled", report.handled as usize),
            ("dead-lettered", report.dead_lettered as usize),
            ("lost", report.count(Guarantee::Delivery)),
            ("reordered", report.count(Guarantee::Order)),
            ("healthy records dead-lettered", report.count(Guarantee::Blame)),
            ("commit requests checked", self.notes.lock().commits.len()),
            ("records committed before they settled", report.count(Guarantee::Commit)),
            ("partitions stalled", report.count(Guarantee::Progress)),
            ("duplicate calls", report.duplicates as usize),
            ("duplicate dead letters", letters.len() - report.dead_lettered as usize),
        ];
        lines.iter().for_each(|(name, count)| println!("{count:>12}  {name}"));
        report.violations.iter().take(20).for_each(|violation| println!("{violation}"));
        Ok(report.violations.is_empty() && report.dead_lettered as usize == poison)
    }

    /// Tells the history of calls, dead letters and commits, in the order in which they are known to have happened.
    fn replay(&self, history: &History, letters: &[Message], partitions: usize) -> Result<()> {
        let mut untold = vec![VecDeque::new(); partitions];
        for letter in letters {
            let number = |name| letter.header_text(name).and_then(|text| text.parse::<i64>().ok()).context(name);
            let origin = (number("dlq.original.partition")? as i32, number("dlq.original.offset")?);
            untold[letter.partition as usize].push_back((letter.offset, origin));
        }
        let journal = fs::read(&self.journal)?;
        let (numbers, _) = journal.as_chunks();
        let mut calls =
            numbers.as_chunks().0.iter().map(|entry: &[_; 2]| entry.map(i64::from_le_bytes)).enumerate().peekable();

        let Notes { commits, dlq_ends } = &*self.notes.lock();
        let (end, all) = (Commit { offsets: Vec::new(), entries: usize::MAX }, vec![i64::MAX; partitions]);
        for (index, commit) in commits.iter().chain([&end]).enumerate() {
            while let Some((_, [partition, offset])) = calls.next_if(|(entry, _)| *entry < commit.entries) {
                history.handled(partition as i32, offset);
            }
            let ends = dlq_ends.iter().find(|(commits, _)| *commits > index).map_or(&all, |(_, ends)| ends);
            for (letters, end) in untold.iter_mut().zip(ends) {
                while let Some((_, (partition, offset))) = letters.pop_front_if(|(offset, _)| *offset < *end) {
                    history.dead_lettered(partition, offset);
                }
            }
            commit.offsets.iter().for_each(|&(partition, offset)| history.committed(partition, offset));
        }
        Ok(())
    }
}
