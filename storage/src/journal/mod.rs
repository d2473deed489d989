//! The shard's journal: every log's changes, in one sequence, made durable a group at a time.
//!
//! One write is in flight, and whatever is recorded meanwhile goes out in the next. A write starts
//! on a fresh block, so a block that holds acknowledged data is never written again until its whole
//! file is reused.

mod files;
mod format;
pub(crate) mod replay;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use millrace_proto::stored::storage::{JournalPosition, change};
use millrace_proto::{Instant, LogIndex, PartitionId};

use self::files::{Active, Pool};
pub(crate) use self::format::Record;
use crate::disk::{Disk, File};
use crate::error::{Doing, Result};
use crate::frame::Stored;
use crate::signal::Signal;
use crate::{JournalUsage, Limits};

/// Records that go out in one write.
#[derive(Default)]
struct Group {
    count: u32,
    body: Vec<u8>,
}

pub(crate) struct Journal<D: Disk> {
    pub files: Pool<D>,
    write_bytes: usize,
    waiting: RefCell<VecDeque<Group>>,
    /// The last group's buffer, kept for the next.
    spare_body: Cell<Vec<u8>>,
    /// The sequence number of the newest record. The first is 1.
    recorded: Cell<u64>,
    /// Where the write after the last completed one goes.
    end: Cell<JournalPosition>,
    work: Signal,
    /// Raised after each write.
    pub written: Signal,
    pub clock: RefCell<Box<dyn Fn() -> Instant>>,
    usage: RefCell<JournalUsage>,
}

impl<D: Disk> Journal<D> {
    /// Starts an empty journal in a file that replay has no use for. The other files that were
    /// found stay as they are until `files.release`.
    pub async fn start(
        disk: &D,
        dir: &std::path::Path,
        found: replay::Found,
        limits: &Limits,
        seed: u64,
    ) -> Result<(Self, Active<D>)> {
        let (files, active) = Pool::start(disk, dir, found, limits, seed).await?;
        let journal = Self {
            files,
            write_bytes: limits.journal_write_bytes,
            waiting: RefCell::default(),
            spare_body: Cell::default(),
            recorded: Cell::new(0),
            end: Cell::new(active.position(1)),
            work: Signal::default(),
            written: Signal::default(),
            clock: RefCell::new(Box::new(Instant::default)),
            usage: RefCell::default(),
        };
        Ok((journal, active))
    }

    pub fn usage(&self) -> JournalUsage {
        JournalUsage {
            full_ratio: self.files.full_ratio(),
            ..*self.usage.borrow()
        }
    }

    pub fn recorded(&self) -> u64 {
        self.recorded.get()
    }

    /// The sequence number of the newest record that is on disk.
    pub fn durable(&self) -> u64 {
        self.end.get().sequence - 1
    }

    pub fn end(&self) -> JournalPosition {
        self.end.get()
    }

    pub fn record_change(&self, id: PartitionId, kind: change::Kind) {
        let bytes = format::change(id, kind);
        self.record(bytes.len(), |body| body.extend_from_slice(&bytes));
    }

    pub fn record_entries<'a>(
        &self,
        id: PartitionId,
        commit: LogIndex,
        entries: impl Iterator<Item = &'a Stored>,
        frame_bytes: usize,
    ) {
        self.record(format::ENTRIES_HEADER_BYTES + frame_bytes, |body| {
            format::put_entries(body, id, commit, entries, frame_bytes);
        });
    }

    fn record(&self, bytes: usize, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut waiting = self.waiting.borrow_mut();
        let fits =
            |group: &Group| format::write_bytes(group.body.len() + bytes) <= self.write_bytes;
        if !waiting.back().is_some_and(fits) {
            waiting.push_back(Group {
                count: 0,
                body: self.spare_body.take(),
            });
        }
        let group = waiting.back_mut().expect("there is a group with room");
        encode(&mut group.body);
        group.count += 1;
        self.recorded.set(self.recorded.get() + 1);
        self.work.raise();
    }

    fn count_write(&self, started: Instant, bytes: usize) {
        let mut usage = self.usage.borrow_mut();
        usage.writes.record(self.clock.borrow()().since(started));
        usage.written_bytes += bytes as u64;
    }

    /// Writes for as long as the disk does. After a failure, what the file holds is unknown.
    pub async fn write_forever(&self, mut active: Active<D>) -> Result<()> {
        loop {
            let next = || self.waiting.borrow_mut().pop_front();
            let Group { count, mut body } = self.work.until(next).await;
            let bytes = format::write_bytes(body.len());
            let first = self.end.get().sequence;
            while !active.has_room(bytes) {
                self.usage.borrow_mut().stalls += u64::from(!self.files.has_next());
                active = self.files.switch(active, bytes).await;
                self.end.set(active.position(first));
            }
            let mut buffer = active.file.buffer(bytes);
            format::put_write(buffer.as_mut(), active.header.salt, first, count, &body);
            body.clear();
            self.spare_body.set(body);

            let started = self.clock.borrow()();
            let written = active.file.write(active.byte, buffer).await;
            written.doing("write", &active.path)?;
            self.count_write(started, bytes);
            active.byte += bytes as u64;
            self.files.note_use(&active);
            self.end.set(active.position(first + u64::from(count)));
            self.written.raise();
        }
    }
}
