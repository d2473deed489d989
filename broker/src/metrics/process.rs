//! The families that the kernel knows, under the names that every Prometheus client gives them.
//! One that cannot be read is left out.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::encoder;
use super::page::Page;

const DESCRIPTORS: &str = "/proc/self/fd";

pub(super) fn write(page: &mut Page) {
    let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    page.counter(
        (
            "process_cpu_seconds_total",
            "CPU time of all threads, spinning included.",
        ),
        cpu.as_secs_f64(),
    );
    if let Some(bytes) = resident_bytes() {
        let help = "Resident memory. It stays at its peak, as freed memory is kept for reuse.";
        page.gauge(("process_resident_memory_bytes", help), bytes);
    }
    if let Some(count) = open_descriptors(page) {
        page.gauge(("process_open_fds", "Open file descriptors."), count);
    }
    if let Some(limit) = getrlimit(Resource::Nofile).current {
        page.gauge(("process_max_fds", "The limit on those."), limit);
    }
    if let Some(time) = encoder::start_time() {
        let help = "When the process started, since 1970.";
        page.gauge(("process_start_time_seconds", help), since_1970(time));
    }
}

pub(super) fn since_1970(time: SystemTime) -> u64 {
    (time.duration_since(UNIX_EPOCH).unwrap_or_default()).as_secs()
}

fn resident_bytes() -> Option<usize> {
    let sizes = fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = sizes.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

/// From Linux 6.2 the directory's size is their number.
fn open_descriptors(page: &mut Page) -> Option<usize> {
    match fs::metadata(DESCRIPTORS).ok()?.len() {
        0 => {
            let entries = fs::read_dir(DESCRIPTORS).ok()?;
            Some(entries.inspect(|_| page.pace.step()).count())
        }
        count => Some(count as usize),
    }
}
