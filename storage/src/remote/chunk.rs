//! A chunk: batches as consumers get them, one after another, as in a log file of Kafka's.

use bytes::Bytes;
use millrace_proto::batch::{Aborted, Placed, STAMP_BYTES, split};
use millrace_proto::stored::remote::Chunk;
use millrace_proto::{Offset, Timestamp};

use super::RemoteError;

/// Bytes with their checksum, which whoever has just read them can take most cheaply.
#[derive(Clone)]
pub struct Summed {
    pub bytes: Bytes,
    crc: u32,
}

impl From<Bytes> for Summed {
    fn from(bytes: Bytes) -> Self {
        let crc = crc32c::crc32c(&bytes);
        Self { bytes, crc }
    }
}

/// The bytes of at least one batch, and their entry in the index, but for their place.
pub fn pack(batches: &[Placed], aborted: &[Aborted]) -> (Bytes, Chunk) {
    let mut bytes = Vec::with_capacity(batches.iter().map(|placed| placed.batch.size()).sum());
    for placed in batches {
        bytes.extend_from_slice(&placed.stamp());
        bytes.extend_from_slice(&placed.batch.bytes()[STAMP_BYTES..]);
    }
    let with_records = (batches.iter()).filter(|placed| placed.batch.record_count() > 0);
    let latest = (with_records.map(|placed| placed.batch.max_timestamp())).max();
    let numbers = |one: &Aborted| [one.producer.0, one.first.0, one.marker.0];
    let chunk = Chunk {
        next_offset: batches.last().expect("there is one").next_offset().0,
        bytes: u32::try_from(bytes.len()).expect("a batch is under 2 GiB"),
        crc: crc32c::crc32c(&bytes),
        max_timestamp: latest.unwrap_or(Timestamp::NONE).0,
        aborted: aborted.iter().flat_map(numbers).collect(),
        ..Chunk::default()
    };
    (bytes.into(), chunk)
}

/// The batches in what was read for a chunk from the object `name`. There is at least one.
pub fn unpack(name: &str, chunk: &Chunk, read: Summed) -> Result<Vec<Placed>, RemoteError> {
    let Summed { bytes, crc } = read;
    let damaged = |why| RemoteError::damaged(name, format!("from byte {}, {why}", chunk.byte));
    if bytes.len() < chunk.bytes as usize {
        return Err(damaged("it is cut short"));
    }
    if crc != chunk.crc {
        return Err(damaged("it fails its checksum"));
    }
    let mut end = Offset(0);
    let place = |batch: Result<_, _>| {
        let batch: millrace_proto::batch::Batch = batch.ok()?;
        let (offset, epoch) = (batch.base_offset(), batch.leader_epoch());
        let follows = offset.is_in_range() && offset >= end && batch.offset_count() > 0;
        end = follows.then(|| offset + batch.offset_count())?;
        Some(Placed {
            offset,
            epoch,
            batch,
        })
    };
    let batches: Option<Vec<_>> = split(bytes).map(place).collect();
    (batches.filter(|all| !all.is_empty() && end.0 == chunk.next_offset))
        .ok_or_else(|| damaged("its batches do not fit its index"))
}
