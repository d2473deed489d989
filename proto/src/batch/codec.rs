//! The compression of a batch's records.
//!
//! Every codec decompresses into a buffer of fixed length, so no length in the input decides what
//! is allocated. When the buffer is too short the work starts again in one four times as long, up
//! to [`MAX_INFLATED_BATCH_BYTES`].
//!
//! A gzip or zstd block of a few bytes can make the decoder build its tables and give no output, so
//! those blocks are counted too. A snappy or LZ4 block has no tables.

use std::io::Write;

use zlib_rs::{Inflate, InflateFlush, Status};
use zstd::zstd_safe::{self, DCtx, zstd_sys::ZSTD_ErrorCode};

use super::header::flag;
use super::{Batch, BatchError, lz4};

/// 32 times the default `max.message.bytes`, and tens of milliseconds of a shard's time.
pub const MAX_INFLATED_BATCH_BYTES: usize = 32 << 20;
/// What a block counts for, in bytes of output.
const BLOCK_COST_BYTES: usize = 1024;
/// Clients' blocks hold tens of kilobytes each.
pub const MAX_BATCH_BLOCKS: usize = MAX_INFLATED_BATCH_BYTES / BLOCK_COST_BYTES;
const FIRST_BUFFER_BYTES: usize = MAX_INFLATED_BATCH_BYTES >> 8;
/// Holds the largest batch that clients make by default.
const KEPT_BUFFER_BYTES: usize = 2 << 20;
/// Consumers refuse a zstd window above 128 MiB, so such a batch would stop them.
const MAX_ZSTD_WINDOW_LOG: u8 = 27;
const ZSTD_SINGLE_SEGMENT: u8 = 1 << 5;
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers.
pub(super) const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Batch {
    pub fn codec(&self) -> Result<Codec, BatchError> {
        match self.attributes() & flag::CODEC {
            0 => Ok(Codec::None),
            1 => Ok(Codec::Gzip),
            2 => Ok(Codec::Snappy),
            3 => Ok(Codec::Lz4),
            4 => Ok(Codec::Zstd),
            other => Err(BatchError::UnknownCodec(other)),
        }
    }
}

impl Codec {
    /// Appends `plain`, compressed, to `out`.
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
        match self {
            Self::None => out.write_all(plain),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, Default::default());
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Self::Snappy => out.write_all(&snap::raw::Encoder::new().compress_vec(plain)?),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(out);
                encoder.write_all(plain)?;
                Ok(encoder.try_finish()?)
            }
            Self::Zstd => out.write_all(&zstd::bulk::compress(plain, 0)?),
        }
    }
}

/// Why one attempt to decompress failed.
pub(super) enum Failure {
    BufferTooShort,
    TooManyBlocks,
    Invalid,
}

/// The blocks that one attempt has come to.
#[derive(Default)]
struct Blocks(usize);

impl Blocks {
    fn count(&mut self) -> Result<(), Failure> {
        self.0 += 1;
        match self.0 > MAX_BATCH_BLOCKS {
            true => Err(Failure::TooManyBlocks),
            false => Ok(()),
        }
    }
}

/// Decompresses one batch after another in the same memory.
#[derive(Default)]
pub(super) struct Inflater {
    buffer: Vec<u8>,
    zstd: Option<DCtx<'static>>,
    /// Of the last batch, in all attempts.
    block_count: usize,
}

impl Inflater {
    /// A batch's records, uncompressed.
    pub fn plain<'a>(&'a mut self, batch: &'a Batch) -> Result<&'a [u8], BatchError> {
        match batch.codec()? {
            Codec::None => Ok(batch.body()),
            codec => {
                let length = self.inflate(codec, batch.body())?;
                Ok(self.output(length))
            }
        }
    }

    /// Returns the length of the [`output`](Self::output).
    pub fn inflate(&mut self, codec: Codec, input: &[u8]) -> Result<usize, BatchError> {
        self.block_count = 0;
        if self.buffer.is_empty() {
            self.grow()?;
        }
        loop {
            let out = &mut self.buffer[..];
            let blocks = &mut Blocks::default();
            let attempt = match codec {
                Codec::None => unreachable!("plain records are read in place"),
                Codec::Gzip => gzip(input, out, blocks),
                Codec::Snappy => snappy(input, out),
                Codec::Lz4 => lz4::inflate(input, out),
                Codec::Zstd => zstd(
                    self.zstd.get_or_insert_with(DCtx::create),
                    input,
                    out,
                    blocks,
                ),
            };
            self.block_count += blocks.0;
            match attempt {
                Ok(length) => return Ok(length),
                Err(Failure::Invalid) => return Err(BatchError::Compression(codec)),
                Err(Failure::TooManyBlocks) => return Err(BatchError::TooManyBlocks),
                Err(Failure::BufferTooShort) => self.grow()?,
            }
        }
    }

    pub fn output(&self, length: usize) -> &[u8] {
        &self.buffer[..length]
    }

    fn grow(&mut self) -> Result<(), BatchError> {
        let length = (self.buffer.len() * 4).max(FIRST_BUFFER_BYTES);
        if length > MAX_INFLATED_BATCH_BYTES {
            return Err(BatchError::InflatedBatch);
        }
        self.buffer = Vec::new();
        let reserved = self.buffer.try_reserve_exact(length);
        reserved.map_err(|_| BatchError::InflatedBatch)?;
        self.buffer.resize(length, 0);
        Ok(())
    }

