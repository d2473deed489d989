//! One entry as bytes: the same in a segment, the journal and a checkpoint.
//!
//! A data frame's CRC stops where the batch's own CRC takes over, and covers that CRC. So writing
//! a frame never checksums the records again, and reading one still checks every byte.

use bytes::{Buf, BufMut, Bytes};
use millrace_proto::batch::{Batch, CHECKED_FROM, Placed, STAMP_BYTES};
use millrace_proto::{Entry, Gap, LogIndex, Offset, Payload, Term, Timestamp};

/// Kind, CRC, payload length, index, term and offset.
pub(crate) const HEADER_BYTES: usize = 33;
const AFTER_CRC: usize = 5;

// No kind is zero, which marks a segment's padding.
const DATA: u8 = 1;
const NOOP: u8 = 2;
const MEMBERSHIP: u8 = 3;
const COMMAND: u8 = 4;
const GAP: u8 = 5;
/// Its count of entries, and its end.
const GAP_BYTES: usize = 16;

/// An entry and the offset at which it stands. One with no records has the next record's offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: Offset,
    pub entry: Entry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FrameError {
    #[error("a frame is cut short")]
    Short,
    #[error("a frame fails its checksum")]
    Checksum,
    #[error("a frame is out of sequence")]
    Sequence,
    #[error("a frame has an impossible index, term or offset")]
    Range,
}

impl Stored {
    pub fn next_offset(&self) -> Offset {
        self.entry.payload.next_offset(self.offset)
    }

    pub fn placed(&self) -> Option<Placed> {
        let Payload::Data(batch) = &self.entry.payload else {
            return None;
        };
        Some(Placed {
            offset: self.offset,
            epoch: self.entry.term.into(),
            batch: batch.clone(),
        })
    }

    /// The greatest timestamp of its records, if it has any.
    pub(crate) fn time(&self) -> Option<Timestamp> {
        match &self.entry.payload {
            Payload::Data(batch) if batch.record_count() > 0 => Some(batch.max_timestamp()),
            _ => None,
        }
    }

    pub(crate) fn max_timestamp(&self) -> Timestamp {
        self.time().unwrap_or(Timestamp::NONE)
    }

    pub(crate) fn frame_bytes(&self) -> usize {
        match &self.entry.payload {
            Payload::Gap(_) => HEADER_BYTES + GAP_BYTES,
            payload => HEADER_BYTES + payload.bytes().len(),
        }
    }

    /// The memory that it holds: the payload, its slot in a queue, and the allocator's rounding.
    pub(crate) fn memory_bytes(&self) -> usize {
        let payload_bytes = self.entry.payload.bytes().len();
        2 * size_of::<Self>() + payload_bytes + payload_bytes / 8
    }

    pub(crate) fn encode(&self, out: &mut impl BufMut) {
        let mut payload = self.entry.payload.bytes();
        let (stamp, gap_fields);
        let (kind, stamp, checked_bytes): (_, &[u8], _) = match &self.entry.payload {
            Payload::Data(batch) => {
                stamp = batch.stamp(self.offset, self.entry.term.into());
                (DATA, &stamp[..STAMP_BYTES], CHECKED_FROM)
            }
            Payload::Noop => (NOOP, &[], 0),
            Payload::Membership(change) => (MEMBERSHIP, &[], change.len()),
            Payload::Command(command) => (COMMAND, &[], command.len()),
            Payload::Gap(gap) => {
                gap_fields = [gap.entries.to_le_bytes(), gap.end.0.to_le_bytes()];
                payload = gap_fields.as_flattened();
                (GAP, &[], GAP_BYTES)
            }
        };
        let mut header = [0; HEADER_BYTES];
        header[0] = kind;
        let mut fields = &mut header[AFTER_CRC..];
        fields.put_u32_le(u32::try_from(payload.len()).expect("an entry is under 4 GiB"));
        fields.put_u64_le(self.entry.index.0);
        fields.put_u64_le(self.entry.term.0);
        fields.put_i64_le(self.offset.0);
        let crc = checksum(&header, [stamp, &payload[stamp.len()..checked_bytes]]);
        header[1..AFTER_CRC].copy_from_slice(&crc.to_le_bytes());
        out.put_slice(&header);
        out.put_slice(stamp);
        out.put_slice(&payload[stamp.len()..]);
    }

