//! Child processes that never outlive xtask.
//!
//! Each child leads its own process group, which is killed when its [`Process`] is dropped or
//! xtask gets a signal. A child is reaped only after its group is killed and forgotten, so a
//! signal can never reach a stranger that was given the same id.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Short enough that a measured start-up time means something.
pub const POLL_INTERVAL: Duration = Duration::from_millis(5);

fn live_groups() -> MutexGuard<'static, BTreeSet<u32>> {
    static GROUPS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn signal_group(leader: u32, signal: Signal) {
    let leader = Pid::from_raw(leader.cast_signed()).expect("a child's id is not 0");
    // It fails only if the whole group has gone already.
    let _ = kill_process_group(leader, signal);
}

/// On Ctrl-C, SIGTERM or SIGHUP: kills every child, calls `clean_up` and exits.
pub fn stop_children_on_signal(clean_up: fn()) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            // The lock is held until the exit, so no other thread starts another child.
            let groups = live_groups();
            for &leader in groups.iter() {
                signal_group(leader, Signal::KILL);
            }
            for &leader in groups.iter() {
                has_exited(leader, WaitIdOptions::empty());
            }
            clean_up();
            std::process::exit(128 + signal);
        }
    });
    Ok(())
}

/// Looks without reaping.
fn has_exited(child: u32, options: WaitIdOptions) -> bool {
    let child = Pid::from_raw(child.cast_signed()).expect("a child's id is not 0");
    let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(child), options), Ok(None))
}

/// A running child and all that it starts.
pub struct Process {
    child: Child,
    program: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        let mut groups = live_groups();
        let child = command
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {program}; is it installed?"))?;
        groups.insert(child.id());
        Ok(Self { child, program })
    }

    /// Starts it with no input, and with both outputs appended to `log`.
    pub fn spawn_logged(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log);
        let file = file.with_context(|| format!("cannot write {log:?}"))?;
        command.stdin(Stdio::null());
        Self::spawn(command.stdout(file.try_clone()?).stderr(file))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&self) -> bool {
        live_groups().contains(&self.pid()) && !has_exited(self.pid(), WaitIdOptions::NOHANG)
    }

    /// Waits for it to exit. If that takes longer than `timeout`, it is killed.
    pub fn wait(&mut self, timeout: Duration) -> Result<ExitStatus> {
        let started = Instant::now();
        while self.is_running() && started.elapsed() < timeout {
            std::thread::sleep(POLL_INTERVAL);
        }
        let timed_out = self.is_running();
        let status = self.kill()?;
        let limit = humantime::format_duration(timeout);
        ensure!(!timed_out, "{} did not end within {limit}", self.program);
        Ok(status)
    }

    pub fn signal(&self, signal: Signal) {
        if self.is_running() {
            signal_group(self.pid(), signal);
        }
    }

    /// Sends SIGTERM and waits.
    pub fn terminate(&mut self, timeout: Duration) -> Result<ExitStatus> {
        self.signal(Signal::TERM);
        self.wait(timeout)
    }

    /// `kill -9`. A child that had already exited keeps its own status.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        let mut groups = live_groups();
        if groups.remove(&self.pid()) {
            signal_group(self.pid(), Signal::KILL);
        }
        Ok(self.child.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// Runs a command to its end. Anything but success in time is an error.
pub fn run(command: &mut Command, timeout: Duration) -> Result<()> {
    let mut process = Process::spawn(command)?;
    let status = process.wait(timeout)?;
    ensure!(status.success(), "{} failed: {status}", process.program);
    Ok(())
}

/// Like [`run`], and gives what it wrote to its standard output.
pub fn output(command: &mut Command, timeout: Duration) -> Result<Vec<u8>> {
    let file = tempfile::NamedTempFile::new()?;
    run(command.stdout(file.reopen()?), timeout)?;
    Ok(fs::read(file.path())?)
}

/// The end of a log, for an error message.
pub fn tail(log: &Path, line_count: usize) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(line_count)..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_command_that_fails_or_overruns_is_an_error() {
        assert_eq!(output(&mut shell("echo hi"), LONG).unwrap(), b"hi\n");
        let failed = run(&mut shell("exit 3"), LONG).unwrap_err();
        assert_eq!(failed.to_string(), "sh failed: exit status: 3");
        let overran = run(&mut shell("sleep 60"), Duration::from_millis(20)).unwrap_err();
        assert_eq!(overran.to_string(), "sh did not end within 20ms");
    }

    #[test]
    fn dropping_a_process_ends_what_it_started() {
        use std::io::Read;

        let (mut reader, writer) = std::io::pipe().unwrap();
        let script = "(echo; sleep 60; echo survived) & wait";
        let process = Process::spawn(shell(script).stdout(writer)).unwrap();
        reader.read_exact(&mut [0]).unwrap();
        drop(process);
        assert_eq!(std::io::read_to_string(reader).unwrap(), "");
    }
}
