//! What Linux says of the machine and of a broker's process, and the pinning of threads.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use crate::workspace;

/// A broker is quiet when it uses at most one clock tick of CPU in this time.
const QUIET_WINDOW: Duration = Duration::from_millis(100);
/// A broker that is still busy after this long is always so.
const QUIET_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cpu_count: usize,
    pub memory_gib: u64,
    pub kernel: String,
}

impl Machine {
    pub fn describe() -> Result<Self> {
        Ok(Self {
            cpu: value_in("/proc/cpuinfo", "model name").unwrap_or_else(|_| "unknown".to_owned()),
            cpu_count: allowed_cpus()?.len(),
            memory_gib: number_in("/proc/meminfo", "MemTotal")?.div_ceil(1 << 20),
            kernel: read("/proc/sys/kernel/osrelease")?.trim().to_owned(),
        })
    }
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

/// From a file of `name: value` lines.
fn value_in(path: &str, name: &str) -> Result<String> {
    let text = read(path)?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let pair = pairs.find(|(key, _)| key.trim() == name);
    Ok(pair
        .with_context(|| format!("{path} has no {name}"))?
        .1
        .trim()
        .to_owned())
}

fn number_in(path: &str, name: &str) -> Result<u64> {
    Ok(value_in(path, name)?.trim_end_matches(" kB").parse()?)
}

/// The machine's clock ticks so far.
#[derive(Clone, Copy)]
pub struct Ticks {
    stolen: u64,
    all: u64,
}

impl Ticks {
    pub fn now() -> Result<Self> {
        Self::parse(&read("/proc/stat")?).context("cannot understand /proc/stat")
    }

    /// Steal is the eighth column. The guest columns after it are counted in earlier ones too.
    fn parse(stat: &str) -> Option<Self> {
        let columns = stat.split_whitespace().skip(1).take(8);
        let ticks: Vec<u64> = columns
            .map(|each| each.parse().ok())
            .collect::<Option<_>>()?;
        Some(Self {
            stolen: *ticks.get(7)?,
            all: ticks.iter().sum(),
        })
    }

    pub fn steal_percent_since(self, earlier: Self) -> f64 {
        let all = self.all.saturating_sub(earlier.all).max(1);
        100.0 * self.stolen.saturating_sub(earlier.stolen) as f64 / all as f64
    }
}

fn cpu_ticks(pid: u32) -> Result<u64> {
    let stat = read(&format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat
        .rsplit_once(')')
        .context("a process's stat has no name")?;
    let user_and_system = after_name.split_whitespace().skip(11).take(2);
    Ok(user_and_system
        .map(str::parse::<u64>)
        .sum::<Result<_, _>>()?)
}

pub fn cpu_seconds(pid: u32) -> Result<f64> {
    Ok(cpu_ticks(pid)? as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// Bytes that the process has sent to the disk, or dirtied in the page cache.
pub fn written_bytes(pid: u32) -> Result<u64> {
    number_in(&format!("/proc/{pid}/io"), "write_bytes")
}

pub fn reset_peak_memory(pid: u32) -> Result<()> {
    fs::write(format!("/proc/{pid}/clear_refs"), "5").context("cannot reset the peak memory")
}

pub fn peak_memory_bytes(pid: u32) -> Result<u64> {
    Ok(number_in(&format!("/proc/{pid}/status"), "VmHWM")? << 10)
}

pub fn resident_bytes(pid: u32) -> Result<u64> {
    Ok(number_in(&format!("/proc/{pid}/status"), "VmRSS")? << 10)
}

/// Waits for a broker's background work, then flushes the page cache: neither is the next turn's.
pub fn settle(pid: u32) -> Result<()> {
    let started = Instant::now();
    loop {
        let before = cpu_ticks(pid)?;
        std::thread::sleep(QUIET_WINDOW);
        if cpu_ticks(pid)? <= before + 1 || started.elapsed() > QUIET_TIMEOUT {
            rustix::fs::sync();
            return Ok(());
        }
    }
}

pub fn ensure_free_space(bytes: u64) -> Result<()> {
    let dir = workspace::scratch_dir("data")?;
    let stat = rustix::fs::statvfs(&dir)?;
    let (free_gib, needed_gib) = (
        (stat.f_bavail * stat.f_frsize) >> 30,
        bytes.div_ceil(1 << 30),
    );
    ensure!(
        free_gib >= needed_gib,
        "{dir:?} has {free_gib} GiB free, and a turn needs {needed_gib}"
    );
    Ok(())
}

pub fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// The blocks that a data directory takes, those of its directories too.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub bytes: u64,
    /// The part that is Millrace's journal, whose size has a bound.
    pub journal_bytes: u64,
}

pub fn disk_usage(dir: &Path) -> Result<Usage> {
    let mut usage = Usage::default();
    let walked = walk(dir, &mut |entry| {
        let bytes = entry.metadata()?.blocks() * 512;
        usage.bytes += bytes;
        if entry.file_name().to_string_lossy().starts_with("journal-") {
            usage.journal_bytes += bytes;
        }
        Ok(())
    });
    walked.with_context(|| format!("cannot measure {dir:?}"))?;
    Ok(usage)
}

/// So that a broker with a page cache reads from the disk. Only pages that are synced go.
pub fn drop_cached_pages(dir: &Path) -> Result<()> {
    let walked = walk(dir, &mut |entry| {
        Ok(fadvise(
            File::open(entry.path())?,
            0,
            None,
            Advice::DontNeed,
        )?)
    });
    walked.with_context(|| format!("cannot drop the cached pages of {dir:?}"))
}

/// Passes over what a running broker removes meanwhile.
fn walk(
    dir: &Path,
    visit: &mut impl FnMut(&fs::DirEntry) -> std::io::Result<()>,
) -> std::io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let visited = entry.and_then(|entry| {
            visit(&entry)?;
            match entry.file_type()?.is_dir() {
                true => walk(&entry.path(), visit),
                false => Ok(()),
            }
        });
        match visited {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

pub fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&cpu| set.is_set(cpu))
        .collect())
}

fn cpu_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    set
}

/// Threads and processes that this thread starts inherit its CPUs.
pub fn pin_this_thread(cpus: &[usize]) -> Result<()> {
    Ok(sched_setaffinity(None, &cpu_set(cpus))?)
}

pub fn pin_process(pid: u32, cpus: &[usize]) -> Result<()> {
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let thread = Pid::from_raw(task?.file_name().to_string_lossy().parse()?);
        match sched_setaffinity(Some(thread.context("a thread has id 0")?), &cpu_set(cpus)) {
            // It has just ended.
            Ok(()) | Err(Errno::SRCH) => {}
            Err(cause) => return Err(cause).context("cannot pin the broker"),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Ticks;

    #[test]
    fn steal_is_a_share_of_all_ticks_but_the_guests() {
        let before = Ticks::parse("cpu  10 0 10 100 0 0 0 5 7 0\ncpu0 1").unwrap();
        let after = Ticks::parse("cpu  60 0 40 200 5 0 5 15 57 0\ncpu0 1").unwrap();
        assert_eq!(after.steal_percent_since(before), 5.0);
    }
}
