//! Kafka's compression codecs. Decoders keep their state for each thread, and stop at an output limit.

use std::cell::RefCell;
use std::fmt;
use std::io::{Read, Write};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use super::buffer::Buffer;
use super::lz4;
use super::refusal::{Refusal, take};

/// Java frames its snappy blocks, after this magic and two version numbers. Other clients write one bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSION_BYTES: usize = 8;

/// Snappy's densest instruction writes 64 bytes for 3, so a block that claims more than this is lying.
const SNAPPY_MAX_RATIO: usize = 22;

/// zstd's and Kafka's default.
const ZSTD_LEVEL: i32 = 3;

thread_local! {
    static GZIP: RefCell<GzDecoder<Reader<Bytes>>> = RefCell::new(GzDecoder::new(Bytes::new().reader()));
    static ZSTD: RefCell<zrip::DecompressContext> = RefCell::default();
}

/// A codec. The number is the one in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// No compression.
    None = 0,
    /// gzip.
    Gzip = 1,
    /// snappy, bare or in Java's framing.
    Snappy = 2,
    /// lz4 frames.
    Lz4 = 3,
    /// zstd.
    Zstd = 4,
}

impl Compression {
    /// Every codec, in the order of their numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn decompress(self, input: Bytes, limit: usize) -> Result<Bytes, Refusal> {
        let decode: fn(&Bytes, &mut Buffer) -> Result<(), Refusal> = match self {
            // It takes no more memory than it has already.
            Self::None => return Ok(input),
            Self::Gzip => gunzip,
            Self::Snappy => unsnap,
            Self::Lz4 => |input, out| lz4::decompress(input, out),
            Self::Zstd => unzstd,
        };
        let mut out = Buffer::new(limit);
        decode(&input, &mut out)?;
        Ok(out.freeze())
    }

    /// Appends to `out`. The input is one batch, so under the 4 GiB that snappy takes.
    pub(super) fn compress(self, input: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::None => out.extend_from_slice(input),
            Self::Gzip => {
                let mut encoder = GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(input).and_then(|()| encoder.try_finish()).expect("a vector takes every write");
            }
            Self::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(input).expect("a batch is under 4 GiB")),
            Self::Lz4 => lz4::compress(input, out),
            Self::Zstd => out.extend(zrip::compress(input, ZSTD_LEVEL).expect("the level is valid")),
        }
    }
}

/// The name that `compression.type` uses.
impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["none", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}

fn gunzip(input: &Bytes, out: &mut Buffer) -> Result<(), Refusal> {
    GZIP.with_borrow_mut(|decoder| {
        let mut rest = input.clone();
        while !rest.is_empty() {
            decoder.reset(rest.reader());
            let result = read_member(decoder, out);
            rest = std::mem::take(decoder.get_mut().get_mut());
            result?;
        }
        Ok(())
    })
}

fn read_member(decoder: &mut impl Read, out: &mut Buffer) -> Result<(), Refusal> {
    loop {
        let (_, room) = out.parts();
        // One more byte tells a member that ends with the buffer from one that needs a larger buffer.
        let (full, mut probe) = (room.is_empty(), [0]);
        match decoder.read(if full { &mut probe } else { room })? {
            0 => return Ok(()),
            _ if full => out.append(1)?.copy_from_slice(&probe),
            length => out.advance(length),
        }
    }
}

fn unsnap(input: &Bytes, out: &mut Buffer) -> Result<(), Refusal> {
    let Some(mut blocks) = input.strip_prefix(XERIAL_MAGIC) else { return unsnap_block(input, out) };
    take(&mut blocks, XERIAL_VERSION_BYTES)?;
    while !blocks.is_empty() {
        let length = blocks.try_get_u32()? as usize;
        unsnap_block(take(&mut blocks, length)?, out)?;
    }
    Ok(())
}

fn unsnap_block(block: &[u8], out: &mut Buffer) -> Result<(), Refusal> {
    let length = snap::raw::decompress_len(block)?;
    if length / SNAPPY_MAX_RATIO > block.len() {
        return Err(Refusal::Malformed(format!("a block of {} bytes claims to hold {length}", block.len())));
    }
    snap::raw::Decoder::new().decompress(block, out.append(length)?)?;
    Ok(())
}

fn unzstd(input: &Bytes, out: &mut Buffer) -> Result<(), Refusal> {
    ZSTD.with_borrow_mut(|decoder| {
        loop {
            match decoder.decompress_to_slice(input, out.parts().1) {
                Ok(length) => {
                    out.advance(length);
                    return Ok(());
                }
                Err(zrip::DecompressError::OutputTooSmall) => out.grow()?,
                Err(error) => return Err(error.into()),
            }
        }
    })
}
