//! The lz4 frame around the blocks that `lz4rip` reads and writes.
//!
//! Its own frame reader allocates blocks of up to 4 MiB for each frame, and copies its output once more.

use bytes::Buf;
use lz4rip::block::{
    DecompressError, compress_into, decompress_into, decompress_into_with_dict, get_maximum_output_size,
};

use super::buffer::Buffer;
use super::refusal::{Refusal, take};
use crate::budget::passing_capacity;

const MAGIC: u32 = 0x184D_2204;

/// The magic, then "independent blocks of 64 KiB" and its checksum. Kafka refuses linked blocks.
pub(super) const OUR_HEADER: [u8; 7] = [0x04, 0x22, 0x4D, 0x18, 0x60, 0x40, 0x82];
const OUR_BLOCK_BYTES: usize = 64 << 10;

const VERSION_MASK: u8 = 0xC0;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY: u8 = 0x01;

/// In a block's length: the block is not compressed.
const STORED: u32 = 1 << 31;

/// The frame's optional checksums are passed over: the batch's CRC has already covered the same bytes.
pub(super) fn decompress(mut input: &[u8], out: &mut Buffer) -> Result<(), Refusal> {
    while !input.is_empty() {
        let (magic, flags) = (input.try_get_u32_le()?, input.try_get_u8()?);
        if magic != MAGIC || flags & (VERSION_MASK | DICTIONARY) != VERSION_1 {
            return Err(Refusal::Malformed("it is not an lz4 frame that Kafka allows".into()));
        }
        let optional = |flag, length| if flags & flag == 0 { 0 } else { length };
        take(&mut input, 2 + optional(CONTENT_SIZE, 8))?;
        while let length @ 1.. = input.try_get_u32_le()? {
            let block = take(&mut input, (length & !STORED) as usize)?;
            if length & STORED == 0 {
                decompress_block(block, flags & INDEPENDENT_BLOCKS == 0, out)?;
            } else {
                out.append(block.len())?.copy_from_slice(block);
            }
            take(&mut input, optional(BLOCK_CHECKSUMS, 4))?;
        }
        take(&mut input, optional(CONTENT_CHECKSUM, 4))?;
    }
    Ok(())
}

fn decompress_block(block: &[u8], linked: bool, out: &mut Buffer) -> Result<(), Refusal> {
    loop {
        let (written, room) = out.parts();
        let result =
            if linked { decompress_into_with_dict(block, room, written) } else { decompress_into(block, room) };
        match result {
            Ok(length) => {
                out.advance(length);
                return Ok(());
            }
            Err(DecompressError::OutputTooSmall { .. }) => out.grow()?,
            Err(error) => return Err(error.into()),
        }
    }
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) {
    let mut scratch = vec![0; get_maximum_output_size(input.len().min(OUR_BLOCK_BYTES))];
    out.extend_from_slice(&OUR_HEADER);
    for (index, plain) in input.chunks(OUR_BLOCK_BYTES).enumerate() {
        let (flag, block) = match compress_into(plain, &mut scratch) {
            Ok(length) if length < plain.len() => (0, &scratch[..length]),
            _ => (STORED, plain),
        };
        if index == 0 {
            // The other blocks mostly shrink as the first has, and growing step by step would copy them again.
            let likely = out.len() + (block.len() + block.len() / 8 + 8) * input.len().div_ceil(OUR_BLOCK_BYTES);
            out.reserve(passing_capacity(likely) - out.len());
        }
        out.extend_from_slice(&(block.len() as u32 | flag).to_le_bytes());
        out.extend_from_slice(block);
    }
    out.extend_from_slice(&[0; 4]);
}
