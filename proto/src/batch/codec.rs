//! The compression of a batch's records.
//!
//! Every codec decompresses into a buffer of fixed length and keeps no window of its own, so no
//! length in the input decides what is allocated. When the buffer is too short the work starts
//! again in one four times as long, up to [`MAX_INFLATED_BATCH_BYTES`].

use std::io::{Read, Write};

use zstd::zstd_safe::{self, DCtx, zstd_sys::ZSTD_ErrorCode};

use super::header::flag;
use super::{Batch, BatchError, lz4};

/// 32 times the default `max.message.bytes`, and tens of milliseconds of a shard's time.
pub const MAX_INFLATED_BATCH_BYTES: usize = 32 << 20;
const FIRST_BUFFER_BYTES: usize = MAX_INFLATED_BATCH_BYTES >> 8;
/// Holds the largest batch that clients make by default.
const KEPT_BUFFER_BYTES: usize = 2 << 20;
/// Consumers refuse a zstd window above 128 MiB, so such a batch would stop them.
const MAX_ZSTD_WINDOW_LOG: u8 = 27;
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers.
const XERIAL_HEADER_BYTES: usize = 16;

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
    Invalid,
}

/// Decompresses one batch after another in the same memory.
#[derive(Default)]
pub(super) struct Inflater {
    buffer: Vec<u8>,
    zstd: Option<DCtx<'static>>,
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
        if self.buffer.is_empty() {
            self.grow()?;
        }
        loop {
            let out = &mut self.buffer[..];
            let attempt = match codec {
                Codec::None => unreachable!("plain records are read in place"),
                Codec::Gzip => gzip(input, out),
                Codec::Snappy => snappy(input, out),
                Codec::Lz4 => lz4::inflate(input, out),
                Codec::Zstd => zstd(self.zstd.get_or_insert_with(DCtx::create), input, out),
            };
            match attempt {
                Ok(length) => return Ok(length),
                Err(Failure::Invalid) => return Err(BatchError::Compression(codec)),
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

    /// Gives back the memory that an unusually large batch took.
    pub fn shrink(&mut self) {
        if self.buffer.len() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
    }
}

fn gzip(input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
    let mut decoder = flate2::bufread::MultiGzDecoder::new(input);
    let mut length = 0;
    while length < out.len() {
        match decoder.read(&mut out[length..]) {
            Ok(0) => return Ok(length),
            Ok(more) => length += more,
            Err(_) => return Err(Failure::Invalid),
        }
    }
    match decoder.read(&mut [0]) {
        Ok(0) => Ok(length),
        Ok(_) => Err(Failure::BufferTooShort),
        Err(_) => Err(Failure::Invalid),
    }
}

/// Java frames snappy blocks as the xerial library does, and most other clients send one raw.
fn snappy(input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
    if !input.starts_with(XERIAL_MAGIC) {
        return snappy_block(input, out);
    }
    let mut rest = input.get(XERIAL_HEADER_BYTES..).ok_or(Failure::Invalid)?;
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

fn zstd(context: &mut DCtx<'_>, mut input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
    const TOO_SHORT: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
    let mut length = 0;
    while !input.is_empty() {
        let size = zstd_safe::find_frame_compressed_size(input).map_err(|_| Failure::Invalid)?;
        let (frame, rest) = input.split_at(size);
        if zstd_window_log(frame).is_some_and(|log| log > MAX_ZSTD_WINDOW_LOG) {
            return Err(Failure::Invalid);
        }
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
    const SINGLE_SEGMENT: u8 = 1 << 5;
    let body = frame.strip_prefix(&zstd_safe::MAGICNUMBER.to_le_bytes())?;
    let &[descriptor, window] = body.first_chunk()?;
    (descriptor & SINGLE_SEGMENT == 0).then_some(10 + (window >> 3))
}
