//! The thread that writes lines to standard error, and the bounded queue before it.
//!
//! A line that finds the queue full is dropped, and so is one whose write fails. Once the queue
//! has emptied, a line says how many were.

use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use tracing::Level;

use super::line::{Line, Style};

/// Several thousand lines.
const MAX_QUEUED_BYTES: usize = 1 << 20;
const FLUSH_TIME: Duration = Duration::from_secs(1);
/// The parent may have left its pipe non-blocking.
const RETRY: Duration = Duration::from_millis(10);

static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

enum Job {
    Write(String),
    /// Says that all before it is done.
    Tell(Sender<()>),
}

#[derive(Clone)]
pub(super) struct Output(Sender<Job>);

impl Output {
    pub fn start(style: Style) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let thread = thread::Builder::new().name("log".to_owned());
        thread.spawn(move || write_forever(&jobs, style))?;
        Ok(Self(sender))
    }

    pub fn send(&self, line: String) {
        let bytes = line.len();
        let add = |queued| Some(queued + bytes).filter(|&all| all <= MAX_QUEUED_BYTES);
        let room = QUEUED_BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        if room.is_err() || self.0.send(Job::Write(line)).is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Past the limit, for the line that says why the process ends.
    pub fn send_last(&self, line: String) {
        QUEUED_BYTES.fetch_add(line.len(), Ordering::Relaxed);
        _ = self.0.send(Job::Write(line));
    }

    /// Returns false if the time ran out.
    pub fn flush(&self) -> bool {
        let (sender, done) = mpsc::channel();
        self.0.send(Job::Tell(sender)).is_ok() && done.recv_timeout(FLUSH_TIME).is_ok()
    }
}

pub(super) fn dropped() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

fn write_forever(jobs: &Receiver<Job>, style: Style) {
    let mut reported = 0;
    for job in jobs {
        let line = match job {
            Job::Write(line) => line,
            Job::Tell(waiter) => {
                _ = waiter.send(());
                continue;
            }
        };
        if write(&line).is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        let is_last = QUEUED_BYTES.fetch_sub(line.len(), Ordering::Relaxed) == line.len();
        let count = dropped() - reported;
        if is_last && count > 0 {
            let notice = Line::new(Level::WARN, "standard error did not take some lines");
            if write(&notice.counting("lines", count).render(style)).is_ok() {
                reported += count;
            }
        }
    }
}

/// One write for each line, so that the lines of processes which share a pipe do not mix.
fn write(line: &str) -> io::Result<()> {
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        match io::stderr().write(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(bytes) => rest = &rest[bytes..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(RETRY),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_takes_the_last_line_and_no_other() {
        let (sender, jobs) = mpsc::channel();
        let output = Output(sender);
        output.send("x".repeat(MAX_QUEUED_BYTES));
        output.send("dropped".to_owned());
        output.send_last("last".to_owned());
        let rest = Vec::from_iter(jobs.try_iter().skip(1));
        assert!(matches!(&rest[..], [Job::Write(line)] if line == "last"));
    }
}
