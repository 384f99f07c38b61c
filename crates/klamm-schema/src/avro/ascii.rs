//! Checks the short strings of a payload for UTF-8 with one call in place of one each.
//!
//! `str::from_utf8` goes byte by byte through a short string, and would be a quarter of all decoding. So a copy of the
//! payload with every high bit cleared is checked once, a block at a time. A string that has no high bit, which a few
//! word-sized loads show, is then a slice of that copy. Any other string is checked by itself.

/// Longer payloads mostly have longer strings, which are quick to check one by one.
const MAX_COPIED: usize = 4096;

const BLOCK: usize = 16;

const HIGH_BITS: u64 = 0x8080_8080_8080_8080;

/// A buffer for the copy, which serves one payload after another.
#[derive(Clone, Default)]
pub(super) struct Mirror(Vec<u8>);

impl Mirror {
    /// The copy of `payload`, or no text if it is very short or long.
    pub(super) fn low_bits(&mut self, payload: &[u8]) -> &str {
        let Some(last) = payload.last_chunk::<BLOCK>().filter(|_| payload.len() <= MAX_COPIED) else { return "" };
        // Whole blocks leave no tail for `from_utf8` to check byte by byte.
        let padded = payload.len().next_multiple_of(BLOCK);
        if self.0.len() < padded {
            self.0.resize(padded, 0);
        }
        let copy = &mut self.0[..padded];
        let low = |block: &[u8; BLOCK]| block.map(|byte| byte & 0x7f);
        for (into, block) in copy.as_chunks_mut().0.iter_mut().zip(payload.as_chunks().0) {
            *into = low(block);
        }
        copy[payload.len() - BLOCK..payload.len()].copy_from_slice(&low(last));
        str::from_utf8(copy).ok().and_then(|text| text.get(..payload.len())).unwrap_or_default()
    }
}

/// `<[u8]>::is_ascii`, with overlapping loads in place of its loop over the last bytes.
#[inline(always)]
pub(super) fn is_ascii(bytes: &[u8]) -> bool {
    let bits = if let Some(last) = bytes.last_chunk() {
        let (mut bits, mut rest) = (u64::from_ne_bytes(*last), bytes);
        while let Some((word, after @ [_, ..])) = rest.split_first_chunk() {
            (bits, rest) = (bits | u64::from_ne_bytes(*word), after);
            // This also keeps the compiler from unrolling a loop that mostly runs once or twice.
            if bits & HIGH_BITS != 0 {
                return false;
            }
        }
        bits
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u32::from_ne_bytes(*first) | u32::from_ne_bytes(*last)).into()
    } else if let (Some(first), Some(last)) = (bytes.first(), bytes.last()) {
        (first | bytes[bytes.len() / 2] | last).into()
    } else {
        0
    };
    bits & HIGH_BITS == 0
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_copy_has_nothing_of_the_payload_before_it() {
        let mut mirror = super::Mirror::default();
        for length in (16..100).chain((16..100).rev()) {
            let payload: Vec<u8> = (0..length).map(|place: u8| place.wrapping_mul(length)).collect();
            assert!(mirror.low_bits(&payload).bytes().eq(payload.iter().map(|byte| byte & 0x7f)), "{length} bytes");
        }
    }

    #[test]
    fn a_high_bit_is_seen_at_every_place_in_every_length() {
        for length in 0..40 {
            assert!(super::is_ascii(&vec![0x7f; length]));
            for place in 0..length {
                let mut bytes = vec![b'a'; length];
                bytes[place] = 0x80;
                assert!(!super::is_ascii(&bytes), "byte {place} of {length}");
            }
        }
    }
}
