//! The fake disk's files and directories. Each has a durable state, and changes on top of it that
//! reads see and that power loss may undo.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use fastrand::Rng;

/// The unit that a disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

pub type FileRef = Rc<RefCell<Content>>;
pub type DirRef = Rc<RefCell<Dir>>;

#[derive(Clone)]
pub enum Node {
    File(FileRef),
    Dir(DirRef),
}

#[derive(Default)]
pub struct Content {
    pub durable: Vec<u8>,
    /// The volatile write cache, oldest first.
    pub cached: Vec<Write>,
}

pub struct Write {
    pub id: u64,
    /// The run of the process that made it.
    pub boot: u64,
    pub position: usize,
    pub data: Vec<u8>,
}

impl Write {
    fn end(&self) -> usize {
        self.position + self.data.len()
    }
}

impl Content {
    pub fn len(&self) -> usize {
        let ends = self.cached.iter().map(Write::end);
        ends.fold(self.durable.len(), usize::max)
    }

    pub fn read(&self, position: usize, bytes: usize) -> Vec<u8> {
        let end = self.len().min(position + bytes);
        let mut data = vec![0; end.saturating_sub(position)];
        let cached = self.cached.iter().map(|w| (w.position, &w.data));
        for (at, layer) in [(0, &self.durable)].into_iter().chain(cached) {
            let (from, to) = (at.max(position), end.min(at + layer.len()));
            if from < to {
                data[from - position..to - position].copy_from_slice(&layer[from - at..to - at]);
            }
        }
        data
    }

    /// Makes a write durable, and with it those that it covers and those of a killed process.
    pub fn commit(&mut self, id: u64) {
        let Some(last) = self.cached.iter().find(|write| write.id == id) else {
            return;
        };
        let (boot, start, end) = (last.boot, last.position, last.end());
        let goes_too =
            |w: &mut Write| w.boot < boot || (w.id <= id && w.position < end && start < w.end());
        for write in self.cached.extract_if(.., goes_too) {
            extend(&mut self.durable, write.end());
            self.durable[write.position..write.end()].copy_from_slice(&write.data);
        }
    }

    /// Leaves some of a write's sectors, and all, a part or none of the length that it added.
    pub fn tear(&mut self, write: &Write, rng: &mut Rng) {
        let sectors = write.data.len() / SECTOR_BYTES;
        let length = match rng.u8(..4) {
            0 => 0,
            1 => write.position + rng.usize(..=sectors) * SECTOR_BYTES,
            _ => write.end(),
        };
        extend(&mut self.durable, length);
        // Even odds for each sector would hardly ever leave a long write whole, or nearly so.
        let (pattern, chosen) = (rng.u8(..6), rng.usize(..sectors));
        for (index, sector) in write.data.chunks(SECTOR_BYTES).enumerate() {
            let kept = match pattern {
                0 => false,
                1 => true,
                2 => index < chosen,
                3 => index != chosen,
                _ => rng.bool(),
            };
            let at = write.position + index * SECTOR_BYTES;
            if kept && let Some(place) = self.durable.get_mut(at..at + SECTOR_BYTES) {
                place.copy_from_slice(sector);
            }
        }
    }
}

fn extend(data: &mut Vec<u8>, length: usize) {
    // Much quicker than `resize` in a debug build.
    data.extend_from_slice(&vec![0; length.saturating_sub(data.len())]);
}

#[derive(Default)]
pub struct Dir {
    pub entries: BTreeMap<String, Node>,
    durable: BTreeMap<String, Node>,
    /// How many changes came before `unsynced`.
    settled_count: usize,
    unsynced: Vec<Change>,
}

pub enum Change {
    Link(String, Node),
    Unlink(String),
    Rename(String, String, FileRef),
}

impl Change {
    fn apply(&self, entries: &mut BTreeMap<String, Node>) {
        match self {
            Self::Link(name, node) => drop(entries.insert(name.clone(), node.clone())),
            Self::Unlink(name) => drop(entries.remove(name)),
            Self::Rename(from, to, file) => {
                // A rename cannot outlive the change that gave the file its old name.
                if matches!(entries.get(from), Some(Node::File(f)) if Rc::ptr_eq(f, file)) {
                    entries.remove(from);
                    entries.insert(to.clone(), Node::File(file.clone()));
                }
            }
        }
    }
}

impl Dir {
    pub fn change(&mut self, change: Change) {
        change.apply(&mut self.entries);
        self.unsynced.push(change);
    }

    pub fn change_count(&self) -> usize {
        self.settled_count + self.unsynced.len()
    }

    /// Makes the first `change_count` changes durable.
    pub fn sync(&mut self, change_count: usize) {
        let count = change_count.saturating_sub(self.settled_count);
        self.settled_count += count;
        for change in self.unsynced.drain(..count) {
            change.apply(&mut self.durable);
        }
    }

    /// Removes the entries one by one, so that power loss may bring any of them back.
    pub fn empty(&mut self) {
        for (name, node) in self.entries.clone() {
            if let Node::Dir(dir) = node {
                dir.borrow_mut().empty();
            }
            self.change(Change::Unlink(name));
        }
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        for change in self.unsynced.drain(..).filter(|_| rng.bool()) {
            change.apply(&mut self.durable);
        }
        self.entries = self.durable.clone();
        for node in self.entries.values() {
            match node {
                Node::Dir(dir) => dir.borrow_mut().lose_power(rng),
                Node::File(file) => {
                    let mut file = file.borrow_mut();
                    for write in std::mem::take(&mut file.cached) {
                        file.tear(&write, rng);
                    }
                }
            }
        }
    }

    pub fn collect_sizes(&self, path: &Path, sizes: &mut BTreeMap<PathBuf, u64>) {
        for (name, node) in &self.entries {
            match node {
                Node::Dir(dir) => dir.borrow().collect_sizes(&path.join(name), sizes),
                Node::File(file) => drop(sizes.insert(path.join(name), file.borrow().len() as u64)),
            }
        }
    }
}

pub fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

/// A relative path starts at the root too.
pub fn find_dir(root: &DirRef, path: &Path) -> io::Result<DirRef> {
    let mut dir = root.clone();
    for part in path.components() {
        let Component::Normal(name) = part else {
            continue;
        };
        let next = dir.borrow().entries.get(&*name.to_string_lossy()).cloned();
        dir = match next {
            Some(Node::Dir(next)) => next,
            Some(Node::File(_)) => return Err(errno(libc::ENOTDIR)),
            None => return Err(errno(libc::ENOENT)),
        };
    }
    Ok(dir)
}

/// A name in a directory that exists, and what is there now.
pub struct Place {
    pub dir: DirRef,
    pub name: String,
    pub node: Option<Node>,
}

impl Place {
    pub fn find(root: &DirRef, path: &Path) -> io::Result<Self> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(errno(libc::EINVAL));
        };
        let (dir, name) = (find_dir(root, parent)?, name.to_string_lossy().into_owned());
        let node = dir.borrow().entries.get(&name).cloned();
        Ok(Self { dir, name, node })
    }

    pub fn file(&self) -> io::Result<FileRef> {
        match &self.node {
            Some(Node::File(file)) => Ok(file.clone()),
            Some(Node::Dir(_)) => Err(errno(libc::EISDIR)),
            None => Err(errno(libc::ENOENT)),
        }
    }

    pub fn link(self, node: Node) {
        self.dir.borrow_mut().change(Change::Link(self.name, node));
    }

    pub fn unlink(self) {
        self.dir.borrow_mut().change(Change::Unlink(self.name));
    }
}