    /// The most that the last call can have written.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// What the last call's blocks count for, in bytes of output.
    pub fn block_cost_bytes(&self) -> usize {
        self.block_count * BLOCK_COST_BYTES
    }

    /// Gives back the memory that an unusually large batch took.
    pub fn shrink(&mut self) {
        if self.buffer.len() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
    }
}

/// flate2 cannot stop between blocks, so this goes to zlib-rs. A member's header and its trailer
/// each count as a block.
fn gzip(mut input: &[u8], out: &mut [u8], blocks: &mut Blocks) -> Result<usize, Failure> {
    /// The largest window, and 16 to ask for gzip's framing.
    const WINDOW_BITS: u8 = 15 + 16;
    let mut length = 0;
    loop {
        let mut member = Inflate::new(true, WINDOW_BITS);
        loop {
            blocks.count()?;
            let rest = &input[member.total_in() as usize..];
            let room = &mut out[length + member.total_out() as usize..];
            let (is_spent, is_full) = (rest.is_empty(), room.is_empty());
            match member.decompress(rest, room, InflateFlush::Block) {
                Ok(Status::StreamEnd) => break,
                Ok(Status::BufError) if is_spent => return Err(Failure::Invalid),
                Ok(Status::BufError) if is_full => {
                    return Err(Failure::BufferTooShort);
                }
                // A block may lie wholly in bits that were read before, which looks like no progress.
                Ok(Status::Ok | Status::BufError) => {}
                Err(_) => return Err(Failure::Invalid),
            }
        }
        length += member.total_out() as usize;
        input = &input[member.total_in() as usize..];
        if input.is_empty() {
            return Ok(length);
        }
    }
}

/// Java frames snappy blocks as the xerial library does, and most other clients send one raw.
fn snappy(input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
    if !input.starts_with(XERIAL_MAGIC) {
        return snappy_block(input, out);
    }
    let mut rest = input.get(XERIAL_HEADER.len()..).ok_or(Failure::Invalid)?;
    let mut length = 0;
    while !rest.is_empty() {
        let (size, after) = rest.split_first_chunk().ok_or(Failure::Invalid)?;
        let size = u32::from_be_bytes(*size) as usize;
        let (block, after) = after.split_at_checked(size).ok_or(Failure::Invalid)?;
        length += snappy_block(block, &mut out[length..])?;
        rest = after;
    }
    Ok(length)
}

fn snappy_block(block: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
    let length = snap::raw::Decoder::new().decompress(block, out);
    length.map_err(|error| match error {
        snap::Error::BufferTooSmall { .. } => Failure::BufferTooShort,
        _ => Failure::Invalid,
    })
}

fn zstd(
    context: &mut DCtx<'_>,
    mut input: &[u8],
    out: &mut [u8],
    blocks: &mut Blocks,
) -> Result<usize, Failure> {
    const TOO_SHORT: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
    let mut length = 0;
    while !input.is_empty() {
        let size = zstd_safe::find_frame_compressed_size(input).map_err(|_| Failure::Invalid)?;
        let (frame, rest) = input.split_at(size);
        if zstd_window_log(frame).is_some_and(|log| log > MAX_ZSTD_WINDOW_LOG) {
            return Err(Failure::Invalid);
        }
        count_zstd_blocks(frame, blocks)?;
        length += match context.decompress(&mut out[length..], frame) {
            Ok(more) => more,
            Err(TOO_SHORT) => return Err(Failure::BufferTooShort),
            Err(_) => return Err(Failure::Invalid),
        };
        input = rest;
    }
    Ok(length)
}

/// `None` if the frame's window is simply its content (RFC 8878, 3.1.1.1).
fn zstd_window_log(frame: &[u8]) -> Option<u8> {
    let body = frame.strip_prefix(&zstd_safe::MAGICNUMBER.to_le_bytes())?;
    let &[descriptor, window] = body.first_chunk()?;
    (descriptor & ZSTD_SINGLE_SEGMENT == 0).then_some(10 + (window >> 3))
}

/// Walks a frame's block headers (RFC 8878, 3.1.1.2). A skippable frame counts as one block.
fn count_zstd_blocks(frame: &[u8], blocks: &mut Blocks) -> Result<(), Failure> {
    const RUN_OF_ONE_BYTE: usize = 1;
    let Some([descriptor, body @ ..]) = frame.strip_prefix(&zstd_safe::MAGICNUMBER.to_le_bytes())
    else {
        return blocks.count();
    };
    let single = usize::from(descriptor & ZSTD_SINGLE_SEGMENT != 0);
    let window_bytes = 1 - single;
    let dictionary_bytes = [0, 1, 2, 4][usize::from(descriptor & 3)];
    let content_size_bytes = [single, 2, 4, 8][usize::from(descriptor >> 6)];
    let mut at = window_bytes + dictionary_bytes + content_size_bytes;
    loop {
        blocks.count()?;
        let Some(&[low, middle, high]) = body.get(at..at + 3) else {
            return Err(Failure::Invalid);
        };
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (is_last, kind, size) = (header & 1 == 1, (header >> 1) & 3, header >> 3);
        if is_last {
            return Ok(());
        }
        at += 3 + if kind == RUN_OF_ONE_BYTE { 1 } else { size };
    }
}
