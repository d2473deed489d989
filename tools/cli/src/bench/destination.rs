//! A file that is opened before the work, so that a bad path costs no run.
//!
//! Until the first write, what the file held is kept. A new file that gets no write is removed.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub struct Destination {
    path: PathBuf,
    file: File,
    is_new: bool,
    is_untouched: bool,
}

impl Destination {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, is_new) = match File::create_new(path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                (File::options().write(true).open(path), false)
            }
            file => (file, true),
        };
        Ok(Self {
            file: file.with_context(|| format!("cannot write {path:?}"))?,
            path: path.into(),
            is_new,
            is_untouched: true,
        })
    }

    /// Whether `path` leads to this same ordinary file.
    pub fn is_at(&self, path: &Path) -> bool {
        match (self.file.metadata(), fs::metadata(path)) {
            (Ok(a), Ok(b)) => a.is_file() && (a.dev(), a.ino()) == (b.dev(), b.ino()),
            _ => false,
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let outcome = self.try_write(bytes);
        outcome.with_context(|| format!("cannot write {:?}", self.path))
    }

    fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        // A pipe or a device has nothing to cut.
        if std::mem::take(&mut self.is_untouched) && self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        self.file.write_all(bytes)
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if self.is_new && self.is_untouched {
            _ = fs::remove_file(&self.path);
        }
    }
}
