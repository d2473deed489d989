//! Kafka's v2 record batches, read in place.

mod aborts;
mod builder;
mod codec;
mod error;
mod header;
mod lz4;
mod marker;
mod recompress;
mod records;
mod sieve;
#[cfg(test)]
mod tests;
mod validate;

pub use aborts::AbortFilter;
pub use builder::BatchBuilder;
pub use codec::{Codec, MAX_BATCH_BLOCKS, MAX_INFLATED_BATCH_BYTES};
pub use error::BatchError;
pub use header::{Batch, CHECKED_FROM, HEADER_BYTES, Placed, STAMP_BYTES};
pub use marker::{Aborted, Marker, NO_SEQUENCE};
pub use recompress::{Compression, RecompressError};
pub use records::{Record, split};
pub use sieve::{Keyed, Sieve};
pub use validate::{MAX_INFLATED_REQUEST_BYTES, Rules, Validator};
