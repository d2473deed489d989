//! Compressing records a piece at a time, for a caller that has other work to let in between.
//!
//! Slower codecs and levels get smaller pieces. The framing is that of Kafka's own broker, so every
//! consumer reads it.

use std::io::{self, Write};

use ::lz4::block::{CompressionMode, compress_bound, compress_to_buffer};
use flate2::write::GzEncoder;
use zstd::stream::raw::CParameter;

use super::codec::{Inflater, XERIAL_HEADER};
use super::header::{at, flag, seal, set};
use super::records::Reader;
use super::{Batch, BatchError, Codec, HEADER_BYTES, lz4};

/// As in Kafka, this level asks for LZ4's fast compressor, and every other for the thorough one.
const FAST_LZ4_LEVEL: i32 = 9;
/// From here on zstd searches binary trees, which is several times slower.
const SLOW_ZSTD_LEVEL: i32 = 13;
/// The window bounds the tables too: about 17 MiB at the highest level.
const MAX_ZSTD_WINDOW_LOG: u32 = 20;

/// A codec, and a level that is in its range. Snappy has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    pub codec: Codec,
    pub level: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecompressError {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("with the topic's compression.type the batch is over max.message.bytes, which is {0}")]
    TooLarge(usize),
}

impl From<Codec> for Compression {
    /// At Kafka's default level.
    fn from(codec: Codec) -> Self {
        let level = match codec {
            Codec::Lz4 => FAST_LZ4_LEVEL,
            Codec::Zstd => zstd::DEFAULT_COMPRESSION_LEVEL,
            Codec::None | Codec::Gzip | Codec::Snappy => -1,
        };
        Self { codec, level }
    }
}

impl Compression {
    /// Appends `plain`, compressed, to `out`, and awaits `pause` after each piece. It gives up as
    /// soon as `out` is longer than `max_bytes`.
    pub async fn compress(
        self,
        plain: &[u8],
        out: Vec<u8>,
        max_bytes: usize,
        pause: impl AsyncFn(),
    ) -> Option<Vec<u8>> {
        const IN_MEMORY: &str = "compression into memory does not fail";
        let mut encoder = Encoder::new(self, plain.len(), out).expect(IN_MEMORY);
        for piece in plain.chunks(self.piece_bytes()) {
            if encoder.write(piece).expect(IN_MEMORY) > max_bytes {
                return None;
            }
            pause().await;
        }
        Some(encoder.finish().expect(IN_MEMORY)).filter(|out| out.len() <= max_bytes)
    }

    fn piece_bytes(self) -> usize {
        match (self.codec, self.level) {
            (Codec::None, _) => 1 << 20,
            (Codec::Gzip, _) => 16 << 10,
            (Codec::Snappy, _) => 32 << 10,
            (Codec::Lz4, _) => lz4::WRITTEN_BLOCK_BYTES,
            (Codec::Zstd, ..=zstd::DEFAULT_COMPRESSION_LEVEL) => 128 << 10,
            (Codec::Zstd, ..SLOW_ZSTD_LEVEL) => 32 << 10,
            (Codec::Zstd, _) => 4 << 10,
        }
    }
}

