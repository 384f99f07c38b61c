//! Zigzag varints, and the nullable byte strings that they prefix.

/// Seven bits a byte carry 64 bits in ten.
const MAX_BYTES: usize = 10;

/// Where a byte string lies. That of a null one ends before it starts, so it is in no slice.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub const NULL: Self = Self { start: 1, end: 0 };

    #[inline(always)]
    pub fn of(self, bytes: &[u8]) -> Option<&[u8]> {
        bytes.get(self.start as usize..self.end as usize)
    }
}

/// Reads on from a place in bytes, of which there are under 4 GiB. Each method gives `None` for what is malformed.
#[derive(Clone)]
pub(super) struct Scan<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl Scan<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.bytes.get(self.at).copied().inspect(|_| self.at += 1)
    }

    #[inline(always)]
    fn zigzag(&mut self) -> Option<u64> {
        // Nearly every number takes one byte or two, and those pay for no loop.
        let first = self.byte()?;
        if first < 0x80 {
            return Some(first.into());
        }
        let second = self.byte()?;
        let mut zigzag = u64::from(first & 0x7f) | u64::from(second & 0x7f) << 7;
        if second < 0x80 {
            return Some(zigzag);
        }
        for index in 2..MAX_BYTES {
            let byte = self.byte()?;
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Some(zigzag);
            }
        }
        None
    }

    #[inline(always)]
    pub fn number(&mut self) -> Option<i64> {
        self.zigzag().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A number that may not be negative. Its sign is rotated to the top, so that one comparison checks that too.
    #[inline(always)]
    pub fn count(&mut self) -> Option<u32> {
        self.zigzag()?.rotate_right(1).try_into().ok()
    }

    /// A length and that many bytes, or -1 for null.
    #[inline(always)]
    pub fn nullable(&mut self) -> Option<Span> {
        match self.zigzag()? {
            1 => Some(Span::NULL),
            zigzag => self.pass(zigzag),
        }
    }

    /// A length and that many bytes.
    #[inline(always)]
    pub fn required(&mut self) -> Option<Span> {
        let zigzag = self.zigzag()?;
        self.pass(zigzag)
    }

    #[inline(always)]
    fn pass(&mut self, zigzag: u64) -> Option<Span> {
        let start = self.at;
        let length =
            usize::try_from(zigzag.rotate_right(1)).ok().filter(|length| *length <= self.bytes.len() - start)?;
        self.at += length;
        Some(Span { start: start as u32, end: self.at as u32 })
    }
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline(always)]
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// The length that [`put`] writes.
#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

/// The length that [`put_bytes`] writes.
#[inline]
pub(super) fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}
