//! Reading a journal to its end, whatever is wrong with it. Replay stops at the first damage.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use millrace_proto::PartitionId;
use millrace_proto::stored::storage::JournalPosition;

use super::files;
use super::format::{self, FILE_HEADER_BYTES, FileHeader, Record, Write};
use crate::disk::{BLOCK_BYTES, Disk, File, Open, whole_blocks};
use crate::error::{Doing, Result};
use crate::log::codec::Invalid;
use crate::offline::read_around;

/// A file, and the byte at which a write starts in it.
pub type Site = (PathBuf, u64);

#[derive(Clone, Debug)]
pub struct JournalFile {
    pub path: PathBuf,
    pub bytes: u64,
    /// None if it has no valid header.
    pub generation: Option<u64>,
    /// The whole writes that a start would replay.
    pub writes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// Oldest first.
    pub files: Vec<JournalFile>,
    /// A last write that is incomplete, which a start drops.
    pub torn: Option<Site>,
}

/// Records that were once whole, and are not now.
pub(crate) struct Break {
    pub site: Site,
    /// How many, if a later write tells.
    pub missing: Option<u64>,
    /// The sequence number after them.
    pub until: u64,
    pub remains: Vec<Remains>,
}

/// What can still be parsed of a damaged write. Only its frames have checksums of their own.
pub(crate) struct Remains {
    pub has_bad_header: bool,
    /// None for a change that does not decode.
    pub records: Vec<Option<(PartitionId, Record)>>,
}

#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(crate) enum Step<'a> {
    /// With its write, and its sequence number.
    Record(&'a Site, u64, PartitionId, Record),
    Break(Break),
}

/// Hands `each` all that lies after `start`, in order.
pub(crate) async fn survey<D: Disk>(
    disk: &D,
    dir: &Path,
    start: Option<JournalPosition>,
    mut each: impl FnMut(Step<'_>),
) -> Result<Journal> {
    let mut found = Vec::new();
    for name in disk.list(dir).await.doing("list", dir)? {
        if let Some(Ok(number)) = name.strip_prefix(files::PREFIX).map(str::parse) {
            let path = files::path(dir, number);
            let file = disk.open(&path, Open::Existing).await;
            let file = file.doing("open", &path)?;
            let (blocks, _) = read_around(&file, &path, 0, FILE_HEADER_BYTES).await?;
            found.push((FileHeader::decode(&blocks, &path)?, path, file));
        }
    }
    found.sort_by_key(|(header, ..)| header.map(|header| header.generation));

    let mut walk = start.map(|start| Walk {
        sequence: start.sequence,
        end: (dir.to_owned(), 0),
        is_broken: true,
        follows_break: false,
        remains: Vec::new(),
    });
    let mut journal = Journal::default();
    for (header, path, file) in found {
        let (bytes, mut writes) = (file.size().await.doing("measure", &path)?, 0);
        if let (Some(header), Some(start), Some(walk)) = (header, start, &mut walk)
            && header.generation >= start.generation
        {
            let mut byte = FILE_HEADER_BYTES as u64;
            if header.generation == start.generation {
                byte = start.byte;
                (walk.end, walk.is_broken) = ((path.clone(), byte), false);
            }
            let length = whole_blocks(bytes as usize);
            let (content, is_readable) = read_around(&file, &path, 0, length).await?;
            writes = walk.file((path.clone(), byte), &content, header.salt, &mut each);
            walk.is_broken |= !is_readable;
        }
        journal.files.push(JournalFile {
            path,
            bytes,
            generation: header.map(|header| header.generation),
            writes,
        });
    }
    if let Some(mut walk) = walk {
        match walk.is_broken || walk.follows_break {
            true => each(walk.take_break(None)),
            false => journal.torn = walk.remains.into_iter().next().map(|(site, _)| site),
        }
    }
    Ok(journal)
}

struct Walk {
    /// The record that comes next.
    sequence: u64,
    /// After the last whole write.
    end: Site,
    /// Whether a file is missing or unreadable, so that the next write need not follow the last.
    is_broken: bool,
    /// Whether no whole write has come since the last break.
    follows_break: bool,
    /// The damaged writes since the last break or whole write.
    remains: Vec<(Site, Remains)>,
}

impl Walk {
    /// Returns how many writes were whole.
    fn file(
        &mut self,
        mut site: Site,
        content: &Bytes,
        salt: u64,
        each: &mut impl FnMut(Step<'_>),
    ) -> u64 {
        let mut writes = 0;
        while (site.1 as usize) < content.len() {
            let byte = site.1 as usize;
            let write = format::write_at(content, byte, salt);
            if let Some(write) = &write
                && (write.first != self.sequence || self.is_broken)
            {
                each(self.take_break(Some(write.first)));
            }
            let count = write.as_ref().map(|write| write.count);
            let Some(Write {
                body: Some(mut body),
                count,
                ..
            }) = write
            else {
                let remains = format::remains_at(content, byte, salt);
                (self.remains).extend(remains.map(|body| (site.clone(), glean(body, count))));
                site.1 += BLOCK_BYTES as u64;
                continue;
            };
            let next_byte = site.1 + format::write_bytes(body.len()) as u64;
            for _ in 0..count {
                let Ok((id, record)) = format::take_record(&mut body) else {
                    break;
                };
                each(Step::Record(&site, self.sequence, id, record));
                self.sequence += 1;
            }
            (site.1, self.follows_break, writes) = (next_byte, false, writes + 1);
            self.end.clone_from(&site);
            self.remains.clear();
        }
        writes
    }

    /// `next` is the first record of the write that shows it.
    fn take_break(&mut self, next: Option<u64>) -> Step<'static> {
        let (sites, remains): (Vec<_>, Vec<_>) = self.remains.drain(..).unzip();
        let found = Break {
            site: sites.into_iter().next().unwrap_or_else(|| self.end.clone()),
            missing: next.and_then(|next| next.checked_sub(self.sequence)),
            until: next.unwrap_or(u64::MAX),
            remains,
        };
        self.sequence = next.unwrap_or(self.sequence);
        (self.is_broken, self.follows_break) = (false, true);
        Step::Break(found)
    }
}

/// `count` is known if the write's header is whole.
fn glean(mut body: Bytes, count: Option<u32>) -> Remains {
    let mut records = Vec::new();
    while count.is_none_or(|count| records.len() < count as usize) {
        match format::take_record(&mut body) {
            Ok(record) => records.push(Some(record)),
            Err(Invalid::Message(_)) => records.push(None),
            Err(_) => break,
        }
    }
    Remains {
        has_bad_header: count.is_none(),
        records,
    }
}
