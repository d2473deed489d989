//! The disk through plain system calls, so that a data directory can be read on any machine, and
//! from a copy that is read-only.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, chown};
use std::path::Path;

use bytes::Bytes;
use millrace_storage::disk::{Disk, File, Open};
use rustix::fs::{Advice, fadvise};

#[derive(Clone, Copy)]
pub struct PlainDisk {
    /// Otherwise every change is refused, and an existing file is never opened for one either way.
    pub may_write: bool,
}

pub struct PlainFile(fs::File);

impl PlainDisk {
    fn allow(self) -> io::Result<()> {
        (self.may_write.then_some(())).ok_or_else(|| ErrorKind::ReadOnlyFilesystem.into())
    }
}

/// What root makes in a node's directory must still be the node's.
fn give_to_owner(path: &Path) -> io::Result<()> {
    let parent = fs::metadata(path.parent().unwrap_or(path))?;
    match fs::metadata(path)?.uid() == parent.uid() || !rustix::process::geteuid().is_root() {
        true => Ok(()),
        false => chown(path, Some(parent.uid()), Some(parent.gid())),
    }
}

impl Disk for PlainDisk {
    type File = PlainFile;

    async fn open(&self, path: &Path, mode: Open) -> io::Result<PlainFile> {
        if mode == Open::Existing {
            let file = fs::File::open(path)?;
            // It is the disk that is to be verified, and not an earlier reading of it.
            _ = fadvise(&file, 0, None, Advice::DontNeed);
            return Ok(PlainFile(file));
        }
        match self.remove_file(path).await {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let file = fs::File::create_new(path)?;
        give_to_owner(path).map(|()| PlainFile(file))
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.allow().and_then(|()| fs::rename(from, to))
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.allow().and_then(|()| fs::remove_file(path))
    }

    async fn shrink(&self, _: &Path, _: u64) -> io::Result<u64> {
        Err(ErrorKind::Unsupported.into())
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        match self.allow().and_then(|()| fs::create_dir(path)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => give_to_owner(path),
        }
    }

    async fn remove_dir(&self, _: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        let mut names = fs::read_dir(path)?
            .map(name)
            .collect::<io::Result<Vec<String>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        match self.may_write {
            true => fs::File::open(path)?.sync_all(),
            false => Ok(()),
        }
    }

    async fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let space = rustix::fs::statvfs(path)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }

    async fn total_bytes(&self, _: &Path) -> io::Result<u64> {
        Err(ErrorKind::Unsupported.into())
    }
}

impl File for PlainFile {
    type Buffer = Vec<u8>;

    fn buffer(&self, bytes: usize) -> Vec<u8> {
        vec![0; bytes]
    }

    async fn write(&self, position: u64, buffer: Vec<u8>) -> io::Result<()> {
        self.0.write_all_at(&buffer, position)?;
        self.0.sync_all()
    }

    async fn read(&self, position: u64, bytes: usize) -> io::Result<Bytes> {
        let left = self.size().await?.saturating_sub(position);
        let mut buffer = vec![0; left.min(bytes as u64) as usize];
        self.0.read_exact_at(&mut buffer, position)?;
        Ok(buffer.into())
    }

    async fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }
}
