//! What a directory's disk allows, with `O_DIRECT` as the broker uses it.
//!
//! The files have no names, so they cannot touch what the directory holds, and the kernel frees
//! them however the process ends. They never take more than half of the free space.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate, statfs, statvfs};
use rustix::io::Errno;
use serde::Serialize;

use super::{Error, MIB, Result};
use crate::Latency;
use crate::curves::{new_histogram, summary};

const BLOCK_BYTES: usize = 4 << 10;
/// The most that a file of small writes holds.
const SMALL_FILE_BYTES: usize = 16 << 20;
const LARGE_BYTES: usize = 1 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Enough requests in flight to keep a disk busy.
const STREAMS: u64 = 8;
/// From linux/magic.h: tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

pub struct Disk {
    dir: PathBuf,
}

/// Durable writes of one block, one at a time.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Writes {
    pub count: u64,
    pub per_second: f64,
    #[serde(flatten)]
    pub latency: Latency,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bandwidth {
    pub written_bytes: u64,
    pub write_mib_per_second: f64,
    pub read_bytes: u64,
    pub read_mib_per_second: f64,
}

impl Disk {
    pub fn open(dir: &Path) -> Result<Self> {
        let disk = Self { dir: dir.into() };
        let kind = statfs(dir).map_err(disk.failed("measure"))?.f_type;
        if IN_MEMORY.contains(&(kind as u32)) {
            return Err(Error::InMemory(disk.dir));
        }
        disk.create(0)?;
        Ok(disk)
    }

    /// Fails unless `bytes`, or the file of small writes, fit in half of the free space.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let space = statvfs(&self.dir).map_err(self.failed("find the free space"))?;
        let free_mib = space.f_bavail.saturating_mul(space.f_frsize) >> 20;
        let needed_mib = 2 * bytes.max(SMALL_FILE_BYTES as u64).div_ceil(1 << 20);
        if free_mib >= needed_mib {
            return Ok(());
        }
        Err(Error::Full {
            dir: self.dir.clone(),
            free_mib,
            needed_mib,
        })
    }

    /// `O_DSYNC` writes over blocks that are already written, as the journal makes. With a `rate`,
    /// the disk rests between them. Each is timed from its own start.
    pub fn overwrites(&self, time: Duration, rate: Option<u32>) -> Result<Writes> {
        self.check_room(0)?;
        let (file, noise) = (self.create(libc::O_DSYNC)?, Noise::new(SMALL_FILE_BYTES));
        let gap = rate.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.max(1));
        file.write_all_at(noise.aligned(), 0)
            .and_then(|()| small_writes(&file, time, gap, u64::MAX))
            .map_err(self.failed("write"))
    }

    /// Overwrites back to back while every other core is busy. A virtual machine whose disk is paid
    /// for from its own CPU time is then stopped now and then, which the tail shows.
    pub fn crowded_overwrites(&self, time: Duration) -> Result<Writes> {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from) {
                scope.spawn(|| {
                    while !is_over.load(Ordering::Relaxed) {
                        thread::yield_now();
                    }
                });
            }
            let writes = self.overwrites(time, None);
            is_over.store(true, Ordering::Relaxed);
            writes
        })
    }

    /// `O_DSYNC` writes that each make the file longer, so that its size is flushed too.
    pub fn extensions(&self, time: Duration) -> Result<Writes> {
        self.check_room(0)?;
        let blocks = (SMALL_FILE_BYTES / BLOCK_BYTES) as u64;
        small_writes(&self.create(libc::O_DSYNC)?, time, Duration::ZERO, blocks)
            .map_err(self.failed("write"))
    }

    /// Writes about `bytes` to several files at once and makes them durable, then reads them back.
    /// Each direction stops early after `time`.
    pub fn bandwidth(&self, bytes: u64, time: Duration) -> Result<Bandwidth> {
        self.check_room(bytes)?;
        let files = (0..STREAMS).map(|_| self.create(0));
        let files = files.collect::<Result<Vec<_>>>()?;
        let share = (bytes / STREAMS / LARGE_BYTES as u64).max(1) * LARGE_BYTES as u64;
        let mut streams: Vec<_> = (files.into_iter())
            .map(|file| Stream {
                file,
                buffer: Noise::new(LARGE_BYTES),
                bytes: share,
            })
            .collect();
        let (written_bytes, write_mib_per_second) =
            together(&mut streams, time, Stream::write).map_err(self.failed("write"))?;
        let (read_bytes, read_mib_per_second) =
            together(&mut streams, time, Stream::read).map_err(self.failed("read"))?;
        Ok(Bandwidth {
            written_bytes,
            write_mib_per_second,
            read_bytes,
            read_mib_per_second,
        })
    }

    fn create(&self, flags: i32) -> Result<File> {
        let options = |more: i32| {
            let mut options = File::options();
            options.read(true).write(true).mode(0o600);
            options.custom_flags(libc::O_DIRECT | flags | more);
            options
        };
        let file = match options(libc::O_TMPFILE).open(&self.dir) {
            // On a file system without it, such as NFS, the file has a name for an instant.
            Err(cause) if cause.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                let name = format!(".millrace-bench-{:016x}", fastrand::u64(..));
                let path = self.dir.join(name);
                let file = options(0).create_new(true).open(&path);
                // An open that fails for its O_DIRECT has created the file too.
                let removed = fs::remove_file(&path);
                file.and_then(|file| removed.map(|()| file))
            }
            file => file,
        };
        file.map_err(|cause| match cause.raw_os_error() {
            Some(libc::EINVAL) => Error::NotDirect(self.dir.clone()),
            _ => self.failed("create a file")(cause),
        })
    }

    fn failed<E: Into<io::Error>>(&self, action: &'static str) -> impl FnOnce(E) -> Error {
        move |cause| Error::Disk {
            action,
            dir: self.dir.clone(),
            cause: cause.into(),
        }
    }
}

