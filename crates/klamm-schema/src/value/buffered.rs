//! Gives a JSON number its digits back after serde has buffered it.
//!
//! Under `flatten`, `tag` and `untagged`, serde keeps a number as an `f64` and hands that to the field later. Nothing
//! passes through the buffer beside it, so the digits go around, by way of the thread.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use scopeguard::guard;

use crate::syntax::{floats, splice};

thread_local! {
    /// Apart from the rest, since every record sets it, and this needs no destructor.
    static PASS: Cell<Option<Pass>> = const { Cell::new(None) };
    static READING: RefCell<Option<Reading>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy)]
enum Pass {
    /// Most types never ask, and are read once.
    First {
        was_asked: bool,
    },
    Again,
}

enum Reading {
    /// Each number of the document has an `f64` of its own, by whose bits its text is found.
    Distinct { literals: BTreeMap<u64, String>, answers: Vec<Option<String>> },
    /// The same questions come in the same order, now about the true numbers.
    Last(std::vec::IntoIter<Option<String>>),
}

/// What was under way is put back, even after a panic.
fn during<T>(reading: Reading, read: impl FnOnce() -> T) -> (T, Option<Reading>) {
    let _pass = guard(PASS.replace(Some(Pass::Again)), |outer| PASS.set(outer));
    let _reading = guard(READING.replace(Some(reading)), |outer| READING.set(outer));
    (read(), READING.take())
}

/// The text that `number` was read from, if it is one of the document that [`with_digits`] is reading.
pub(super) fn literal(number: f64) -> Result<Option<String>, &'static str> {
    if let Some(Pass::First { .. }) = PASS.get() {
        PASS.set(Some(Pass::First { was_asked: true }));
        return Ok(Some(format!("{number:?}")));
    }
    READING.with_borrow_mut(|reading| match reading {
        None => Ok(None),
        Some(Reading::Distinct { literals, answers }) => {
            let answer = literals.get(&number.to_bits()).cloned();
            answers.push(answer.clone());
            Ok(answer)
        }
        Some(Reading::Last(answers)) => {
            let answer = answers.next().filter(|answer| answer.as_ref().is_none_or(|text| text.parse() == Ok(number)));
            answer.ok_or("expected to know this number's digits, which serde's flatten, tag or untagged has dropped")
        }
    })
}

/// Calls `read` on `json`, and again if a buffered number was asked about.
#[inline]
pub(crate) fn with_digits<T>(json: &str, read: impl Fn(&str) -> T) -> T {
    let _pass = guard(PASS.replace(Some(Pass::First { was_asked: false })), |outer| PASS.set(outer));
    let mut value = read(json);
    if let Some(Pass::First { was_asked: true }) = PASS.get() {
        drop(value);
        value = read_again(json, &read);
    }
    value
}

/// `1.5` and `1.50` are one `f64`. Where a document has both, a reading with one of them moved a hair tells them apart.
#[inline(never)]
fn read_again<T>(json: &str, read: &dyn Fn(&str) -> T) -> T {
    let ordered: BTreeSet<_> = floats(json).map(|(text, number)| (number.to_bits(), text)).collect();
    let mut literals = BTreeMap::<u64, _>::new();
    let mut moved = BTreeMap::new();
    for (bits, text) in ordered {
        let own = literals.last_key_value().map_or(bits, |(last, _)| bits.max(last + 1));
        literals.insert(own, text.to_owned());
        if own != bits {
            moved.insert(text, format!("{:e}", f64::from_bits(own)));
        }
    }
    let distinct = splice(json, floats(json).filter_map(|(text, _)| Some((text, moved.get(text)?.clone()))));
    match during(Reading::Distinct { literals, answers: Vec::new() }, || read(&distinct)) {
        (_, Some(Reading::Distinct { answers, .. })) if !moved.is_empty() => {
            during(Reading::Last(answers.into_iter()), || read(json)).0
        }
        (value, _) => value,
    }
}
