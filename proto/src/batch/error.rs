//! Why a batch is refused, and what Kafka calls that.

use kafka_protocol::ResponseError;

use super::{Codec, MAX_BATCH_BLOCKS, MAX_INFLATED_BATCH_BYTES, MAX_INFLATED_REQUEST_BYTES};
use crate::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("a partition's records must be exactly one whole batch")]
    NotOneBatch,
    #[error("a batch cannot be {0} bytes long")]
    Length(i32),
    #[error("the batch has magic {0}, and only magic 2 is supported")]
    Magic(i8),
    #[error("the batch does not match its CRC")]
    Crc,
    #[error("the batch is {size} bytes, and max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a produced batch's base offset must be 0")]
    BaseOffset,
    #[error("the batch's record count is not positive, or disagrees with its last offset delta")]
    Count,
    #[error("clients may not write control batches")]
    Control,
    #[error("a batch with a producer id needs an epoch and a sequence that are not negative")]
    Producer,
    #[error("a transactional batch needs a producer id")]
    NoProducer,
    #[error("a producer may not set the timestamp type to LogAppendTime")]
    TimestampType,
    #[error("there is no compression type {0}")]
    UnknownCodec(i16),
    #[error("zstd needs Produce version 7 or later")]
    ZstdTooEarly,
    #[error("the records are not valid {0:?} data")]
    Compression(Codec),
    #[error("the batch decompresses to more than {MAX_INFLATED_BATCH_BYTES} bytes")]
    InflatedBatch,
    #[error("the batch is compressed in more than {MAX_BATCH_BLOCKS} blocks")]
    TooManyBlocks,
    #[error("the request decompresses to more than {MAX_INFLATED_REQUEST_BYTES} bytes")]
    InflatedRequest,
    #[error("record {0} is malformed or missing")]
    Malformed(i32),
    #[error("bytes follow the batch's last record")]
    TrailingBytes,
    #[error("record {0} has an offset delta that is not its position")]
    OffsetDelta(i32),
    #[error("record {0} has no key, which a compacted topic needs")]
    NoKey(i32),
    #[error(
        "record {0} has timestamp {time}, which is outside message.timestamp.before.max.ms or \
         message.timestamp.after.max.ms",
        time = .1.0
    )]
    TimestampRange(i32, Timestamp),
}

impl BatchError {
    /// The error that a producer gets.
    pub fn code(self) -> ResponseError {
        match self {
            Self::Length(_) | Self::Crc | Self::Magic(..0 | 3..) => ResponseError::CorruptMessage,
            Self::TooLarge { .. }
            | Self::InflatedBatch
            | Self::TooManyBlocks
            | Self::InflatedRequest => ResponseError::MessageTooLarge,
            Self::TimestampType | Self::TimestampRange(..) => ResponseError::InvalidTimestamp,
            Self::ZstdTooEarly => ResponseError::UnsupportedCompressionType,
            _ => ResponseError::InvalidRecord,
        }
    }

    /// The position of the record that broke a topic's rule, if one did.
    pub fn record(self) -> Option<i32> {
        match self {
            Self::NoKey(index) | Self::TimestampRange(index, _) => Some(index),
            _ => None,
        }
    }
}