enum Encoder {
    Plain(Vec<u8>),
    Gzip(GzEncoder<Vec<u8>>),
    Snappy(Vec<u8>, Box<snap::raw::Encoder>),
    /// With its level.
    Lz4(Vec<u8>, i32),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Encoder {
    fn new(how: Compression, plain_bytes: usize, mut out: Vec<u8>) -> io::Result<Self> {
        Ok(match how.codec {
            Codec::None => Self::Plain(out),
            Codec::Gzip => {
                let level = u32::try_from(how.level).map(flate2::Compression::new);
                Self::Gzip(GzEncoder::new(out, level.unwrap_or_default()))
            }
            Codec::Snappy => {
                out.extend_from_slice(XERIAL_HEADER);
                Self::Snappy(out, Box::new(snap::raw::Encoder::new()))
            }
            Codec::Lz4 => {
                lz4::start_frame(&mut out);
                Self::Lz4(out, how.level)
            }
            Codec::Zstd => {
                let mut encoder = zstd::Encoder::new(out, how.level)?;
                encoder.set_pledged_src_size(Some(plain_bytes as u64))?;
                encoder.set_parameter(CParameter::WindowLog(MAX_ZSTD_WINDOW_LOG))?;
                Self::Zstd(encoder)
            }
        })
    }

    /// Returns the length of the output so far.
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        let out = match self {
            Self::Plain(out) => {
                out.extend_from_slice(piece);
                &*out
            }
            Self::Gzip(encoder) => {
                encoder.write_all(piece)?;
                encoder.get_ref()
            }
            Self::Snappy(out, encoder) => {
                let block = encoder.compress_vec(piece)?;
                out.extend((block.len() as u32).to_be_bytes());
                out.extend(block);
                out
            }
            Self::Lz4(out, level) => {
                let mode = match *level {
                    FAST_LZ4_LEVEL => CompressionMode::DEFAULT,
                    level => CompressionMode::HIGHCOMPRESSION(level),
                };
                let mut block = vec![0; compress_bound(piece.len())?];
                let length = compress_to_buffer(piece, Some(mode), false, &mut block)?;
                lz4::put_block(out, piece, &block[..length]);
                out
            }
            Self::Zstd(encoder) => {
                encoder.write_all(piece)?;
                // Or zstd would gather 128 KiB, and compress that in one go.
                encoder.flush()?;
                encoder.get_ref()
            }
        };
        Ok(out.len())
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain(out) | Self::Snappy(out, _) => Ok(out),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Lz4(mut out, _) => {
                lz4::end_frame(&mut out);
                Ok(out)
            }
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

impl Batch {
    /// The same header and records under another codec, in an allocation of their own.
    pub async fn recompressed(
        &self,
        how: Compression,
        max_batch_bytes: usize,
        pause: impl AsyncFn(),
    ) -> Result<Self, RecompressError> {
        let mut inflater = Inflater::default();
        let plain = inflater.plain(self)?;
        pause().await;
        let mut header = self.bytes()[..HEADER_BYTES].to_vec();
        let attributes = self.attributes() & !flag::CODEC | how.codec as i16;
        set(&mut header, at::ATTRIBUTES, attributes.to_be_bytes());
        let bytes = how.compress(plain, header, max_batch_bytes, pause).await;
        let mut bytes = bytes.ok_or(RecompressError::TooLarge(max_batch_bytes))?;
        bytes.shrink_to_fit();
        Ok(seal(bytes))
    }

    /// The size of its largest record once decompressed, less that record's length field.
    pub fn largest_record_bytes(&self) -> Result<usize, BatchError> {
        let mut inflater = Inflater::default();
        let mut reader = Reader(inflater.plain(self)?);
        (0..self.record_count()).try_fold(0, |largest, index| {
            let before = reader.0;
            reader.record().ok_or(BatchError::Malformed(index))?;
            let length_bytes = 1 + before.iter().take_while(|&&byte| byte >= 0x80).count();
            Ok(largest.max(before.len() - reader.0.len() - length_bytes))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;
    use crate::batch::BatchBuilder;
    use crate::{ProducerId, Timestamp};

    const CODECS: [Codec; 5] = [
        Codec::None,
        Codec::Gzip,
        Codec::Snappy,
        Codec::Lz4,
        Codec::Zstd,
    ];

    /// The result, and how often it paused.
    fn run(batch: &Batch, how: Compression, limit: usize) -> (Result<Batch, RecompressError>, u32) {
        let pauses = Cell::new(0);
        let work = pin!(batch.recompressed(how, limit, async || pauses.set(pauses.get() + 1)));
        let Poll::Ready(result) = work.poll(&mut Context::from_waker(Waker::noop())) else {
            panic!("nothing waits")
        };
        (result, pauses.get())
    }

    /// Several pieces of text that compresses, and then of noise that does not.
    fn sample(codec: Codec) -> Batch {
        let (mut builder, mut random) = (BatchBuilder::new(codec), fastrand::Rng::with_seed(1));
        builder.producer(ProducerId(7), 2, 9);
        for number in 0..150 {
            let words = (0..100).map(|_| format!("word{} ", random.u32(..300)));
            let value = String::from_iter(words);
            builder.push(Timestamp(number), Some(b"key"), Some(value.as_bytes()), &[]);
        }
        let mut noise = vec![0; 140_000];
        random.fill(&mut noise);
        builder.push(Timestamp(3), None, Some(&noise), &[]).finish()
    }

    #[test]
    fn every_codec_becomes_every_other_with_nothing_else_changed() {
        let plain = sample(Codec::None);
        for from in CODECS.map(sample) {
            for to in CODECS {
                let (batch, pauses) = run(&from, to.into(), usize::MAX);
                let batch = batch.unwrap();
                assert!(batch.crc_matches() && batch.codec() == Ok(to));
                assert!(to == Codec::None || (pauses > 2 && batch.size() < plain.size()));
                assert!(run(&batch, Codec::None.into(), usize::MAX).0 == Ok(plain.clone()));
            }
        }
    }

    #[test]
    fn a_higher_level_gives_a_smaller_batch() {
        let plain = sample(Codec::None);
        for (codec, levels) in [
            (Codec::Gzip, [0, 1, 9]),
            (Codec::Lz4, [FAST_LZ4_LEVEL, 3, 17]),
            (Codec::Zstd, [-131_072, 1, 22]),
        ] {
            let sizes = levels.map(|level| {
                let batch = run(&plain, Compression { codec, level }, usize::MAX)
                    .0
                    .unwrap();
                assert!(run(&batch, Codec::None.into(), usize::MAX).0 == Ok(plain.clone()));
                batch.size()
            });
            assert!(sizes.is_sorted_by(|a, b| a > b), "{codec:?}: {sizes:?}");
        }
    }

    #[test]
    fn the_limit_is_exact_and_ends_the_work_early() {
        let plain = sample(Codec::None);
        for how in CODECS.map(Compression::from) {
            let (whole, all_pauses) = run(&plain, how, usize::MAX);
            let size = whole.unwrap().size();
            assert!(run(&plain, how, size).0.is_ok());
            assert_eq!(
                run(&plain, how, size - 1).0,
                Err(RecompressError::TooLarge(size - 1))
            );
            assert!(run(&plain, how, 100).1 < all_pauses);
        }
    }
}
