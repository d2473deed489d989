//! The LZ4 frame around a batch's blocks.
//!
//! lz4_flex's own frame reader clears a buffer of the frame's largest possible block, which is
//! 4 MiB for Go clients however small the batch. So the frame is walked here, and only the blocks
//! go to the crate. Like Kafka, this refuses linked blocks, which Java consumers cannot read.

use lz4_flex::block::{DecompressError, decompress_into};
use twox_hash::XxHash32;

use super::codec::Failure;

const MAGIC: u32 = 0x184D_2204;
/// Version 1, independent blocks and no dictionary.
const REQUIRED_FLAGS: u8 = 0b0110_0000;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
/// The bit of a block's size that says that it is not compressed.
const STORED: u32 = 1 << 31;
/// The smallest that a frame can declare, and the one that Kafka writes.
pub(super) const WRITTEN_BLOCK_BYTES: usize = 64 << 10;

struct Header {
    flags: u8,
    max_block_bytes: usize,
    content_bytes: Option<u64>,
}

pub(super) fn inflate(mut input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
    let input = &mut input;
    let header = header(input)?;
    let mut length = 0;
    loop {
        let size = word(input)?;
        if size == 0 {
            break;
        }
        let block = take(input, (size & !STORED) as usize)?;
        if header.flags & BLOCK_CHECKSUMS != 0 {
            require(word(input)? == XxHash32::oneshot(0, block))?;
        }
        let more = inflate_block(block, size & STORED != 0, &mut out[length..])?;
        require(more.max(block.len()) <= header.max_block_bytes)?;
        length += more;
    }
    if header.flags & CONTENT_CHECKSUM != 0 {
        require(word(input)? == XxHash32::oneshot(0, &out[..length]))?;
    }
    require(input.is_empty() && header.content_bytes.is_none_or(|n| n == length as u64))?;
    Ok(length)
}

pub(super) fn start_frame(out: &mut Vec<u8>) {
    let descriptor = [REQUIRED_FLAGS, 0x40];
    out.extend(MAGIC.to_le_bytes());
    out.extend(descriptor);
    out.push((XxHash32::oneshot(0, &descriptor) >> 8) as u8);
}

/// Appends whichever form of a block is shorter.
pub(super) fn put_block(out: &mut Vec<u8>, plain: &[u8], compressed: &[u8]) {
    let (block, flag) = match compressed.len() < plain.len() {
        true => (compressed, 0),
        false => (plain, STORED),
    };
    out.extend((block.len() as u32 | flag).to_le_bytes());
    out.extend_from_slice(block);
}

pub(super) fn end_frame(out: &mut Vec<u8>) {
    out.extend([0; 4]);
}

fn header(input: &mut &[u8]) -> Result<Header, Failure> {
    require(word(input)? == MAGIC)?;
    let &[flags, sizes] = input.first_chunk().ok_or(Failure::Invalid)?;
    require(flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS)?;
    require(matches!(sizes, 0x40 | 0x50 | 0x60 | 0x70))?;
    let descriptor = take(input, if flags & CONTENT_SIZE == 0 { 2 } else { 10 })?;
    require(take(input, 1)? == [(XxHash32::oneshot(0, descriptor) >> 8) as u8])?;
    Ok(Header {
        flags,
        max_block_bytes: 1 << (8 + 2 * (sizes >> 4)),
        content_bytes: descriptor[2..].try_into().ok().map(u64::from_le_bytes),
    })
}

fn inflate_block(block: &[u8], stored: bool, out: &mut [u8]) -> Result<usize, Failure> {
    if stored {
        let out = out.get_mut(..block.len()).ok_or(Failure::BufferTooShort)?;
        out.copy_from_slice(block);
        return Ok(block.len());
    }
    decompress_into(block, out).map_err(|error| match error {
        DecompressError::OutputTooSmall { .. } => Failure::BufferTooShort,
        _ => Failure::Invalid,
    })
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], Failure> {
    input.split_off(..length).ok_or(Failure::Invalid)
}

fn word(input: &mut &[u8]) -> Result<u32, Failure> {
    let (word, rest) = input.split_first_chunk().ok_or(Failure::Invalid)?;
    *input = rest;
    Ok(u32::from_le_bytes(*word))
}

fn require(condition: bool) -> Result<(), Failure> {
    condition.then_some(()).ok_or(Failure::Invalid)
}
