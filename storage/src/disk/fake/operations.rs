//! The fake disk's side of the `Disk` contract.

use std::future::poll_fn;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;

use super::FakeDisk;
use super::tree::{Change, DirRef, FileRef, Node, Place, Write, errno, find_dir};
use crate::disk::{BLOCK_BYTES, Disk, File, Open, assert_aligned};

/// Most pauses are a few polls long. One in this many is long enough for a whole chain of other
/// operations to overtake it.
const SLOW_ONE_IN: u32 = 16;
const SLOW_POLLS: u32 = 48;
const USUAL_POLLS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Looks,
    Mutates,
}

impl FakeDisk {
    /// Returns after a seeded number of polls, or never if the run `boot` is over.
    async fn pause(&self, boot: u64) {
        let latency = self.0.borrow().latency.clone();
        if let Some(wait) = latency {
            wait().await;
        }
        let mut polls = {
            let rng = &mut self.0.borrow_mut().rng;
            let slow = rng.u32(..SLOW_ONE_IN) == 0;
            rng.u32(..if slow { SLOW_POLLS } else { USUAL_POLLS })
        };
        poll_fn(|cx| {
            let state = self.0.borrow();
            if state.powered_off || state.boot != boot {
                return Poll::Pending;
            }
            if polls == 0 {
                return Poll::Ready(());
            }
            polls -= 1;
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    async fn operate<T>(&self, boot: u64, access: Access, effect: impl FnOnce() -> T) -> T {
        self.pause(boot).await;
        let result = effect();
        if access == Access::Mutates {
            let mut state = self.0.borrow_mut();
            state.powered_off = state.cut_at_mutation == Some(state.counts.mutations);
            state.counts.mutations += 1;
            sync(state.unsynced.take());
        }
        self.pause(boot).await;
        result
    }

    async fn on_tree<T>(&self, access: Access, effect: impl FnOnce(&DirRef) -> T) -> T {
        let boot = self.0.borrow().boot;
        self.operate(boot, access, || effect(&self.root())).await
    }
}

fn sync(write: Option<(FileRef, u64)>) {
    if let Some((file, id)) = write {
        file.borrow_mut().commit(id);
    }
}

impl Disk for FakeDisk {
    type File = FakeFile;

    async fn open(&self, path: &Path, mode: Open) -> io::Result<FakeFile> {
        let access = match mode {
            Open::Existing => Access::Looks,
            Open::Create => Access::Mutates,
        };
        let open = self.on_tree(access, |root| {
            let place = Place::find(root, path)?;
            if mode == Open::Existing || matches!(place.node, Some(Node::Dir(_))) {
                return place.file();
            }
            let content = FileRef::default();
            place.link(Node::File(content.clone()));
            Ok(content)
        });
        let content = open.await?;
        Ok(FakeFile {
            disk: self.clone(),
            boot: self.0.borrow().boot,
            content,
        })
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.on_tree(Access::Mutates, |root| {
            let (from, to) = (Place::find(root, from)?, Place::find(root, to)?);
            assert!(
                Rc::ptr_eq(&from.dir, &to.dir),
                "a rename leaves its directory"
            );
            let file = from.file()?;
            let change = Change::Rename(from.name, to.name, file);
            from.dir.borrow_mut().change(change);
            Ok(())
        })
        .await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.on_tree(Access::Mutates, |root| {
            let place = Place::find(root, path)?;
            place.file().map(|_| place.unlink())
        })
        .await
    }

    async fn shrink(&self, path: &Path, bytes: u64) -> io::Result<u64> {
        self.on_tree(Access::Mutates, |root| {
            let file = Place::find(root, path)?.file()?;
            let durable = &mut file.borrow_mut().durable;
            durable.truncate(durable.len().saturating_sub(bytes as usize));
            Ok(durable.len() as u64)
        })
        .await
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.on_tree(Access::Mutates, |root| {
            let place = Place::find(root, path)?;
            match place.node {
                Some(Node::Dir(_)) => {}
                Some(Node::File(_)) => return Err(errno(libc::EEXIST)),
                None => place.link(Node::Dir(DirRef::default())),
            }
            Ok(())
        })
        .await
    }

    async fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.on_tree(Access::Mutates, |root| match find_dir(root, path) {
            Ok(dir) => {
                dir.borrow_mut().empty();
                Place::find(root, path).map(Place::unlink)
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        })
        .await
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.on_tree(Access::Looks, |root| {
            find_dir(root, path).map(|dir| dir.borrow().entries.keys().cloned().collect())
        })
        .await
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        // It covers the changes that came before it began, and not those made while it runs.
        let begin = self.on_tree(Access::Mutates, |root| {
            let dir = find_dir(root, path)?;
            let changes = dir.borrow().change_count();
            io::Result::Ok((dir, changes))
        });
        let (dir, changes) = begin.await?;
        dir.borrow_mut().sync(changes);
        Ok(())
    }

    async fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let room = |root: &DirRef| find_dir(root, path).map(|_| self.room_bytes());
        self.on_tree(Access::Looks, room).await
    }

    async fn total_bytes(&self, path: &Path) -> io::Result<u64> {
        Ok(self.free_bytes(path).await? + self.bytes_stored())
    }
}

pub struct FakeFile {
    disk: FakeDisk,
    boot: u64,
    content: FileRef,
}

impl FakeFile {
    fn begin_write(&self, position: u64, data: Vec<u8>) -> io::Result<u64> {
        let room_bytes = self.disk.room_bytes() as usize;
        let state = &mut *self.disk.0.borrow_mut();
        let id = state.counts.writes;
        state.counts.writes += 1;
        state.counts.bytes_written += data.len() as u64;
        let mut write = Write {
            id,
            boot: self.boot,
            position: position as usize,
            data,
        };
        let mut content = self.content.borrow_mut();
        if state.fail_at_write == Some(id) {
            content.tear(&write, &mut state.rng);
            return Err(errno(libc::EIO));
        }
        let fitting_bytes = (content.len() + room_bytes).saturating_sub(write.position);
        if fitting_bytes < write.data.len() {
            write
                .data
                .truncate(fitting_bytes - fitting_bytes % BLOCK_BYTES);
            if !write.data.is_empty() && state.rng.bool() {
                content.cached.push(write);
                content.commit(id);
            }
            return Err(errno(libc::ENOSPC));
        }
        content.cached.push(write);
        Ok(id)
    }
}

impl File for FakeFile {
    type Buffer = Vec<u8>;

    fn buffer(&self, bytes: usize) -> Vec<u8> {
        assert_aligned(0, bytes);
        vec![self.disk.0.borrow_mut().rng.u8(1..); bytes]
    }

    async fn write(&self, position: u64, buffer: Vec<u8>) -> io::Result<()> {
        assert_aligned(position, buffer.len());
        let begin = || self.begin_write(position, buffer);
        let id = self.disk.operate(self.boot, Access::Mutates, begin).await?;
        let mut write = Some((self.content.clone(), id));
        let mut state = self.disk.0.borrow_mut();
        if state.answers_early {
            std::mem::swap(&mut write, &mut state.unsynced);
        }
        sync(write);
        Ok(())
    }

    async fn read(&self, position: u64, bytes: usize) -> io::Result<Bytes> {
        if bytes > 0 {
            assert_aligned(position, bytes);
        }
        let read = || self.content.borrow().read(position as usize, bytes);
        let data = self.disk.operate(self.boot, Access::Looks, read).await;
        let counts = &mut self.disk.0.borrow_mut().counts;
        counts.reads += 1;
        counts.bytes_read += data.len() as u64;
        Ok(data.into())
    }

    async fn size(&self) -> io::Result<u64> {
        let size = || self.content.borrow().len() as u64;
        Ok(self.disk.operate(self.boot, Access::Looks, size).await)
    }
}
