//! A disk in memory that is as unkind as the `Disk` contract allows, under any executor.
//!
//! An operation waits a seeded number of polls, takes effect, waits again, and returns, so
//! concurrent ones finish in any order. A write is in a volatile cache until it returns, and a
//! change to a directory until `sync_dir` returns. Power fails between those two points.

mod operations;
mod tree;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fastrand::Rng;

pub use operations::FakeFile;
use tree::{DirRef, Node, Place, find_dir};

/// A handle: its clones are the same disk. At first it has only the directory `/`.
#[derive(Clone)]
pub struct FakeDisk(Rc<RefCell<State>>);

struct State {
    root: DirRef,
    rng: Rng,
    /// Counts the runs of the process. What an earlier one opened or began never returns.
    boot: u64,
    powered_off: bool,
    cut_at_mutation: Option<u64>,
    fail_at_write: Option<u64>,
    counts: Counts,
}

/// What has been asked of a disk since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Writes, changes to directories and `sync_dir`s: the points where power can fail.
    pub mutations: u64,
    pub writes: u64,
    pub bytes_written: u64,
    pub reads: u64,
    pub bytes_read: u64,
}

impl FakeDisk {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(RefCell::new(State {
            root: DirRef::default(),
            rng: Rng::with_seed(seed),
            boot: 0,
            powered_off: false,
            cut_at_mutation: None,
            fail_at_write: None,
            counts: Counts::default(),
        })))
    }

    /// Makes a directory and its parents, durably and at once.
    pub fn with_dir(self, path: impl AsRef<Path>) -> Self {
        let root = self.root();
        let mut so_far = PathBuf::new();
        for part in path.as_ref() {
            so_far.push(part);
            if find_dir(&root, &so_far).is_err() {
                let place = Place::find(&root, &so_far).expect("its parent was just made");
                let parent = place.dir.clone();
                place.link(Node::Dir(DirRef::default()));
                let changes = parent.borrow().change_count();
                parent.borrow_mut().sync(changes);
            }
        }
        self
    }

    /// Lets this many more mutations begin, and cuts the power in the middle of the next. From
    /// then on no operation returns.
    pub fn cut_power_after(&self, mutations: u64) {
        let mut state = self.0.borrow_mut();
        state.cut_at_mutation = Some(state.counts.mutations + mutations);
    }

    pub fn is_powered_off(&self) -> bool {
        self.0.borrow().powered_off
    }

    /// Cuts the power if it is still on, and brings it back. Any part of what was not durable is
    /// lost, and planned faults are forgotten. Drop the tasks that used the disk first.
    pub fn restart(&self) {
        self.restart_process();
        let state = &mut *self.0.borrow_mut();
        state.root.borrow_mut().lose_power(&mut state.rng);
    }

    /// As `restart`, but as if only the process had died: what was not durable is all still to be
    /// seen, and still not durable.
    pub fn restart_process(&self) {
        let mut state = self.0.borrow_mut();
        state.boot += 1;
        state.powered_off = false;
        state.cut_at_mutation = None;
        state.fail_at_write = None;
    }

    /// Lets this many more writes begin. The next is torn, and fails with EIO.
    pub fn fail_write_after(&self, writes: u64) {
        let mut state = self.0.borrow_mut();
        state.fail_at_write = Some(state.counts.writes + writes);
    }

    /// Flips one bit of a durable byte.
    pub fn flip_bit(&self, path: &Path, position: u64) {
        let bit = self.0.borrow_mut().rng.u8(..8);
        self.file(path).borrow_mut().durable[position as usize] ^= 1 << bit;
    }

    pub fn counts(&self) -> Counts {
        self.0.borrow().counts
    }

    /// The size of every file, by its absolute path.
    pub fn files(&self) -> BTreeMap<PathBuf, u64> {
        let mut sizes = BTreeMap::new();
        self.root().borrow().collect_sizes("/".as_ref(), &mut sizes);
        sizes
    }

    pub fn bytes_stored(&self) -> u64 {
        self.files().values().sum()
    }

    /// What a read of the whole file would give.
    pub fn content(&self, path: &Path) -> Vec<u8> {
        self.file(path).borrow().read(0, usize::MAX)
    }

    fn root(&self) -> DirRef {
        self.0.borrow().root.clone()
    }

    fn file(&self, path: &Path) -> tree::FileRef {
        let file = Place::find(&self.root(), path).and_then(|place| place.file());
        file.unwrap_or_else(|error| panic!("{path:?}: {error}"))
    }
}
