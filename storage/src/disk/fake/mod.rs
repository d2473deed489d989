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
use futures::FutureExt;
use futures::future::LocalBoxFuture;

pub use operations::FakeFile;
use tree::{DirRef, Node, Place, find_dir};

/// What a disk with no capacity says that it has free.
const AMPLE_BYTES: u64 = 1 << 40;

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
    capacity_bytes: Option<u64>,
    counts: Counts,
    latency: Option<Rc<dyn Fn() -> LocalBoxFuture<'static, ()>>>,
    answers_early: bool,
    /// The write that has returned although it is still in the cache.
    unsynced: Option<(tree::FileRef, u64)>,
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
            capacity_bytes: None,
            counts: Counts::default(),
            latency: None,
            answers_early: false,
            unsynced: None,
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
        self.forget_faults();
        let mut state = self.0.borrow_mut();
        state.boot += 1;
        state.powered_off = false;
    }

    /// Calls off the planned power cut and the planned failure.
    pub fn forget_faults(&self) {
        let mut state = self.0.borrow_mut();
        state.cut_at_mutation = None;
        state.fail_at_write = None;
    }

    /// Makes every operation also wait for one of these futures, before and after its effect.
    pub fn set_latency<F: Future<Output = ()> + 'static>(&self, wait: impl Fn() -> F + 'static) {
        self.0.borrow_mut().latency = Some(Rc::new(move || wait().boxed_local()));
    }

    /// Breaks the contract, to show that a test would notice: from now on a write returns while it
    /// is still in the cache, and becomes durable only when the disk is next changed.
    pub fn answer_before_syncing(&self) {
        self.0.borrow_mut().answers_early = true;
    }

    /// Lets this many more writes begin. The next is torn, and fails with EIO.
    pub fn fail_write_after(&self, writes: u64) {
        let mut state = self.0.borrow_mut();
        state.fail_at_write = Some(state.counts.writes + writes);
    }

    /// Sets the most that the files may hold in all, which may be less than they do. A write that
    /// would lengthen a file beyond that fails with ENOSPC, and may leave the part that fits.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.borrow_mut().capacity_bytes = bytes;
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

    /// The file's length, without what writes in flight add to it.
    pub fn durable_bytes(&self, path: &Path) -> u64 {
        self.file(path).borrow().durable.len() as u64
    }

    /// What a read of the whole file would give.
    pub fn content(&self, path: &Path) -> Vec<u8> {
        self.file(path).borrow().read(0, usize::MAX)
    }

    fn room_bytes(&self) -> u64 {
        let capacity = self.0.borrow().capacity_bytes;
        capacity.map_or(AMPLE_BYTES, |all| all.saturating_sub(self.bytes_stored()))
    }

    fn root(&self) -> DirRef {
        self.0.borrow().root.clone()
    }

    fn file(&self, path: &Path) -> tree::FileRef {
        let file = Place::find(&self.root(), path).and_then(|place| place.file());
        file.unwrap_or_else(|error| panic!("{path:?}: {error}"))
    }
}
