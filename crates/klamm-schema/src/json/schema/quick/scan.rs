//! Follows a document's text through its shapes.
//!
//! Each step takes a place in the text and gives the place after what it has read, or `None` for "not sure".

use std::ops::RangeBounds;

use super::shape::{Kind, Shape};

const MAX_DEPTH: u32 = 32;
/// An `f64` holds any number of this many digits closely enough to compare it with a bound.
const EXACT_DIGITS: usize = 15;
/// A longer number may be past what the validator takes for one.
const MAX_DIGITS: usize = 24;

const ONES: u64 = u64::MAX / 255;
const TOPS: u64 = ONES << 7;

#[derive(Clone, Copy)]
pub(super) struct Scan<'a> {
    pub shapes: &'a [Shape],
    pub json: &'a [u8],
}

impl<'a> Scan<'a> {
    #[inline(always)]
    pub fn value(self, at: usize, shape: usize, depth: u32) -> Option<usize> {
        let shape = &self.shapes[shape];
        let judge = |kind: Kind| Some(&self.shapes[shape.judges[kind as usize]?]);
        let takes_any = |kind: Kind| shape.takes_any[kind as usize];
        let (at, first) = self.peek(at)?;
        if first == b'"' {
            let (text, has_escapes) = self.string(at)?;
            let fits = takes_any(Kind::Text) || (!has_escapes && text_fits(text, judge(Kind::Text)?));
            return fits.then_some(at + text.len() + 2);
        }
        match first {
            b'-' | b'0'..=b'9' => {
                let (kind, literal) = self.number(at)?;
                (takes_any(kind) || number_fits(literal, judge(kind)?)?).then_some(at + literal.len())
            }
            b'{' if depth < MAX_DEPTH => self.object(at, judge(Kind::Object)?, depth + 1),
            b'[' if depth < MAX_DEPTH => self.array(at, judge(Kind::Array)?, depth + 1),
            b'n' if takes_any(Kind::Null) => Some(at + "null".len()),
            b't' if takes_any(Kind::Boolean) => Some(at + "true".len()),
            b'f' if takes_any(Kind::Boolean) => Some(at + "false".len()),
            _ => None,
        }
    }

    fn object(self, at: usize, shape: &Shape, depth: u32) -> Option<usize> {
        let properties = &shape.properties;
        let mut guess = &properties.first;
        let mut missing = shape.required;
        let end = self.members(at, b'}', |at| {
            let (at, _) = self.peek(at)?;
            let (property, length) = match properties.guessed(guess, self.json.get(at..)?) {
                Some(property) => (Some(property), property.quoted.len()),
                None => {
                    let (name, false) = self.string(at)? else { return None };
                    (properties.find(guess, name), name.len() + 2)
                }
            };
            if let Some(property) = property {
                missing &= !property.bit;
                guess = &property.next;
            }
            let (colon, _) = self.peek(at + length)?;
            self.value(colon + 1, property.map_or(shape.other_properties, |property| property.shape), depth)
        })?;
        (missing == 0).then_some(end)
    }

    fn array(self, at: usize, shape: &Shape, depth: u32) -> Option<usize> {
        let mut count = 0;
        let end = self.members(at, b']', |at| {
            count += 1;
            self.value(at, shape.items, depth)
        })?;
        shape.counts.contains(&count).then_some(end)
    }

    /// Reads from an opening bracket past its `close`.
    #[inline(always)]
    fn members(self, mut at: usize, close: u8, mut member: impl FnMut(usize) -> Option<usize>) -> Option<usize> {
        let (first, mut next) = self.peek(at + 1)?;
        if next == close {
            return Some(first + 1);
        }
        loop {
            (at, next) = self.peek(member(at + 1)?)?;
            if next != b',' {
                return Some(at + 1);
            }
        }
    }

    /// What stands between this quote and the next, and whether it has an escape.
    #[inline(always)]
    fn string(self, quote: usize) -> Option<(&'a [u8], bool)> {
        let is_special = |word| equal(word, b'"') | equal(word, b'\\');
        let mut end = self.find(quote + 1, is_special)?;
        let has_escapes = *self.json.get(end)? != b'"';
        while *self.json.get(end)? != b'"' {
            end = self.find(end + 2, is_special)?;
        }
        Some((self.json.get(quote + 1..end)?, has_escapes))
    }

    /// One with an exponent is left to the validator.
    #[inline(always)]
    fn number(self, at: usize) -> Option<(Kind, &'a [u8])> {
        // Of the bytes that can follow a digit in JSON, only digits are 0x3_.
        let is_no_digit = |word| (word & (ONES * 0xF0)) ^ (ONES * 0x30);
        let whole = self.find(at + 1, is_no_digit)?;
        let (kind, end) = match self.json.get(whole) {
            Some(b'.') => (Kind::Fraction, self.find(whole + 1, is_no_digit)?),
            _ => (Kind::Integer, whole),
        };
        let is_plain = end - at <= MAX_DIGITS && !matches!(self.json.get(end), Some(b'e' | b'E'));
        Some((kind, self.json.get(at..end).filter(|_| is_plain)?))
    }

    /// The next byte that is not white space, and its place.
    #[inline(always)]
    fn peek(self, mut at: usize) -> Option<(usize, u8)> {
        while *self.json.get(at)? <= b' ' {
            at += 1;
        }
        Some((at, self.json[at]))
    }

    /// The first place from `at` on in whose byte `marks` sets a bit. Past the end there are zeros, for one word.
    ///
    /// Eight bytes at a time and in line, since most strings are over before `memchr` has been called.
    #[inline(always)]
    fn find(self, mut at: usize, marks: impl Fn(u64) -> u64) -> Option<usize> {
        loop {
            let rest = self.json.get(at..)?;
            let word = rest.first_chunk().map_or_else(|| padded(rest), |word| u64::from_le_bytes(*word));
            if let found @ 1.. = marks(word) {
                return Some(at + found.trailing_zeros() as usize / 8);
            }
            at += 8;
        }
    }
}

#[cold]
#[inline(never)]
fn padded(tail: &[u8]) -> u64 {
    tail.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
}

/// The lowest bit that is set lies in the first byte that is equal.
#[inline(always)]
fn equal(word: u64, byte: u8) -> u64 {
    let differences = word ^ (ONES * u64::from(byte));
    differences.wrapping_sub(ONES) & !differences & TOPS
}

fn text_fits(text: &[u8], Shape { lengths, choices, pattern, .. }: &Shape) -> bool {
    let characters = || text.iter().filter(|byte| !(0x80..0xC0).contains(*byte)).count();
    lengths.as_ref().is_none_or(|lengths| lengths.contains(&characters()))
        && choices.as_ref().is_none_or(|choices| choices.contains(text))
        && pattern.as_ref().is_none_or(|pattern| str::from_utf8(text).is_ok_and(|text| pattern.surely_matches(text)))
}

fn number_fits(literal: &[u8], shape: &Shape) -> Option<bool> {
    let number: f64 = str::from_utf8(literal).ok().filter(|it| it.len() <= EXACT_DIGITS)?.parse().ok()?;
    // The sign of a zero is the validator's business.
    let is_minus_zero = literal.starts_with(b"-") && number == 0.0;
    Some(!is_minus_zero && shape.bounds.iter().all(|bounds| bounds.contains(&number)))
}
