//! Record headers: an ordered list of names and nullable values, kept as they are on the wire.

use std::fmt;

use super::varint::{self, Scan, Span};

/// The headers of one record. Names may repeat, and need not be UTF-8.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    count: usize,
    encoded: &'a [u8],
}

impl<'a> Headers<'a> {
    /// `encoded` must hold exactly `count` headers.
    #[inline]
    #[doc(hidden)]
    pub fn from_wire(count: usize, encoded: &'a [u8]) -> Self {
        Self { count, encoded }
    }

    /// The headers as a record holds them, after their count.
    #[inline]
    pub fn encoded(&self) -> &'a [u8] {
        self.encoded
    }

    /// Each name and value, in order.
    #[inline]
    pub fn iter(&self) -> HeaderIter<'a> {
        HeaderIter { left: self.count, scan: Scan { bytes: self.encoded, at: 0 } }
    }

    /// How many there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The value of the last header of this name. The inner `None` is a null value.
    #[inline]
    pub fn last(&self, name: &str) -> Option<Option<&'a [u8]>> {
        if self.encoded.len() <= name.len() {
            return None;
        }
        self.iter().filter(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value).last()
    }
}

impl<'a> IntoIterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);
    type IntoIter = HeaderIter<'a>;

    fn into_iter(self) -> HeaderIter<'a> {
        self.iter()
    }
}

/// Shows names only, since values may be secrets.
impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(name, _)| String::from_utf8_lossy(name))).finish()
    }
}

/// Walks [`Headers`].
#[derive(Clone)]
pub struct HeaderIter<'a> {
    left: usize,
    scan: Scan<'a>,
}

impl<'a> Iterator for HeaderIter<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let (name, value) = next(&mut self.scan)?;
        Some((name.of(self.scan.bytes)?, value.of(self.scan.bytes)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for HeaderIter<'_> {}

/// Reads one header's name and value.
#[inline(always)]
pub(super) fn next(scan: &mut Scan<'_>) -> Option<(Span, Span)> {
    Some((scan.required()?, scan.nullable()?))
}

/// Headers being written. Clear it and use it again, and nothing is allocated.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct HeaderBuf {
    count: usize,
    encoded: Vec<u8>,
}

impl HeaderBuf {
    /// Appends one header.
    #[inline(always)]
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Option<&[u8]>) {
        varint::put_bytes(&mut self.encoded, Some(name.as_ref()));
        varint::put_bytes(&mut self.encoded, value);
        self.count += 1;
    }

    /// Appends all of `headers`, in one copy.
    #[inline]
    pub fn extend(&mut self, headers: Headers<'_>) {
        self.encoded.extend_from_slice(headers.encoded);
        self.count += headers.count;
    }

    /// Removes every header and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.encoded.clear();
        self.count = 0;
    }

    /// What has been written.
    #[inline]
    pub fn as_headers(&self) -> Headers<'_> {
        Headers::from_wire(self.count, &self.encoded)
    }
}

impl fmt::Debug for HeaderBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_headers().fmt(f)
    }
}
