//! Reused buffers to decompress into. A fresh one would cost a page fault and a zeroing for each page.

use bytes::Bytes;
use parking_lot::Mutex;

use super::refusal::Refusal;

/// One block of lz4 as Java and librdkafka write it.
const FIRST_BYTES: usize = 64 << 10;

/// Spare buffers are outside the budget, so the whole process keeps no more than this.
const SPARE_BYTES: usize = 4 << 20;

/// The last one returned is the first one taken, while it is still in the processor's cache.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Output that grows as it is written, up to a limit.
pub(super) struct Buffer {
    bytes: Vec<u8>,
    filled: usize,
    limit: usize,
}

impl Buffer {
    pub(super) fn new(limit: usize) -> Self {
        let spare = SPARE.lock().pop();
        Self { bytes: spare.unwrap_or_else(|| vec![0; FIRST_BYTES]), filled: 0, limit }
    }

    /// What is written, and the room after it.
    pub(super) fn parts(&mut self) -> (&[u8], &mut [u8]) {
        let end = self.bytes.len().min(self.limit);
        let (written, room) = self.bytes[..end].split_at_mut(self.filled);
        (written, room)
    }

    pub(super) fn advance(&mut self, written: usize) {
        self.filled += written;
    }

    /// Doubles the buffer.
    pub(super) fn grow(&mut self) -> Result<(), Refusal> {
        if self.bytes.len() >= self.limit {
            return Err(Refusal::TooLarge);
        }
        // Unlike `resize`, this leaves the pages that are never written untouched.
        let mut larger = vec![0; self.bytes.len().saturating_mul(2).min(self.limit)];
        larger[..self.filled].copy_from_slice(&self.bytes[..self.filled]);
        self.bytes = larger;
        Ok(())
    }

    /// The next `length` bytes, which the caller must fill.
    pub(super) fn append(&mut self, length: usize) -> Result<&mut [u8], Refusal> {
        if length > self.limit - self.filled {
            return Err(Refusal::TooLarge);
        }
        while self.bytes.len() - self.filled < length {
            self.grow()?;
        }
        self.filled += length;
        Ok(&mut self.bytes[self.filled - length..self.filled])
    }

    /// A small batch is copied out, so that it does not keep a large buffer alive.
    pub(super) fn freeze(self) -> Bytes {
        if self.filled > self.bytes.len() / 2 { Bytes::from_owner(self) } else { Bytes::copy_from_slice(self.as_ref()) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut spare = SPARE.lock();
        if spare.iter().map(Vec::len).sum::<usize>() + self.bytes.len() <= SPARE_BYTES {
            spare.push(std::mem::take(&mut self.bytes));
        }
    }
}
