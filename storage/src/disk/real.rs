//! The real disk: io_uring, with `O_DIRECT | O_DSYNC` on every file.
//!
//! It works only on a glommio executor. What io_uring cannot do here (renaming, removing and
//! listing) runs on the executor's blocking threads. Errors keep their errno.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use glommio::GlommioError;
use glommio::io::{Directory, DmaBuffer, DmaFile, OpenOptions};

use super::{BLOCK_BYTES, Disk, File, Open, assert_aligned};

#[derive(Clone, Copy, Debug, Default)]
pub struct RealDisk;

pub struct RealFile(DmaFile);

impl Disk for RealDisk {
    type File = RealFile;

    async fn open(&self, path: &Path, mode: Open) -> io::Result<RealFile> {
        let mut options = OpenOptions::new();
        options.read(true).write(true);
        let mut first = options.clone();
        first.create_new(mode == Open::Create);
        let held = match first.buffered_open(path).await.map_err(os_error) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.remove_file(path).await?;
                first.buffered_open(path).await.map_err(os_error)?
            }
            other => other?,
        };
        // `dma_open` looks at its path again after opening it, and panics if the file has been
        // removed meanwhile. This name lasts as long as `held` does.
        let name = format!("/proc/self/fd/{}", held.as_raw_fd());
        let file = options.custom_flags(libc::O_DSYNC).dma_open(name).await;
        file.map(RealFile).map_err(os_error)
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        blocking(from, |from| fs::rename(from, to)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        blocking(path, fs::remove_file).await
    }

    async fn shrink(&self, path: &Path, bytes: u64) -> io::Result<u64> {
        blocking(path, move |path| {
            let file = fs::OpenOptions::new().write(true).open(path)?;
            let size = file.metadata()?.len().saturating_sub(bytes);
            file.set_len(size).map(|()| size)
        })
        .await
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        blocking(path, |path| match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
            other => other,
        })
        .await
    }

    async fn remove_dir(&self, path: &Path) -> io::Result<()> {
        match blocking(path, fs::remove_dir_all).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        blocking(path, |path| {
            let mut names = Vec::new();
            for entry in fs::read_dir(path)? {
                names.push(entry?.file_name().to_string_lossy().into_owned());
            }
            names.sort_unstable();
            Ok(names)
        })
        .await
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let directory = Directory::open(path).await.map_err(os_error)?;
        directory.sync().await.map_err(os_error)
    }

    async fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let space = blocking(path, |path| Ok(rustix::fs::statvfs(path)?)).await?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }

    async fn total_bytes(&self, path: &Path) -> io::Result<u64> {
        let space = blocking(path, |path| Ok(rustix::fs::statvfs(path)?)).await?;
        Ok(space.f_blocks.saturating_mul(space.f_frsize))
    }
}

impl File for RealFile {
    type Buffer = DmaBuffer;

    fn buffer(&self, bytes: usize) -> DmaBuffer {
        assert_aligned(0, bytes);
        self.0.alloc_dma_buffer(bytes)
    }

    async fn write(&self, mut position: u64, buffer: DmaBuffer) -> io::Result<()> {
        assert_aligned(position, buffer.len());
        let mut buffer = Rc::new(buffer);
        loop {
            let write = self.0.write_rc_at(buffer.clone(), position);
            let written = write.await.map_err(os_error)?;
            if written == buffer.len() {
                return Ok(());
            }
            // A write is short when the disk fills up. The next one gives the reason.
            let done = written - written % BLOCK_BYTES;
            if done == 0 {
                let message = "the disk took only a part of a block, and may be full";
                return Err(io::Error::new(ErrorKind::WriteZero, message));
            }
            let mut rest = self.buffer(buffer.len() - done);
            rest.as_mut().copy_from_slice(&buffer.as_bytes()[done..]);
            buffer = Rc::new(rest);
            position += done as u64;
        }
    }

    async fn read(&self, position: u64, bytes: usize) -> io::Result<Bytes> {
        if bytes > 0 {
            assert_aligned(position, bytes);
        }
        // glommio's buffers cannot leave their thread, and `Bytes` may. Hence the copy.
        let mut data = Vec::new();
        while data.len() < bytes && data.len() % BLOCK_BYTES == 0 {
            let (at, rest) = (position + data.len() as u64, bytes - data.len());
            let part = self.0.read_at_aligned(at, rest).await.map_err(os_error)?;
            if part.is_empty() {
                break;
            }
            data.extend_from_slice(&part);
        }
        Ok(data.into())
    }

    async fn size(&self) -> io::Result<u64> {
        self.0.file_size().await.map_err(os_error)
    }
}

async fn blocking<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let path = path.to_owned();
    glommio::executor().spawn_blocking(|| work(path)).await
}

/// glommio's own conversion drops the errno.
fn os_error(error: GlommioError<()>) -> io::Error {
    match error {
        GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}
