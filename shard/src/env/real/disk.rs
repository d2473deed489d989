//! The real disk: io_uring, with `O_DIRECT | O_DSYNC` on every file.
//!
//! Reads and writes go through the shard's ring. Work on names and directories runs on its helper
//! threads. Errors keep their errno. Having no descriptor free is none: the call has changed
//! nothing that a second would not, so it waits and is made again.

use std::cell::Cell;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot;
use futures::executor::ThreadPool;
use io_uring::opcode;
use io_uring::types::Fd;
use millrace_proto::Instant;
use millrace_storage::disk::{BLOCK_BYTES, Disk, File, Open, assert_aligned};

use super::buffer::AlignedBuffer;
use super::reactor::Reactor;
use super::ring::Ring;

/// From linux/magic.h: tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];
/// The most that one operation is asked to move. Linux takes just under 2 GiB.
const MAX_TRANSFER_BYTES: usize = 1 << 30;
/// Nothing tells of a descriptor that has come free.
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct RealDisk {
    pub(super) ring: Rc<Ring>,
    pub(super) helpers: Rc<Helpers>,
    pub(super) reactor: &'static Reactor,
}

thread_local! {
    /// When this shard may next say that it waits for a descriptor.
    static NEXT_WARNING: Cell<Instant> = Cell::default();
}

/// Threads for what io_uring cannot do. They are not pinned.
pub(super) struct Helpers {
    /// For opening and syncing, which a large append waits for.
    quick: ThreadPool,
    /// Two, so that removing a large directory does not hold up a checkpoint's rename.
    slow: ThreadPool,
}

impl Helpers {
    pub fn start(shard: usize) -> io::Result<Self> {
        let pool = |size, name| {
            let prefix = format!("{name}-{shard}-");
            (ThreadPool::builder().pool_size(size).name_prefix(prefix)).create()
        };
        Ok(Self {
            quick: pool(4, "open")?,
            slow: pool(2, "files")?,
        })
    }
}

/// Operations keep it open, even when nobody waits for them any more.
pub struct RealFile(Rc<OpenFile>);

struct OpenFile {
    ring: Rc<Ring>,
    /// None only while it is dropped.
    descriptor: Option<OwnedFd>,
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.ring.close(self.descriptor.take().expect("it is open"));
    }
}

impl RealFile {
    fn descriptor(&self) -> &OwnedFd {
        self.0.descriptor.as_ref().expect("it is open")
    }
}

/// Whether the path is on a file system that has no disk.
pub fn is_in_memory(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|fs| IN_MEMORY.contains(&(fs.f_type as u32)))
}

fn open(path: PathBuf, mode: Open) -> io::Result<fs::File> {
    let mut options = fs::OpenOptions::new();
    options.read(true).write(true);
    options.create_new(mode == Open::Create);
    options.custom_flags(libc::O_DIRECT | libc::O_DSYNC);
    let opened = match options.open(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            fs::remove_file(&path).and_then(|()| options.open(&path))
        }
        other => other,
    };
    match opened {
        // The refused call has made the file.
        Err(error) if error.kind() == ErrorKind::InvalidInput && is_in_memory(&path) => {
            (options.create_new(false).custom_flags(libc::O_DSYNC)).open(&path)
        }
        other => other,
    }
}

impl RealDisk {
    async fn slowly<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Clone + Send + 'static,
    ) -> io::Result<T> {
        self.patiently(&self.helpers.slow, path, work).await
    }

    async fn patiently<T: Send + 'static>(
        &self,
        threads: &ThreadPool,
        path: &Path,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Clone + Send + 'static,
    ) -> io::Result<T> {
        loop {
            let error = match run(threads, path, work.clone()).await {
                Err(e) if matches!(e.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => e,
                outcome => return outcome,
            };
            let now = self.reactor.now();
            if now >= NEXT_WARNING.get() {
                NEXT_WARNING.set(now + WARNING_INTERVAL);
                tracing::warn!(?path, %error, "waiting for a file descriptor: raise `ulimit -n`");
            }
            (self.reactor.deadlines.sleep_until(now + DESCRIPTOR_PAUSE)).await;
        }
    }
}

impl Disk for RealDisk {
    type File = RealFile;

