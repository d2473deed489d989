//! The journal's files, each written once in advance and then used over and over.
//!
//! Overwriting needs no change to the file system's own metadata, which makes it the quickest
//! durable write. One file is active and one is kept ready. The others are full until a checkpoint
//! releases them, and then free. New files are made only when none is free.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use millrace_proto::stored::storage::JournalPosition;

use super::format::{FILE_HEADER_BYTES, FileHeader};
use super::replay::Found;
use crate::Limits;
use crate::disk::{Disk, File, Open};
use crate::error::{Doing, Result};
use crate::pause::Pauses;
use crate::record_file::write_padded;
use crate::signal::Signal;
use crate::space::Space;

/// Small enough that a journal write does not wait long behind one.
const FILL_BYTES: usize = 256 * 1024;

pub(super) const PREFIX: &str = "journal-";

pub(super) fn path(dir: &Path, number: u32) -> PathBuf {
    dir.join(format!("{PREFIX}{number}"))
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub number: u32,
    /// Zero unless the file is known to be written from end to end.
    pub filled_bytes: usize,
}

pub(crate) struct Active<D: Disk> {
    slot: Slot,
    pub(super) header: FileHeader,
    pub(super) file: D::File,
    pub(super) path: PathBuf,
    /// Where the next write goes.
    pub(super) byte: u64,
}

impl<D: Disk> Active<D> {
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.byte as usize + bytes <= self.slot.filled_bytes
    }

    pub(super) fn position(&self, sequence: u64) -> JournalPosition {
        JournalPosition {
            generation: self.header.generation,
            byte: self.byte,
            sequence,
        }
    }
}

struct State<D: Disk> {
    ready: Option<Active<D>>,
    /// Each with its generation, oldest first.
    full: VecDeque<(u64, Slot)>,
    free: Vec<Slot>,
    /// The numbers of all the files.
    numbers: Vec<u32>,
    generation: u64,
    salts: fastrand::Rng,
    reused: u64,
}

impl<D: Disk> State<D> {
    fn new_slot(&mut self) -> Slot {
        let unused = (0..).find(|number| !self.numbers.contains(number));
        let number = unused.expect("there are few files");
        self.numbers.push(number);
        Slot {
            number,
            filled_bytes: 0,
        }
    }
}

pub(crate) struct Pool<D: Disk> {
    disk: D,
    dir: PathBuf,
    file_bytes: usize,
    max_files: usize,
    state: RefCell<State<D>>,
    /// Whether the active file is so full that the next may not be late.
    is_next_urgent: Cell<bool>,
    /// Raised when a file changes its role.
    pub changed: Signal,
}

impl<D: Disk> Pool<D> {
    pub(super) async fn start(
        disk: &D,
        dir: &Path,
        found: Found,
        limits: &Limits,
        seed: u64,
    ) -> Result<(Self, Active<D>)> {
        let slots = found.needed.iter().chain(&found.free);
        let mut state = State {
            ready: None,
            numbers: slots.map(|slot| slot.number).collect(),
            full: found.needed.into_iter().map(|slot| (0, slot)).collect(),
            free: found.free,
            generation: found.generation,
            salts: fastrand::Rng::with_seed(seed ^ found.generation),
            reused: 0,
        };
        state.free.sort_by_key(|slot| slot.filled_bytes);
        let slot = state.free.pop().unwrap_or_else(|| state.new_slot());
        let pool = Self {
            disk: disk.clone(),
            dir: dir.to_owned(),
            file_bytes: limits.journal_file_bytes,
            max_files: limits.journal_files,
            state: RefCell::new(state),
            is_next_urgent: Cell::new(true),
            changed: Signal::default(),
        };
        // A short file will do for the first, so that the first start is quick.
        let short_bytes = FILE_HEADER_BYTES + limits.journal_write_bytes;
        let active = pool
            .prepare(slot, slot.filled_bytes.max(short_bytes), &Pauses::default())
            .await?;
        Ok((pool, active))
    }

