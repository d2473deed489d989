//! Finding the checksummed pieces of a file and repairing them, by docs/storage-format.md.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use millrace_proto::batch::CHECKED_FROM;
use millrace_proto::stored::storage::Log;
use millrace_storage::disk::{BLOCK_BYTES, whole_blocks};
use prost::Message;

use crate::batches;

const END_MARK: usize = u32::MAX as usize;
const FRAME_HEADER_BYTES: usize = 33;
const WRITE_HEADER_BYTES: usize = 32;
const RECORD_HEADER_BYTES: usize = 25;
const SALT: Range<usize> = 20..28;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Frame,
    /// Of a record file.
    Record,
    JournalHeader,
    JournalWrite,
    /// These two lie in the write that starts here.
    Entries,
    Change(usize),
}

#[derive(Clone, Debug)]
pub struct Piece {
    pub kind: Kind,
    pub at: usize,
    pub body: Range<usize>,
}

fn word(content: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*content.get(at..)?.first_chunk()?) as usize)
}

fn set_word(content: &mut [u8], at: usize, value: u32) {
    content[at..at + 4].copy_from_slice(&value.to_le_bytes());
}

/// One whose header has its body's length at `length_at`.
fn piece(content: &[u8], kind: Kind, at: usize, [length_at, header]: [usize; 2]) -> Option<Piece> {
    let length = word(content, at + length_at)?;
    let body = at + header..at + header + if length == END_MARK { 0 } else { length };
    (body.end <= content.len()).then_some(Piece { kind, at, body })
}

/// As far as they can be followed. Each comes after those inside it.
pub fn pieces(path: &Path, content: &[u8]) -> Vec<Piece> {
    let (name, mut found) = (path.to_string_lossy(), Vec::new());
    if name.ends_with(".segment") {
        frames(content, 40..content.len(), &mut found);
    } else if name.contains("journal-") {
        journal(content, &mut found);
    } else {
        records(content, name.ends_with("checkpoint"), &mut found);
    }
    found
}

fn frames(content: &[u8], Range { mut start, end }: Range<usize>, found: &mut Vec<Piece>) {
    while start < end {
        if content[start] == 0 {
            start = whole_blocks(start + 1);
            continue;
        }
        let Some(frame) = piece(&content[..end], Kind::Frame, start, [5, FRAME_HEADER_BYTES])
        else {
            return;
        };
        start = frame.body.end;
        found.push(frame);
    }
}

fn records(content: &[u8], has_logs: bool, found: &mut Vec<Piece>) {
    let mut at = 12;
    while let Some(record) = piece(content, Kind::Record, at, [0, 8]) {
        let body = Bytes::copy_from_slice(&content[record.body.clone()]);
        let log = Log::decode(body.clone()).ok();
        if let Some(log) = log.filter(|log| has_logs && !log.tail.is_empty()) {
            let start = record.body.start + (log.tail.as_ptr().addr() - body.as_ptr().addr());
            frames(content, start..start + log.tail.len(), found);
        }
        let is_last = word(content, at) == Some(END_MARK) || content[at..].iter().all(|&b| b == 0);
        at = record.body.end;
        found.push(record);
        if is_last {
            return;
        }
    }
}

fn journal(content: &[u8], found: &mut Vec<Piece>) {
    for at in (0..content.len() / BLOCK_BYTES).map(|block| block * BLOCK_BYTES) {
        if at < 2 * BLOCK_BYTES {
            found.push(Piece {
                kind: Kind::JournalHeader,
                at,
                body: at..at + SALT.end,
            });
        } else if content[at + 4..at + 12] == content[SALT]
            && let Some(write) = piece(content, Kind::JournalWrite, at, [24, WRITE_HEADER_BYTES])
        {
            let (within, mut next) = (&content[..write.body.end], write.body.start);
            let change = Kind::Change(at);
            while let Some(mut record) = piece(within, change, next, [21, RECORD_HEADER_BYTES]) {
                if content[next] == 1 {
                    record.kind = Kind::Entries;
                    frames(content, record.body.start + 8..record.body.end, found);
                }
                next = record.body.end;
                found.push(record);
            }
            found.push(write);
        }
    }
}

/// Puts another message in a record's place, and sets the lengths around it.
pub fn replace(content: &mut Vec<u8>, piece: &Piece, message: &[u8]) {
    let (length, old_length) = (message.len(), piece.body.len());
    let Kind::Change(write) = piece.kind else {
        set_word(content, piece.at, length as u32);
        content.splice(piece.body.clone(), message.iter().copied());
        return;
    };
    let old_body = word(content, write + 24).expect("it was read before");
    let body = old_body + length - old_length;
    set_word(content, piece.at + 21, length as u32);
    set_word(content, write + 24, body as u32);
    // The next write stays where it is.
    let mut rest =
        content.split_off(whole_blocks(write + WRITE_HEADER_BYTES + old_body).min(content.len()));
    let end = content.len();
    content.splice(piece.body.clone(), message.iter().copied());
    content.resize(end, 0);
    content.append(&mut rest);
}

pub fn repair(path: &Path, content: &mut [u8]) {
    let mut chain = 0;
    for Piece { kind, at, body } in pieces(path, content) {
        let crc = |content: &[u8], seed, ranges: &[Range<usize>]| {
            let add =
                |crc, range: &Range<usize>| crc32c::crc32c_append(crc, &content[range.clone()]);
            ranges.iter().fold(seed, add)
        };
        match kind {
            Kind::Frame => {
                let mut end = body.end;
                if content[at] == 1 {
                    batches::repair_crc(&mut content[body.clone()]);
                    end = end.min(body.start + CHECKED_FROM);
                }
                let sum = crc(content, 0, &[at..at + 1, at + 5..end]);
                set_word(content, at + 1, sum);
            }
            Kind::Record => {
                chain = crc(content, chain, &[at..at + 4, body]);
                set_word(content, at + 4, chain);
            }
            Kind::JournalHeader => {
                let sum = crc32c::crc32c(&content[body.clone()]);
                set_word(content, body.end, sum);
            }
            Kind::JournalWrite => {
                let salt = word(content, SALT.start).expect("it has a header") as u32;
                let sum = crc32c::crc32c_append(salt, &content[body.clone()]);
                set_word(content, at + 28, sum);
                let sum = crc32c::crc32c_append(salt, &content[at + 4..body.start]);
                set_word(content, at, sum);
            }
            Kind::Entries | Kind::Change(_) => {}
        }
    }
}
