//! Kafka's v2 record batches, read in place.

mod header;

pub use header::{Batch, CHECKED_FROM, HEADER_BYTES, Placed, STAMP_BYTES};
