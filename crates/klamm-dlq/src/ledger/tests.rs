use std::collections::BTreeSet;

use klamm_client::batch::{HeaderBuf, Headers, RecordRef};
use klamm_client::produce::Outgoing;
use uuid::Uuid;

use super::Book;
use crate::format::{Action, Cause, Envelope, LetterId, Origin, Reason, RecordBuilder, Stamp};
use crate::state::State;

const DLQ: Uuid = Uuid::from_u128(9);

/// A letter, whichever of its duplicates is meant, and what has truly become of it.
struct Modelled {
    group: &'static str,
    /// `None` for another framework's letter.
    origin: Option<Origin>,
    redrives: u32,
    /// The offsets of it and its duplicates.
    offsets: Vec<i64>,
    state: State,
}

/// Pipelines and operators at work on one DLQ.
#[derive(Default)]
struct World {
    letters: Vec<Modelled>,
    dlq: Vec<HeaderBuf>,
    ledger: Vec<HeaderBuf>,
}

fn stored(outgoing: Outgoing<'_>) -> HeaderBuf {
    let mut headers = HeaderBuf::default();
    headers.extend(outgoing.headers);
    headers
}

fn id(topic_id: Uuid, offset: i64) -> LetterId {
    LetterId { topic_id, partition: 0, offset }
}

impl World {
    fn fail(&mut self, group: &'static str, origin: Option<Origin>, copy: Option<&Envelope>) {
        let headers = Headers::default();
        let record = RecordRef { offset: 0, timestamp: 0, append_time: false, key: None, value: None, headers };
        let cause =
            Cause { reason: Reason::Panic, error: None, error_type: "", source: None, schema_id: None, attempts: 1 };
        let write = |origin| stored(RecordBuilder::new(group, None).dead_letter(record, origin, copy, &cause, 0));
        self.dlq.push(origin.as_ref().map(write).unwrap_or_default());
        let (redrives, offset) = (copy.map_or(0, |copy| copy.redrives), self.dlq.len() as i64 - 1);
        let is_same = |letter: &&mut Modelled| {
            origin.is_some() && (letter.group, &letter.origin, letter.redrives) == (group, &origin, redrives)
        };
        match self.letters.iter_mut().find(is_same) {
            Some(letter) => letter.offsets.push(offset),
            None => {
                self.letters.push(Modelled { group, origin, redrives, offsets: vec![offset], state: State::Pending })
            }
        }
    }

    /// Does one thing that the letter's state allows.
    fn act(&mut self, index: usize, random: &mut fastrand::Rng) {
        let Modelled { group, ref origin, redrives, ref offsets, state } = self.letters[index];
        let (origin, offset, mut builder) =
            (origin.clone(), *random.choice(offsets).unwrap(), RecordBuilder::new(group, None));
        let previous = Some(id(DLQ, offset));
        let marker =
            Envelope { origin: origin.clone(), redrives, previous, first_failure: Some(0), ..Envelope::default() };
        let copy = Envelope { redrives: redrives + 1, ..marker.clone() };
        let mut entry = |action, entry: &Envelope| {
            stored(builder.entry(None, &Envelope { action: Some(action), ..entry.clone() }, 0))
        };
        let is_open = matches!(state, State::Pending | State::Discarded | State::Sent);
        let (written, state) = match (random.u8(..8), state) {
            (0, State::Pending) => (entry(Action::Discard, &marker), State::Discarded),
            (1, _) if is_open => (entry(Action::Sent, &marker), State::Sent),
            (2, _) if is_open && origin.is_some() => (entry(Action::Redrive, &copy), State::Queued),
            // Another tool clones the letter.
            (3, _) if is_open && origin.is_some() => (self.dlq[offset as usize].clone(), State::Queued),
            (4, State::Queued | State::FailedAgain) => (stored(builder.done(&copy, 0).unwrap()), State::Recovered),
            (5, State::Queued | State::FailedAgain) => {
                self.letters[index].state = State::FailedAgain;
                return self.fail(group, origin, Some(&copy));
            }
            (6, _) => (entry(Action::Skip, &marker), state),
            _ => (entry(Action::Redrive, &Envelope { previous: Some(id(Uuid::max(), offset)), ..copy }), state),
        };
        self.ledger.push(written);
        self.letters[index].state = state;
    }
}

