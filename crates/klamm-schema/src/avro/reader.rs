//! Avro's binary encoding, read with every check and no allocation.

use super::error::{Error, Result};
use super::plan::{Enum, Node, Record, Source};
use crate::InvalidKind;
use crate::limits::Allowance;
use crate::verdict::{clip, prepend};

/// A position in one payload.
pub(super) struct Reader<'a> {
    pub input: &'a [u8],
    pub records: &'a [Record],
    pub left: Allowance,
    /// Whether a struct may be given its fields as a sequence, where they line up with a record's.
    pub in_turn: bool,
    /// A value was left half read. If the program's type swallows that error, what follows cannot be trusted.
    pub derailed: bool,
    /// The path to the innermost value that was given up, and its offset.
    trail: String,
    failed_at: Option<usize>,
    end: usize,
}

macro_rules! cut_short {
    ($what:literal) => {
        concat!("expected ", $what, ", found the end of the payload")
    };
}

impl<'a> Reader<'a> {
    /// `input` begins at byte `start` of its payload.
    #[inline]
    pub fn new(input: &'a [u8], start: usize, records: &'a [Record]) -> Self {
        Self {
            input,
            records,
            left: Allowance::new(),
            in_turn: false,
            derailed: false,
            trail: String::new(),
            failed_at: None,
            end: start + input.len(),
        }
    }

    /// The offset in the payload at which `remaining` bytes were left.
    pub fn offset(&self, remaining: usize) -> usize {
        self.end.saturating_sub(remaining)
    }

    #[cold]
    #[inline(never)]
    fn broken(&mut self, remaining: usize, message: impl Into<std::borrow::Cow<'static, str>>) -> Error {
        self.derailed = true;
        Error::new(InvalidKind::Undecodable, message).at(self.offset(remaining))
    }

    /// Notes that the value which began with `remaining` bytes left was given up.
    #[cold]
    #[inline(never)]
    pub fn abandon(&mut self, remaining: usize, error: Error) -> Error {
        self.derailed = true;
        error.at(self.offset(remaining))
    }

    /// As `abandon`, for a field or item whose error is not at hand. The innermost is given up first.
    #[cold]
    #[inline(never)]
    pub fn give_up(&mut self, remaining: usize, step: &str) {
        self.derailed = true;
        self.failed_at.get_or_insert(self.offset(remaining));
        prepend(&mut self.trail, step);
    }

    /// Gives an error the place of what was given up.
    #[cold]
    pub fn place(self, error: Error) -> Error {
        let error = Error(error.0.within(self.trail));
        self.failed_at.into_iter().fold(error, Error::at)
    }

    /// Enters a record, array or map, and pays for its fields and their memory.
    #[inline(always)]
    pub fn descend(&mut self, fields: usize, bytes: usize) -> Result<()> {
        let paid = self.left.descend().and_then(|()| self.left.count(fields)).and_then(|()| self.left.allocate(bytes));
        paid.map_err(|limit| self.abandon(self.input.len(), limit.into()))
    }

    #[inline(always)]
    fn varint(&mut self, cut_short: &'static str) -> Result<u64> {
        match self.input {
            [byte @ ..0x80, rest @ ..] => {
                self.input = rest;
                Ok(u64::from(*byte))
            }
            _ => self.long_varint(cut_short),
        }
    }

    /// The number ahead and what follows it, if it is from 0 to 63. It then takes one byte, whose lowest bit is its sign.
    #[inline(always)]
    fn small(&self) -> Option<(usize, &'a [u8])> {
        let (byte, rest) = self.input.split_first()?;
        (byte & 0x81 == 0).then_some((usize::from(byte >> 1), rest))
    }

    fn long_varint(&mut self, cut_short: &'static str) -> Result<u64> {
        // Up to eight bytes are read as one word, with no branch on their number.
        if let Some(word) = self.input.first_chunk().copied().map(u64::from_le_bytes)
            && let ends @ 1.. = !word & 0x8080_8080_8080_8080
        {
            self.input = &self.input[ends.trailing_zeros() as usize / 8 + 1..];
            let bits = word & (ends ^ (ends - 1));
            let bits = (bits & 0x007f_007f_007f_007f) | (bits & 0x7f00_7f00_7f00_7f00) >> 1;
            let bits = (bits & 0x0000_3fff_0000_3fff) | (bits & 0x3fff_0000_3fff_0000) >> 2;
            return Ok((bits & 0x0fff_ffff) | (bits & 0x0fff_ffff_0000_0000) >> 4);
        }
        self.bytewise_varint(cut_short)
    }

