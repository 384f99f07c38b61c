//! A record in the form in which it waits for its batch: all of it but its offset and its time, as it goes on the wire.

use super::headers::Headers;
use super::varint::{self, Scan};

/// The count of its optional headers, the bytes that they take, and then its body.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a>(pub &'a [u8]);

impl<'a> Packed<'a> {
    /// The most that [`write`](Self::write) adds to the fields.
    pub const OVERHEAD: usize = 25;

    #[inline]
    pub fn write(
        out: &mut Vec<u8>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: Headers<'_>,
        optional: Headers<'_>,
    ) {
        varint::put(out, optional.len() as i64);
        varint::put(out, optional.encoded().len() as i64);
        varint::put_bytes(out, key);
        varint::put_bytes(out, value);
        varint::put(out, (headers.len() + optional.len()) as i64);
        // Most records have none, and a copy of nothing is still a call.
        if !headers.is_empty() || !optional.is_empty() {
            out.extend_from_slice(headers.encoded());
            out.extend_from_slice(optional.encoded());
        }
    }

    /// Its key, value and headers.
    #[inline(always)]
    pub fn body(self) -> &'a [u8] {
        if let [0, 0, body @ ..] = self.0 { body } else { self.split().2 }
    }

    /// Its body without the optional headers.
    pub fn bare_body(self) -> Vec<u8> {
        let (optional, optional_bytes, body) = self.split();
        let mut scan = Scan { bytes: body, at: 0 };
        scan.nullable().and(scan.nullable()).expect("it has a key and a value");
        let mut bare = body[..scan.at].to_vec();
        varint::put(&mut bare, scan.number().expect("it has a count of headers") - optional);
        bare.extend_from_slice(&body[scan.at..body.len() - optional_bytes as usize]);
        bare
    }

    fn split(self) -> (i64, i64, &'a [u8]) {
        let mut scan = Scan { bytes: self.0, at: 0 };
        let (count, bytes) = scan.number().zip(scan.number()).expect("it begins with two numbers");
        (count, bytes, &self.0[scan.at..])
    }
}