/// One write at least, and `most` at most, going round the file.
fn small_writes(file: &File, time: Duration, gap: Duration, most: u64) -> io::Result<Writes> {
    let (block, mut times_us) = (Noise::new(BLOCK_BYTES), new_histogram());
    let started = Instant::now();
    while times_us.is_empty() || (started.elapsed() < time && times_us.len() < most) {
        let offset = times_us.len() * BLOCK_BYTES as u64 % SMALL_FILE_BYTES as u64;
        let before = Instant::now();
        file.write_all_at(block.aligned(), offset)?;
        let took = before.elapsed();
        times_us.saturating_record(took.as_micros() as u64);
        thread::sleep(gap.saturating_sub(took));
    }
    Ok(Writes {
        count: times_us.len(),
        per_second: times_us.len() as f64 / started.elapsed().as_secs_f64(),
        latency: summary(&times_us),
    })
}

struct Stream {
    file: File,
    buffer: Noise,
    /// How far to go, and afterwards how far it went.
    bytes: u64,
}

impl Stream {
    fn write(&mut self, deadline: Instant) -> io::Result<()> {
        match fallocate(&self.file, FallocateFlags::empty(), 0, self.bytes) {
            Ok(()) | Err(Errno::OPNOTSUPP) => {}
            Err(cause) => return Err(cause.into()),
        }
        self.pass(deadline, |file, buffer, at| file.write_all_at(buffer, at))?;
        self.file.sync_data()
    }

    fn read(&mut self, deadline: Instant) -> io::Result<()> {
        self.pass(deadline, File::read_exact_at)
    }

    fn pass(
        &mut self,
        deadline: Instant,
        step: impl Fn(&File, &mut [u8], u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut offset = 0;
        while offset == 0 || (offset < self.bytes && Instant::now() < deadline) {
            step(&self.file, self.buffer.aligned_mut(), offset)?;
            offset += LARGE_BYTES as u64;
        }
        self.bytes = offset;
        Ok(())
    }
}

/// Gives each stream a thread. The result is their bytes, and their MiB a second.
fn together(
    streams: &mut [Stream],
    time: Duration,
    work: fn(&mut Stream, Instant) -> io::Result<()>,
) -> io::Result<(u64, f64)> {
    let started = Instant::now();
    thread::scope(|scope| {
        let threads: Vec<_> = (streams.iter_mut())
            .map(|stream| scope.spawn(move || work(stream, started + time)))
            .collect();
        (threads.into_iter()).try_for_each(|each| each.join().expect("a stream does not panic"))
    })?;
    let bytes: u64 = streams.iter().map(|stream| stream.bytes).sum();
    Ok((bytes, bytes as f64 / MIB / started.elapsed().as_secs_f64()))
}

/// Random bytes in huge pages, as the broker's buffers are. In small ones, a large request has more
/// pieces than some disks take at once, and is split.
struct Noise {
    memory: Vec<u8>,
    range: std::ops::Range<usize>,
}

impl Noise {
    fn new(bytes: usize) -> Self {
        let whole_bytes = bytes.next_multiple_of(HUGE_PAGE_BYTES);
        let mut memory = vec![0; whole_bytes + HUGE_PAGE_BYTES];
        let start = memory.as_ptr().align_offset(HUGE_PAGE_BYTES);
        let pages = memory[start..start + whole_bytes].as_mut_ptr().cast();
        // SAFETY: the pages are this vector's, and both calls leave them zero. Either may be refused.
        unsafe {
            libc::madvise(pages, whole_bytes, libc::MADV_DONTNEED);
            libc::madvise(pages, whole_bytes, libc::MADV_HUGEPAGE);
        }
        let range = start..start + bytes;
        fastrand::fill(&mut memory[range.clone()]);
        Self { memory, range }
    }

    fn aligned(&self) -> &[u8] {
        &self.memory[self.range.clone()]
    }

    fn aligned_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.range.clone()]
    }
}