    async fn open(&self, path: &Path, mode: Open) -> io::Result<RealFile> {
        let open = move |path| open(path, mode);
        let file = self.patiently(&self.helpers.quick, path, open).await?;
        Ok(RealFile(Rc::new(OpenFile {
            ring: self.ring.clone(),
            descriptor: Some(file.into()),
        })))
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        self.slowly(from, |from| fs::rename(from, to)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.slowly(path, fs::remove_file).await
    }

    async fn shrink(&self, path: &Path, bytes: u64) -> io::Result<u64> {
        self.slowly(path, move |path| {
            let file = fs::OpenOptions::new().write(true).open(path)?;
            let size = file.metadata()?.len().saturating_sub(bytes);
            file.set_len(size).map(|()| size)
        })
        .await
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.slowly(path, |path| match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
            other => other,
        })
        .await
    }

    async fn remove_dir(&self, path: &Path) -> io::Result<()> {
        match self.slowly(path, fs::remove_dir_all).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.slowly(path, |path| {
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
        let sync = |path| fs::File::open(path)?.sync_all();
        self.patiently(&self.helpers.quick, path, sync).await
    }

    async fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let space = self
            .slowly(path, |path| Ok(rustix::fs::statvfs(path)?))
            .await?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }

    async fn total_bytes(&self, path: &Path) -> io::Result<u64> {
        let space = self
            .slowly(path, |path| Ok(rustix::fs::statvfs(path)?))
            .await?;
        Ok(space.f_blocks.saturating_mul(space.f_frsize))
    }
}

impl File for RealFile {
    type Buffer = AlignedBuffer;

    fn buffer(&self, bytes: usize) -> AlignedBuffer {
        assert_aligned(0, bytes);
        AlignedBuffer::new(bytes)
    }

    async fn write(&self, position: u64, mut buffer: AlignedBuffer) -> io::Result<()> {
        let (bytes, mut done) = (buffer.as_ref().len(), 0);
        assert_aligned(position, bytes);
        while done < bytes {
            let (file, rest) = (Fd(self.descriptor().as_raw_fd()), &buffer.as_ref()[done..]);
            let length = rest.len().min(MAX_TRANSFER_BYTES) as u32;
            let write = opcode::Write::new(file, rest.as_ptr(), length);
            let write = write.offset(position + done as u64).build();
            // SAFETY: it holds the buffer, whose bytes are on the heap, and the file.
            let (written, held) =
                unsafe { self.0.ring.start(write, (buffer, self.0.clone())) }.await;
            // A write is short when the disk fills up. The next one gives the reason.
            let blocks = written? / BLOCK_BYTES;
            if blocks == 0 {
                let message = "the disk took only a part of a block, and may be full";
                return Err(io::Error::new(ErrorKind::WriteZero, message));
            }
            (buffer, done) = (held.0, done + blocks * BLOCK_BYTES);
        }
        Ok(())
    }

    async fn read(&self, position: u64, bytes: usize) -> io::Result<Bytes> {
        if bytes == 0 {
            return Ok(Bytes::new());
        }
        assert_aligned(position, bytes);
        let (mut buffer, mut done) = (AlignedBuffer::new(bytes), 0);
        while done < bytes && done % BLOCK_BYTES == 0 {
            let (file, rest) = (
                Fd(self.descriptor().as_raw_fd()),
                &mut buffer.as_mut()[done..],
            );
            let length = rest.len().min(MAX_TRANSFER_BYTES) as u32;
            let read = opcode::Read::new(file, rest.as_mut_ptr(), length);
            let read = read.offset(position + done as u64).build();
            // SAFETY: it holds the buffer, whose bytes are on the heap, and the file.
            let (count, held) = unsafe { self.0.ring.start(read, (buffer, self.0.clone())) }.await;
            buffer = held.0;
            match count? {
                0 => break,
                count => done += count,
            }
        }
        // Caches are charged for the bytes that they get, so a short read must keep no more.
        Ok(match done < bytes {
            true => Bytes::copy_from_slice(&buffer.as_ref()[..done]),
            false => Bytes::from_owner(buffer),
        })
    }

    async fn size(&self) -> io::Result<u64> {
        Ok(rustix::fs::fstat(self.descriptor())?.st_size as u64)
    }
}

async fn run<T: Send + 'static>(
    threads: &ThreadPool,
    path: &Path,
    work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (path, (answer, answered)) = (path.to_owned(), oneshot::channel());
    // The caller may have stopped waiting.
    threads.spawn_ok(async move { _ = answer.send(work(path)) });
    answered.await.map_err(io::Error::other)?
}