#[test]
fn the_book_agrees_with_what_happened_in_whatever_order_and_however_often_it_reads() {
    let mut seen = BTreeSet::new();
    for seed in 0..150 {
        let (random, mut world) = (&mut fastrand::Rng::with_seed(seed), World::default());
        for _ in 0..random.usize(1..120) {
            if world.letters.is_empty() || random.u8(..5) == 0 {
                // Few choices, so that origins collide or differ in one part. "t" + "gg" must differ from "tg" + "g".
                let (topic, topic_id) = (random.choice(["t", "tg"]).unwrap().into(), Uuid::from_u128(random.u128(..2)));
                let (partition, offset) = (random.i32(0..2), random.i64(0..2));
                let origin = Origin { topic, topic_id, partition, offset, timestamp: 0, append_time: false };
                world.fail(random.choice(["g", "gg"]).unwrap(), Some(origin).filter(|_| random.u8(..6) > 0), None);
            } else {
                world.act(random.usize(..world.letters.len()), random);
            }
        }

        let entries = world.ledger.iter().map(|entry| (true, entry));
        let mut reads: Vec<_> = entries.chain(world.dlq.iter().map(|letter| (false, letter))).collect();
        reads.extend_from_within(random.usize(..reads.len())..);
        random.shuffle(&mut reads);
        let mut book = Book::new(DLQ);
        for (is_entry, headers) in reads {
            let stamp = Stamp::read(headers.as_headers());
            if is_entry { _ = book.enter(&stamp).unwrap() } else { book.follow(&stamp) }
        }
        for Modelled { group, origin, redrives, offsets, state } in &world.letters {
            for (index, offset) in offsets.iter().enumerate() {
                let key = match origin {
                    Some(origin) => book.identity(Some(group), origin, *redrives, Some(0)),
                    None => book.place(id(DLQ, *offset)),
                };
                assert_eq!((book.state(key), book.claim(key)), (*state, index == 0), "seed {seed}, offset {offset}");
            }
            seen.insert((*state, offsets.len() > 1));
        }
    }
    assert_eq!(seen.len(), 2 * State::ALL.len(), "the seeds must reach every state, with and without duplicates");
}

/// What happens to one record, a second apart. `f` is a failure from the source; `r`, `d` and `s` redrive, discard and
/// send its newest letter; `a` is its copy failing again; `o` and `O` are its copy succeeding, without and with the
/// time of its failure in the marker. It gives the state of each letter that is no duplicate.
fn states_after(story: &str) -> Vec<State> {
    let origin = Origin { topic: "t".into(), topic_id: DLQ, partition: 0, offset: 0, timestamp: 0, append_time: false };
    let record =
        RecordRef { offset: 0, timestamp: 0, append_time: false, key: None, value: None, headers: Headers::default() };
    let cause =
        Cause { reason: Reason::Panic, error: None, error_type: "", source: None, schema_id: None, attempts: 1 };
    let mut builder = RecordBuilder::new("g", None);
    let mut letters: Vec<HeaderBuf> = Vec::new();
    let mut book = Book::new(DLQ);
    let mut copy = Envelope::default();
    for (now, event) in (1..).map(|second| second * 1000).zip(story.chars()) {
        let newest = letters.last().map(|letter| Stamp::read(letter.as_headers())).unwrap_or_default();
        let marker = |action| Envelope {
            action: Some(action),
            origin: Some(origin.clone()),
            redrives: newest.redrives() + u32::from(action == Action::Redrive),
            first_failure: newest.first_failure.time(),
            ..Envelope::default()
        };
        let entry = match event {
            'f' | 'a' => {
                letters.push(stored(builder.dead_letter(
                    record,
                    &origin,
                    (event == 'a').then_some(&copy),
                    &cause,
                    now,
                )));
                continue;
            }
            'r' => {
                copy = marker(Action::Redrive);
                builder.entry(None, &copy, now)
            }
            'd' => builder.entry(None, &marker(Action::Discard), now),
            's' => builder.entry(None, &marker(Action::Sent), now),
            'o' => builder.done(&Envelope { first_failure: None, ..copy.clone() }, now).unwrap(),
            _ => builder.done(&copy, now).unwrap(),
        };
        book.enter(&Stamp::read(entry.headers)).unwrap();
    }
    let stamps: Vec<_> = letters.iter().map(|letter| Stamp::read(letter.as_headers())).collect();
    stamps.iter().for_each(|letter| book.follow(letter));
    let state = |letter: &Stamp<'_>| {
        let key = book.identity(Some("g"), &origin, letter.redrives(), letter.first_failure.time());
        book.claim(key).then(|| book.state(key))
    };
    stamps.iter().filter_map(state).collect()
}

#[test]
fn a_failure_after_its_letter_was_closed_is_pending_and_one_before_is_a_duplicate() {
    use State::*;
    let stories: &[(&str, &[State])] = &[
        ("ff", &[Pending]),
        ("ffd", &[Discarded]),
        ("frf", &[Queued]),
        ("frfO", &[Recovered]),
        ("frfo", &[Recovered]),
        ("fdf", &[Discarded, Pending]),
        ("fsff", &[Sent, Pending]),
        ("frOf", &[Recovered, Pending]),
        ("frof", &[Recovered, Pending]),
        ("frOfr", &[Recovered, Queued]),
        ("frOfd", &[Recovered, Discarded]),
        ("frofra", &[Recovered, FailedAgain, Pending]),
        ("fdfrOf", &[Discarded, Recovered, Pending]),
        // The record has a pending letter already.
        ("fraf", &[FailedAgain, Pending]),
        ("fradf", &[FailedAgain, Discarded, Pending]),
        ("frarof", &[FailedAgain, Recovered, Pending]),
        ("frarOfra", &[FailedAgain, Recovered, FailedAgain, Pending]),
    ];
    for (story, states) in stories {
        assert_eq!(states_after(story), *states, "{story}");
    }
}
