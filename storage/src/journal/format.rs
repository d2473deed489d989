//! The bytes of a journal file: two header blocks, then writes, each a run of records.
//!
//! Every checksum of a write starts from the salt of the file's current use. So neither what an
//! earlier use left behind nor a record's own content can pass for a write.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use millrace_proto::stored::storage::{Change, change};
use millrace_proto::{LogIndex, PartitionId, TopicId};
use prost::Message;
use uuid::Uuid;

use crate::disk::{BLOCK_BYTES, whole_blocks};
use crate::error::Result;
use crate::frame::Stored;
use crate::log::codec::Invalid;
use crate::record_file::{Magic, PREAMBLE_BYTES, check_preamble, put_preamble};

const MAGIC: &Magic = b"MILLJRNL";
/// The header stands twice. With one copy, damage to it would hide the whole file from replay.
pub(super) const FILE_HEADER_BYTES: usize = 2 * BLOCK_BYTES;
const FILE_FIELDS_BYTES: usize = PREAMBLE_BYTES + 16;

/// Header CRC, salt, first sequence number, record count, body length and body CRC.
const WRITE_HEADER_BYTES: usize = 32;
/// Kind, partition and length.
const RECORD_HEADER_BYTES: usize = 25;
/// The same, and the commit index.
pub(super) const ENTRIES_HEADER_BYTES: usize = RECORD_HEADER_BYTES + 8;

const ENTRIES: u8 = 1;
const CHANGE: u8 = 2;

/// One use of a file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileHeader {
    /// Orders the files.
    pub generation: u64,
    pub salt: u64,
}

impl FileHeader {
    pub(super) fn encode(self) -> Vec<u8> {
        let mut block = Vec::new();
        put_preamble(&mut block, MAGIC);
        block.put_u64_le(self.generation);
        block.put_u64_le(self.salt);
        block.put_u32_le(crc32c::crc32c(&block));
        block.resize(BLOCK_BYTES, 0);
        block.repeat(2)
    }

    /// The newer of the valid copies. There is none in a file whose preparation was cut short.
    pub(super) fn decode(blocks: &[u8], path: &Path) -> Result<Option<Self>> {
        let mut copies = Vec::new();
        for block in blocks.chunks_exact(BLOCK_BYTES) {
            let (checked, mut crc) = block.split_at(FILE_FIELDS_BYTES);
            if crc32c::crc32c(checked) == crc.get_u32_le() {
                check_preamble(checked, MAGIC, path)?;
                let mut fields = &checked[PREAMBLE_BYTES..];
                copies.push(Self {
                    generation: fields.get_u64_le(),
                    salt: fields.get_u64_le(),
                });
            }
        }
        Ok(copies.into_iter().max_by_key(|copy| copy.generation))
    }
}

/// The size on disk of a write with this much in its body.
pub(super) fn write_bytes(body_bytes: usize) -> usize {
    whole_blocks(WRITE_HEADER_BYTES + body_bytes)
}

fn salted(salt: u64, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(salt as u32, bytes)
}

pub(super) fn put_write(buffer: &mut [u8], salt: u64, first: u64, count: u32, body: &[u8]) {
    let mut out = &mut buffer[4..];
    out.put_u64_le(salt);
    out.put_u64_le(first);
    out.put_u32_le(count);
    out.put_u32_le(body.len() as u32);
    out.put_u32_le(salted(salt, body));
    out.put_slice(body);
    out.fill(0);
    let crc = salted(salt, &buffer[4..WRITE_HEADER_BYTES]);
    buffer[..4].copy_from_slice(&crc.to_le_bytes());
}

/// A write that was at least begun.
pub(super) struct Write {
    pub first: u64,
    pub count: u32,
    /// `None` if it is torn or damaged.
    pub body: Option<Bytes>,
}

/// The write that starts at `byte` of a file's content, if one does.
pub(super) fn write_at(content: &Bytes, byte: usize, salt: u64) -> Option<Write> {
    let body_start = byte + WRITE_HEADER_BYTES;
    let mut header = content.get(byte..body_start)?;
    if header.get_u32_le() != salted(salt, header) || header.get_u64_le() != salt {
        return None;
    }
    let (first, count) = (header.get_u64_le(), header.get_u32_le());
    let body = body_start..body_start + header.get_u32_le() as usize;
    let crc = header.get_u32_le();
    let whole = (content.get(body.clone())).is_some_and(|body| salted(salt, body) == crc);
    Some(Write {
        first,
        count,
        body: whole.then(|| content.slice(body)),
    })
}

/// What follows the header of a write at `byte` that may be damaged. It is known by most of its salt.
pub(super) fn remains_at(content: &Bytes, byte: usize, salt: u64) -> Option<Bytes> {
    let found = &content.get(byte..byte + WRITE_HEADER_BYTES)?[4..];
    let same = found
        .iter()
        .zip(salt.to_le_bytes())
        .filter(|(a, b)| *a == b);
    (same.count() >= 6).then(|| content.slice(byte + WRITE_HEADER_BYTES..))
}

#[expect(clippy::large_enum_variant, reason = "recovery holds one at a time")]
pub(crate) enum Record {
    Entries { commit: LogIndex, frames: Bytes },
    Change(change::Kind),
}

fn put_record_header(out: &mut Vec<u8>, kind: u8, id: PartitionId, bytes: usize) {
    out.put_u8(kind);
    out.put_slice(id.topic.0.as_bytes());
    out.put_i32_le(id.index);
    out.put_u32_le(bytes as u32);
}

pub(super) fn put_entries<'a>(
    out: &mut Vec<u8>,
    id: PartitionId,
    commit: LogIndex,
    entries: impl Iterator<Item = &'a Stored>,
    frame_bytes: usize,
) {
    put_record_header(out, ENTRIES, id, 8 + frame_bytes);
    out.put_u64_le(commit.0);
    entries.for_each(|stored| stored.encode(out));
}

pub(super) fn change(id: PartitionId, kind: change::Kind) -> Vec<u8> {
    let change = Change { kind: Some(kind) };
    let mut out = Vec::with_capacity(RECORD_HEADER_BYTES + change.encoded_len());
    put_record_header(&mut out, CHANGE, id, change.encoded_len());
    change.encode(&mut out).expect("a vector has room");
    out
}

/// Takes one record off the front of a write's body.
pub(super) fn take_record(body: &mut Bytes) -> Result<(PartitionId, Record), Invalid> {
    if body.len() < RECORD_HEADER_BYTES {
        return Err(Invalid::Missing("header"));
    }
    let kind = body.get_u8();
    let id = PartitionId {
        topic: TopicId(Uuid::from_u128(body.get_u128())),
        index: body.get_i32_le(),
    };
    let bytes = body.get_u32_le() as usize;
    if body.len() < bytes {
        return Err(Invalid::Missing("content"));
    }
    let mut content = body.split_to(bytes);
    let record = match kind {
        ENTRIES if bytes >= 8 => Some(Record::Entries {
            commit: LogIndex(content.get_u64_le()),
            frames: content,
        }),
        CHANGE => Change::decode(content)?.kind.map(Record::Change),
        _ => None,
    };
    Ok((id, record.ok_or(Invalid::Missing("kind"))?))
}