    #[inline(never)]
    fn bytewise_varint(&mut self, cut_short: &'static str) -> Result<u64> {
        let mut value = 0;
        for index in 0..10 {
            let Some(&byte) = self.input.get(index) else { return Err(self.broken(self.input.len(), cut_short)) };
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 && (index < 9 || byte < 2) {
                self.input = &self.input[index + 1..];
                return Ok(value);
            }
        }
        Err(self.broken(self.input.len(), "expected a number of at most 64 bits, found a longer one"))
    }

    #[inline(always)]
    pub fn long(&mut self) -> Result<i64> {
        self.varint(cut_short!("a long")).map(unzigzag)
    }

    #[inline(always)]
    pub fn int(&mut self) -> Result<i32> {
        let remaining = self.input.len();
        let value = unzigzag(self.varint(cut_short!("an int"))?);
        value.try_into().map_err(|_| self.broken(remaining, "expected an int, found a number of more than 32 bits"))
    }

    #[inline]
    pub fn boolean(&mut self) -> Result<bool> {
        match self.chunk(cut_short!("a boolean"))? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(self.broken(self.input.len() + 1, "expected a boolean, found a byte that is neither 0 nor 1")),
        }
    }

    #[inline]
    pub fn float(&mut self) -> Result<f32> {
        self.chunk(cut_short!("a float")).map(f32::from_le_bytes)
    }

    #[inline]
    pub fn double(&mut self) -> Result<f64> {
        self.chunk(cut_short!("a double")).map(f64::from_le_bytes)
    }

    #[inline]
    fn chunk<const N: usize>(&mut self, cut_short: &'static str) -> Result<[u8; N]> {
        let Some((chunk, rest)) = self.input.split_first_chunk() else {
            return Err(self.broken(self.input.len(), cut_short));
        };
        self.input = rest;
        Ok(*chunk)
    }

    #[inline]
    pub fn fixed(&mut self, size: usize) -> Result<&'a [u8]> {
        self.input.split_off(..size).ok_or_else(|| self.broken(self.input.len(), cut_short!("a fixed")))
    }

    #[inline(always)]
    fn sized(&mut self, cut_short: &'static str, negative: &'static str) -> Result<&'a [u8]> {
        let remaining = self.input.len();
        let zigzag = self.varint(cut_short)?;
        let bytes = self.input.split_off(..unsigned(zigzag));
        bytes.ok_or_else(|| self.broken(remaining, if zigzag & 1 == 0 { cut_short } else { negative }))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        self.sized(cut_short!("bytes"), "expected bytes, found a negative length")
    }

    /// The standard library checks a short string byte by byte, which would be a quarter of all decoding.
    #[inline(always)]
    pub fn string(&mut self) -> Result<&'a str> {
        if let Some((length, rest)) = self.small()
            && let Some((bytes, rest)) = rest.split_at_checked(length)
            && let Some(text) = smoothutf8::from_utf8(bytes)
        {
            self.input = rest;
            return Ok(text);
        }
        self.any_string()
    }

    #[inline(never)]
    fn any_string(&mut self) -> Result<&'a str> {
        let bytes = self.sized(cut_short!("a string"), "expected a string, found a negative length")?;
        str::from_utf8(bytes).map_err(|error| {
            let remaining = self.input.len() + bytes.len() - error.valid_up_to();
            self.broken(remaining, "expected a string, found bytes that are not UTF-8")
        })
    }

    #[inline(always)]
    fn one_of<T>(&mut self, options: &'a [T], what: &'static str, cut_short: &'static str) -> Result<(usize, &'a T)> {
        let remaining = self.input.len();
        let zigzag = self.varint(cut_short)?;
        let index = unsigned(zigzag);
        Ok((index, options.get(index).ok_or_else(|| self.out_of_range(remaining, what, options.len(), zigzag))?))
    }

    #[cold]
    fn out_of_range(&mut self, remaining: usize, what: &str, count: usize, zigzag: u64) -> Error {
        self.broken(remaining, clip(format_args!("expected one of {count} {what}, found index {}", unzigzag(zigzag))))
    }

    #[inline(always)]
    pub fn branch(&mut self, branches: &'a [Node]) -> Result<&'a Node> {
        self.one_of(branches, "union branches", cut_short!("a union's branch")).map(|(_, branch)| branch)
    }

    /// An enum's symbol, and its index.
    #[inline(always)]
    pub fn symbol(&mut self, symbols: &'a Enum) -> Result<(usize, &'a str)> {
        match self.one_of(&symbols.symbols, "enum symbols", cut_short!("an enum's symbol"))? {
            (index, Ok(symbol)) => Ok((index, symbol)),
            (_, Err(symbol)) => Err(Error::incompatible(format_args!(
                "expected a symbol of the reader schema's {}, which has no default, found {symbol}",
                symbols.name.full
            ))),
        }
    }

    /// The number of items in the next block of an array or map. Zero ends it.
    #[inline(always)]
    pub fn block(&mut self) -> Result<usize> {
        if let Some((count, rest)) = self.small()
            && self.left.count(count).is_ok()
        {
            self.input = rest;
            return Ok(count);
        }
        self.any_block()
    }

    #[inline(never)]
    fn any_block(&mut self) -> Result<usize> {
        let remaining = self.input.len();
        let count = unzigzag(self.varint(cut_short!("the item count of an array or map"))?);
        if count < 0 && self.varint(cut_short!("the size of a block"))? & 1 == 1 {
            return Err(self.broken(remaining, "expected the size of a block, found a negative number"));
        }
        let count = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
        self.left.count(count).map_err(|limit| self.abandon(remaining, limit.into()))?;
        Ok(count)
    }

    /// Passes over one value. It checks as much as reading does, so that a verdict does not depend on the fields used.
    #[inline(always)]
    pub fn skip(&mut self, node: &'a Node) -> Result<()> {
        match node {
            Node::Long(_) => self.long().map(drop),
            Node::String => self.string().map(drop),
            _ => self.skip_other(node),
        }
    }

    fn skip_other(&mut self, node: &'a Node) -> Result<()> {
        let node = if let Node::Union(branches) = node { self.branch(branches)? } else { node };
        match node {
            Node::Null => Ok(()),
            Node::Boolean => self.boolean().map(drop),
            Node::Int(_) => self.int().map(drop),
            Node::Long(_) => self.long().map(drop),
            Node::Float => self.float().map(drop),
            Node::Double => self.double().map(drop),
            Node::String => self.string().map(drop),
            Node::Bytes(_) => self.bytes().map(drop),
            Node::Rest(_) => self.fixed(self.input.len()).map(drop),
            Node::Fixed(fixed) => self.fixed(fixed.size).map(drop),
            Node::Enum(it) => self.one_of(&it.symbols, "enum symbols", cut_short!("an enum's symbol")).map(drop),
            Node::Union(_) => self.skip_other(node),
            Node::Choice(choice) => self.skip_other(&choice.node),
            Node::Promoted(written, _) | Node::Unresolved(written, _) | Node::Guarded(written, _) => {
                self.skip_other(written)
            }
            Node::Array(item) => self.nested(|reader| reader.skip_items(item, false)),
            Node::Map(value) => self.nested(|reader| reader.skip_items(value, true)),
            Node::Record(index) => self.nested(|reader| reader.skip_fields(&reader.records[*index])),
        }
    }

    /// Passes over a record, array or map, one level down.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let remaining = self.input.len();
        self.descend(0, 0)?;
        let value = read(self);
        self.left.ascend();
        value.map_err(|error| self.abandon(remaining, error))
    }

    fn skip_fields(&mut self, record: &'a Record) -> Result<()> {
        self.left.count(record.fields.len())?;
        let mut written = record.fields.iter().filter(|field| !matches!(field.source, Source::Default(_)));
        written.try_for_each(|field| self.skip_other(&field.node).map_err(|error| error.in_field(&field.name)))
    }

    fn skip_items(&mut self, item: &'a Node, keyed: bool) -> Result<()> {
        let mut done = 0;
        while let count @ 1.. = self.block()? {
            for index in done..done + count {
                let key = if keyed { Some(self.string()?) } else { None };
                self.skip_other(item).map_err(|error| match key {
                    Some(key) => error.in_item(key),
                    None => error.in_item(index),
                })?;
            }
            done += count;
        }
        Ok(())
    }

    /// Bytes after the value mean that it was written with another schema.
    #[inline]
    pub fn finish(&mut self) -> Result<()> {
        match self.input.len() {
            0 => Ok(()),
            extra => {
                Err(self.broken(extra, "expected the end of the payload, found more bytes; is the schema id right?"))
            }
        }
    }
}

#[inline(always)]
fn unzigzag(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

/// A length or index. A negative one becomes too large for any slice, so that one comparison checks both.
#[inline(always)]
fn unsigned(zigzag: u64) -> usize {
    usize::try_from(zigzag.rotate_right(1)).unwrap_or(usize::MAX)
}
