//! Finding the whole frames in a segment's file, before damage and after it.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use bytes::Bytes;
use millrace_proto::{LogIndex, PartitionId};

use super::{Directory, read_around};
use crate::disk::{Disk, File, Open, whole_blocks};
use crate::error::{Doing, Result};
use crate::frame::{self, FrameError, Stored};
use crate::segment::{self, block_start};

const WINDOW_BYTES: usize = 1 << 20;

pub(super) struct Scan<F> {
    file: F,
    pub path: PathBuf,
    /// Where the next frame is looked for, and where the looking ends.
    pub byte: u64,
    pub end_byte: u64,
    /// The first thing that was passed over since this was last taken, and its place.
    pub skipped: Option<(u64, FrameError)>,
    window: Bytes,
    window_byte: u64,
}

impl<D: Disk> Directory<D> {
    /// From the first frame to the end of the file.
    pub(super) async fn scan(&self, id: PartitionId, number: u64) -> Result<Scan<D::File>> {
        let path = self.segment_path(id, number);
        let file = self.disk.open(&path, Open::Existing).await;
        let file = file.doing("open", &path)?;
        Ok(Scan {
            end_byte: file.size().await.doing("measure", &path)?,
            file,
            path,
            byte: segment::HEADER_BYTES as u64,
            skipped: None,
            window: Bytes::new(),
            window_byte: 0,
        })
    }
}

impl<F: File> Scan<F> {
    /// What follows `byte`: at least `wanted` bytes of it, unless the end comes first.
    pub async fn read(&mut self, byte: u64, wanted: usize) -> Result<Bytes> {
        let end = self.end_byte.min(byte + wanted as u64);
        if byte >= end {
            return Ok(Bytes::new());
        }
        if byte < self.window_byte || end > self.window_byte + self.window.len() as u64 {
            let start = block_start(byte);
            let bytes = ((end - start) as usize).max(WINDOW_BYTES);
            let bytes = bytes.min((self.end_byte - start) as usize);
            let read = read_around(&self.file, &self.path, start, whole_blocks(bytes));
            (self.window, self.window_byte) = (read.await?.0, start);
            self.window.truncate(bytes);
        }
        let skipped = (byte - self.window_byte) as usize;
        Ok(self.window.slice(skipped.min(self.window.len())..))
    }

    /// The size that the header at `byte` claims, if the file has room for that.
    async fn size_at(&mut self, byte: u64) -> Result<Option<usize>> {
        let claims = frame::claims(&self.read(byte, frame::HEADER_BYTES).await?);
        let size = claims.map(|(size, ..)| size);
        Ok(size.filter(|&size| byte + size as u64 <= self.end_byte))
    }

    pub async fn frame_at(&mut self, byte: u64) -> Result<Result<Stored, FrameError>> {
        let size = self.size_at(byte).await?.unwrap_or(frame::HEADER_BYTES);
        Ok(Stored::decode(&mut self.read(byte, size).await?))
    }

    async fn past_padding(&mut self, byte: u64) -> Result<u64> {
        Ok(match self.read(byte, 1).await?.first() {
            Some(0) => whole_blocks(byte as usize) as u64,
            _ => byte,
        })
    }

    /// The next frame that ends within `indexes` and `fits`, and its place in the file.
    pub async fn next(
        &mut self,
        indexes: RangeInclusive<LogIndex>,
        fits: impl Fn(&Stored) -> bool,
    ) -> Result<Option<(u64, Stored)>> {
        let fits = |stored: &Stored| indexes.contains(&stored.entry.index) && fits(stored);
        let (from, byte) = (self.byte, self.past_padding(self.byte).await?);
        let is_next =
            |stored: &Stored| byte == from || stored.entry.first_index() == *indexes.start();
        let why = match self.frame_at(byte).await? {
            Ok(stored) if fits(&stored) && is_next(&stored) => return Ok(self.take(byte, stored)),
            Ok(_) => FrameError::Sequence,
            Err(why) => why,
        };
        self.skipped.get_or_insert((byte, why));

        // Most damage spares the length. Going by it keeps the search out of the records, which may
        // hold anything, even frames.
        if let Some(size) = self.size_at(byte).await? {
            let after = self.past_padding(byte + size as u64).await?;
            if let Ok(stored) = self.frame_at(after).await?
                && fits(&stored)
                && stored.entry.first_index() == *indexes.start() + 1
            {
                return Ok(self.take(after, stored));
            }
        }
        let mut byte = from + 1;
        while let Some(candidate) = self.search(byte, &indexes).await? {
            match self.frame_at(candidate).await? {
                Ok(stored) if fits(&stored) => return Ok(self.take(candidate, stored)),
                _ => byte = candidate + 1,
            }
        }
        self.byte = self.end_byte;
        Ok(None)
    }

    fn take(&mut self, byte: u64, stored: Stored) -> Option<(u64, Stored)> {
        self.byte = byte + stored.frame_bytes() as u64;
        Some((byte, stored))
    }

    /// The first place from `byte` on that looks like the header of one of these entries.
    async fn search(
        &mut self,
        mut byte: u64,
        indexes: &RangeInclusive<LogIndex>,
    ) -> Result<Option<u64>> {
        loop {
            let window = self.read(byte, frame::HEADER_BYTES).await?;
            let Some(last) = window.len().checked_sub(frame::HEADER_BYTES) else {
                return Ok(None);
            };
            let looks_right = |at: &usize| {
                frame::claims(&window[*at..]).is_some_and(|(_, index, _)| indexes.contains(&index))
            };
            match (0..=last).find(looks_right) {
                Some(at) => return Ok(Some(byte + at as u64)),
                None => byte += last as u64 + 1,
            }
        }
    }
}
