//! Follows a document's text through its shapes. `None` means "not sure".

use std::ops::RangeBounds;

use super::shape::{Kind, Shape};

const MAX_DEPTH: u32 = 32;
/// An `f64` holds any number of this many digits closely enough to compare it with a bound.
const EXACT_DIGITS: usize = 15;
/// A longer number may be past what the validator takes for one.
const MAX_DIGITS: usize = 24;

pub(super) struct Scan<'a> {
    shapes: &'a [Shape],
    rest: &'a [u8],
}

impl<'a> Scan<'a> {
    pub fn new(shapes: &'a [Shape], json: &'a [u8]) -> Self {
        Self { shapes, rest: json }
    }

    #[inline(always)]
    pub fn value(&mut self, shape: usize, depth: u32) -> Option<()> {
        let shapes = self.shapes;
        let judge = |kind: Kind| Some(&shapes[shapes[shape].judges[kind as usize]?]);
        match self.peek()? {
            b'"' => self.text(judge(Kind::Text)?),
            b'{' if depth < MAX_DEPTH => self.object(judge(Kind::Object)?, depth + 1),
            b'[' if depth < MAX_DEPTH => self.array(judge(Kind::Array)?, depth + 1),
            b'n' => judge(Kind::Null).and(self.word("null")),
            b't' => judge(Kind::Boolean).and(self.word("true")),
            b'f' => judge(Kind::Boolean).and(self.word("false")),
            _ => {
                let (kind, literal) = self.number()?;
                let bounds = &judge(kind)?.bounds;
                if bounds.is_empty() {
                    return Some(());
                }
                let number: f64 = str::from_utf8(literal).ok().filter(|it| it.len() <= EXACT_DIGITS)?.parse().ok()?;
                // The sign of a zero is the validator's business.
                (literal[0] != b'-' || number != 0.0).then_some(())?;
                bounds.iter().all(|bounds| bounds.contains(&number)).then_some(())
            }
        }
    }

    fn object(&mut self, shape: &Shape, depth: u32) -> Option<()> {
        let mut missing = shape.required;
        self.members(b'}', |scan| {
            scan.peek()?;
            let (name, false) = scan.string()? else { return None };
            scan.peek()?;
            scan.word(":")?;
            let property = shape.property(name);
            missing &= !property.map_or(0, |property| property.bit);
            scan.value(property.map_or(shape.other_properties, |property| property.shape), depth)
        })?;
        (missing == 0).then_some(())
    }

    fn array(&mut self, shape: &Shape, depth: u32) -> Option<()> {
        let count = self.members(b']', |scan| scan.value(shape.items, depth))?;
        shape.counts.contains(&count).then_some(())
    }

    /// Reads from an opening bracket past its `close`, and says how many members there were.
    #[inline(always)]
    fn members(&mut self, close: u8, mut member: impl FnMut(&mut Self) -> Option<()>) -> Option<usize> {
        self.rest.split_off_first();
        let mut count = 0;
        while self.peek()? != close {
            if count > 0 {
                self.word(",")?;
            }
            member(self)?;
            count += 1;
        }
        self.rest.split_off_first();
        Some(count)
    }

    #[inline(always)]
    fn text(&mut self, shape: &Shape) -> Option<()> {
        let (text, has_escapes) = self.string()?;
        let characters = || text.iter().filter(|byte| !(0x80..0xC0).contains(*byte)).count();
        let is_chosen = |choices: &Vec<String>| choices.binary_search_by(|choice| choice.as_bytes().cmp(text)).is_ok();
        let fits = shape.lengths.as_ref().is_none_or(|lengths| !has_escapes && lengths.contains(&characters()));
        (fits && shape.choices.as_ref().is_none_or(|choices| !has_escapes && is_chosen(choices))).then_some(())
    }

    /// What stands between two quotes, and whether it has an escape.
    #[inline(always)]
    fn string(&mut self) -> Option<(&'a [u8], bool)> {
        let inner = self.rest.strip_prefix(b"\"")?;
        let mut from = 0;
        loop {
            let at = from + find_quote_or_escape(inner.get(from..)?)?;
            if inner[at] == b'"' {
                self.rest = &inner[at + 1..];
                return Some((&inner[..at], from > 0));
            }
            from = at + 2;
        }
    }

    /// One with an exponent is left to the validator.
    #[inline(always)]
    fn number(&mut self) -> Option<(Kind, &'a [u8])> {
        let mut kind = Kind::Integer;
        let length = self.rest.iter().position(|byte| {
            if *byte == b'.' {
                kind = Kind::Fraction;
            }
            !matches!(byte, b'0'..=b'9' | b'-' | b'.')
        });
        let literal = self.rest.split_off(..length.unwrap_or(self.rest.len()))?;
        let is_plain = (1..=MAX_DIGITS).contains(&literal.len()) && !matches!(self.rest, [b'e' | b'E', ..]);
        is_plain.then_some((kind, literal))
    }

    #[inline(always)]
    fn word(&mut self, word: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(word.as_bytes())?;
        Some(())
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        if *self.rest.first()? <= b' ' {
            self.rest = self.rest.trim_ascii_start();
        }
        self.rest.first().copied()
    }
}

/// Eight bytes at a time and in line, since most strings are over before `memchr` has been called.
#[inline(always)]
fn find_quote_or_escape(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let (words, tail) = bytes.as_chunks();
    for (index, word) in words.iter().enumerate() {
        // The lowest bit that is set lies in the first byte that is equal.
        let equal = |byte: u8| {
            let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        if let found @ 1.. = equal(b'"') | equal(b'\\') {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    tail.iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|at| words.len() * 8 + at)
}