    /// Takes one frame off the front of `bytes`, with no copy.
    pub(crate) fn decode(bytes: &mut Bytes) -> Result<Self, FrameError> {
        let header: [u8; HEADER_BYTES] = *bytes.first_chunk().ok_or(FrameError::Short)?;
        let mut fields = &header[..];
        let (kind, crc) = (fields.get_u8(), fields.get_u32_le());
        let end = HEADER_BYTES + fields.get_u32_le() as usize;
        if bytes.len() < end {
            return Err(FrameError::Short);
        }
        let body = bytes.slice(HEADER_BYTES..end);
        let checked = match kind {
            DATA => &body[..CHECKED_FROM.min(body.len())],
            _ => &body[..],
        };
        if checksum(&header, [checked]) != crc {
            return Err(FrameError::Checksum);
        }
        let payload = match kind {
            DATA => Batch::new(body)
                .filter(Batch::crc_matches)
                .map(Payload::Data),
            NOOP if body.is_empty() => Some(Payload::Noop),
            MEMBERSHIP => Some(Payload::Membership(body)),
            COMMAND => Some(Payload::Command(body)),
            GAP if body.len() == GAP_BYTES => Some(Payload::Gap(Gap {
                entries: (&body[..8]).get_u64_le(),
                end: Offset((&body[8..]).get_i64_le()),
            })),
            _ => None,
        };
        let entry = Entry {
            index: LogIndex(fields.get_u64_le()),
            term: Term(fields.get_u64_le()),
            payload: payload.ok_or(FrameError::Checksum)?,
        };
        let offset = Offset(fields.get_i64_le());
        let stored = Some(Self { offset, entry }).filter(Self::is_in_range);
        let stored = stored.ok_or(FrameError::Range)?;
        bytes.advance(end);
        Ok(stored)
    }

    fn is_in_range(&self) -> bool {
        let (index, offset) = (self.entry.index, self.offset);
        let goes_forward = match &self.entry.payload {
            Payload::Data(batch) => batch.offset_count() > 0,
            Payload::Gap(gap) => (1..=index.0).contains(&gap.entries) && gap.end >= offset,
            Payload::Noop | Payload::Membership(_) | Payload::Command(_) => true,
        };
        goes_forward
            && index.is_of_an_entry()
            && self.entry.term <= Term::MAX
            && offset.is_in_range()
            && self.next_offset().is_in_range()
    }

    /// A copy that no longer keeps the buffer that it was read from alive.
    pub(crate) fn detached(mut self) -> Self {
        self.entry.payload = match &self.entry.payload {
            Payload::Data(batch) => {
                Payload::Data(batch.copy_to(self.offset, self.entry.term.into()))
            }
            Payload::Noop | Payload::Gap(_) => return self,
            Payload::Membership(change) => Payload::Membership(Bytes::copy_from_slice(change)),
            Payload::Command(command) => Payload::Command(Bytes::copy_from_slice(command)),
        };
        self
    }
}

/// What the header at the front of `bytes` says, unchecked: the frame's size, index and offset.
pub(crate) fn claims(bytes: &[u8]) -> Option<(usize, LogIndex, Offset)> {
    let header = bytes.first_chunk::<HEADER_BYTES>();
    let mut fields = &header.filter(|header| (DATA..=GAP).contains(&header[0]))?[AFTER_CRC..];
    let (length, index, _term) = (
        fields.get_u32_le(),
        fields.get_u64_le(),
        fields.get_u64_le(),
    );
    let offset = Offset(fields.get_i64_le());
    Some((HEADER_BYTES + length as usize, LogIndex(index), offset))
}

fn checksum<const N: usize>(header: &[u8; HEADER_BYTES], payload: [&[u8]; N]) -> u32 {
    [&header[..1], &header[AFTER_CRC..]]
        .into_iter()
        .chain(payload)
        .fold(0, crc32c::crc32c_append)
}