    /// Gives the file its size and a new header. The header comes last, and so vouches for the rest.
    async fn prepare(&self, mut slot: Slot, bytes: usize, pauses: &Pauses) -> Result<Active<D>> {
        let path = path(&self.dir, slot.number);
        let reuse = slot.filled_bytes == bytes;
        let mode = if reuse { Open::Existing } else { Open::Create };
        let file = self.disk.open(&path, mode).await.doing("open", &path)?;
        if !reuse {
            for byte in (0..bytes).step_by(FILL_BYTES) {
                let mut zeros = file.buffer(FILL_BYTES.min(bytes - byte));
                zeros.as_mut().fill(0);
                file.write(byte as u64, zeros).await.doing("write", &path)?;
                pauses.take_unless(self.is_next_urgent.get()).await;
            }
            let synced = self.disk.sync_dir(&self.dir).await;
            synced.doing("sync", &self.dir)?;
            slot.filled_bytes = bytes;
        }
        let header = {
            let mut state = self.state.borrow_mut();
            state.generation += 1;
            state.reused += u64::from(reuse);
            FileHeader {
                generation: state.generation,
                salt: state.salts.u64(..),
            }
        };
        write_padded(&file, &path, 0, &header.encode()).await?;
        Ok(Active {
            slot,
            header,
            file,
            path,
            byte: FILE_HEADER_BYTES as u64,
        })
    }

    /// Keeps one file ready.
    pub async fn prepare_forever(&self, space: &Space, pauses: &Pauses) -> Result<()> {
        loop {
            let (slot, surplus) = self.changed.until(|| self.next_to_prepare()).await;
            if surplus {
                let path = path(&self.dir, slot.number);
                self.disk.remove_file(&path).await.doing("remove", &path)?;
                (self.state.borrow_mut().numbers).retain(|&number| number != slot.number);
            } else {
                let prepare = async || self.prepare(slot, self.file_bytes, pauses).await;
                let ready = space.until_room(prepare).await?;
                self.state.borrow_mut().ready = Some(ready);
                self.changed.raise();
            }
        }
    }

    /// A file to work on, and whether it is one too many.
    fn next_to_prepare(&self) -> Option<(Slot, bool)> {
        let mut state = self.state.borrow_mut();
        if state.ready.is_some() {
            return None;
        }
        let count = state.numbers.len();
        match state.free.pop() {
            Some(slot) => Some((slot, count > self.max_files)),
            None => (count < self.max_files).then(|| (state.new_slot(), false)),
        }
    }

    /// Trades a full file for the next. While there is none, every acknowledgement waits, and that
    /// is what holds producers back to the speed of flushing.
    pub(super) async fn switch(&self, full: Active<D>, write_bytes: usize) -> Active<D> {
        let fits = FILE_HEADER_BYTES + write_bytes <= self.file_bytes;
        assert!(fits, "a journal write fits an empty file");
        self.is_next_urgent.set(true);
        let ready = || self.state.borrow_mut().ready.take();
        let next = self.changed.until(ready).await;
        (self.state.borrow_mut().full).push_back((full.header.generation, full.slot));
        self.changed.raise();
        next
    }

    pub(super) fn note_use(&self, active: &Active<D>) {
        (self.is_next_urgent).set(!active.has_room(self.file_bytes / 2));
    }

    /// Whether a switch would not have to wait.
    pub(super) fn has_next(&self) -> bool {
        self.state.borrow().ready.is_some()
    }

    pub(super) fn full_ratio(&self) -> f64 {
        self.state.borrow().full.len() as f64 / self.max_files as f64
    }

    /// Whether half of the files are full.
    pub fn needs_checkpoint(&self) -> bool {
        self.state.borrow().full.len() >= self.max_files / 2
    }

    /// Whether a checkpoint has used up an eighth of the files, and must hurry.
    pub fn is_running_out(&self) -> bool {
        self.state.borrow().full.len() >= self.max_files / 2 + self.max_files / 8
    }

    /// Frees the files before `generation`, once a durable checkpoint starts there.
    pub fn release(&self, generation: u64) {
        let mut state = self.state.borrow_mut();
        while let Some((_, slot)) = state.full.pop_front_if(|(g, _)| *g < generation) {
            state.free.push(slot);
        }
        self.changed.raise();
    }

    pub fn reused(&self) -> u64 {
        self.state.borrow().reused
    }
}
