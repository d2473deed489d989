//! The checks of the kernel, and of the limits on this process.

use std::fs;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use millrace_broker::config::Config;
use millrace_broker::process::{Needs, machine, try_shards};
use millrace_shard::env::real::LaunchError;
use rustix::process::{Resource, Signal, getrlimit};
use serde::{Deserialize, Serialize};

use super::{Check, size};

/// The first long-term kernel whose io_uring has all that a shard uses.
const MIN_KERNEL: (u32, u32) = (5, 15);
const SYSTEM_CALLS: &str = "io_uring_setup, io_uring_enter and io_uring_register";

/// How starting the shards went.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
enum Trial {
    Started,
    Blocked(String),
    Memlock { wanted_kib: u64 },
    Failed(String),
}

pub fn be_the_trial(shards: usize) -> Result<()> {
    let trial = match try_shards(shards) {
        Ok(()) => Trial::Started,
        Err(LaunchError::IoUringBlocked(cause)) => Trial::Blocked(cause.to_string()),
        Err(LaunchError::Memlock { wanted_kib, .. }) => Trial::Memlock { wanted_kib },
        Err(LaunchError::Shard(cause)) => Trial::Failed(cause.to_string()),
    };
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string(&trial)?
    )?)
}

/// In a process of its own, as a seccomp filter may kill whoever makes the call.
fn run_trial(shards: usize) -> Result<Trial> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["doctor", "--try-shards", &shards.to_string()]);
    let output = command.stdin(Stdio::null()).output();
    let output = output.context("cannot start a process to try io_uring in")?;
    Ok(match serde_json::from_slice(&output.stdout) {
        Ok(trial) => trial,
        Err(_) if output.status.signal() == Some(Signal::SYS.as_raw()) => {
            Trial::Blocked("the process was killed with SIGSYS".into())
        }
        Err(_) => Trial::Failed(output.status.to_string()),
    })
}

pub(super) fn check(config: &Config, needs: &Needs) -> Result<Vec<Check>> {
    let trial = run_trial(config.shards)?;
    Ok(vec![
        kernel(&trial),
        io_uring(&trial),
        memlock(&trial, needs),
        memory(config),
        open_files(needs),
        file_size(needs),
    ])
}

fn kernel(trial: &Trial) -> Check {
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|n| n.parse().unwrap_or(0));
    let is_old = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < MIN_KERNEL;
    let upgrade = format!("use Linux {}.{} or later", MIN_KERNEL.0, MIN_KERNEL.1);
    Check::ok("kernel", format!("Linux {release}"))
        .warn_if(
            is_old && *trial == Trial::Started,
            format!("its io_uring is new enough, but to be safe {upgrade}"),
        )
        .fail_if(is_old, upgrade)
}

fn io_uring(trial: &Trial) -> Check {
    let failed = |found: String, fix: &str| Check::ok("io_uring", found).fail_if(true, fix);
    match trial {
        Trial::Started => Check::ok("io_uring", "every shard starts"),
        Trial::Memlock { .. } => Check::skipped("io_uring", "it needs more locked memory"),
        Trial::Failed(cause) => failed(
            format!("a shard cannot start: {cause}"),
            "give --shards a lower number, or raise `ulimit -n` and `ulimit -u`",
        ),
        Trial::Blocked(cause) => {
            let read = |path| fs::read_to_string(path).unwrap_or_default();
            let (switch, status) = (
                read("/proc/sys/kernel/io_uring_disabled"),
                read("/proc/self/status"),
            );
            failed(
                format!("it is blocked: {cause}"),
                &unblock(&switch, &status),
            )
        }
    }
}

/// By `kernel.io_uring_disabled`, and the process's status.
fn unblock(switch: &str, status: &str) -> String {
    let is_filtered = status
        .lines()
        .any(|line| line.split_whitespace().eq(["Seccomp:", "2"]));
    let filter = format!(
        "a seccomp filter is on this process: allow {SYSTEM_CALLS} in its profile (Docker's default forbids them) or in systemd's SystemCallFilter"
    );
    let sysctl = match switch.trim() {
        "2" => Some("kernel.io_uring_disabled is 2: set that sysctl to 0"),
        "1" => Some(
            "kernel.io_uring_disabled is 1: set that sysctl to 0, or put this user in the group that kernel.io_uring_group names",
        ),
        _ => None,
    };
    match (sysctl, is_filtered) {
        (Some(sysctl), true) => format!("{sysctl}; also, {filter}"),
        (Some(sysctl), false) => sysctl.to_owned(),
        (None, true) => filter,
        (None, false) => "use a kernel that has CONFIG_IO_URING, outside any sandbox such as gVisor, and check SELinux or AppArmor".to_owned(),
    }
}

fn memlock(trial: &Trial, needs: &Needs) -> Check {
    // A node raises its limit to the hard one.
    let limit = getrlimit(Resource::Memlock).maximum.unwrap_or(u64::MAX);
    let wanted_kib = match trial {
        Trial::Memlock { wanted_kib } => *wanted_kib,
        _ => needs.memlock_bytes >> 10,
    };
    let fix = format!(
        "raise it to {wanted_kib} KiB or more with `ulimit -l`, systemd's LimitMEMLOCK or Docker's --ulimit memlock"
    );
    Check::ok(
        "memlock",
        format!(
            "{}, and the shards may need {}",
            size(limit),
            size(needs.memlock_bytes)
        ),
    )
    .fail_if(matches!(trial, Trial::Memlock { .. }), &fix)
    .warn_if(limit < needs.memlock_bytes, &fix)
}

fn memory(config: &Config) -> Check {
    let (budget, available) = (config.memory.total_bytes, machine().memory_bytes);
    Check::ok(
        "memory",
        format!(
            "a budget of {}, of {} in the machine or its cgroup",
            size(budget),
            size(available)
        ),
    )
    .warn_if(
        budget > available,
        "lower --memory, or the node is killed once it has filled its caches",
    )
}

fn open_files(needs: &Needs) -> Check {
    // More connections than this are rare enough for their operator to know.
    const AMPLE_CONNECTIONS: usize = 10_000;
    let raise = |to: usize| {
        format!(
            "raise it to {to} or more with `ulimit -Hn`, systemd's LimitNOFILE or Docker's --ulimit nofile"
        )
    };
    let (limit, connections) = (needs.open_files, needs.connections);
    let wanted = needs.connections_by_memory.min(AMPLE_CONNECTIONS);
    Check::ok(
        "open_files",
        format!("{limit}, which leaves room for {connections} clients"),
    )
    .fail_if(limit < needs.min_open_files, raise(needs.min_open_files))
    .warn_if(
        connections < wanted,
        raise(limit.saturating_add(wanted).max(1 << 16)),
    )
}

pub(super) fn max_file_bytes() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

fn file_size(needs: &Needs) -> Check {
    let (limit, fix) = (
        max_file_bytes(),
        "lift the limit with `ulimit -f unlimited` or systemd's LimitFSIZE, as a write past it ends the node",
    );
    Check::ok(
        "file_size",
        format!(
            "{}, and a segment grows to {}",
            size(limit),
            size(needs.segment_bytes)
        ),
    )
    .fail_if(limit < needs.segment_bytes, fix)
    .warn_if(limit < u64::MAX, fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_names_what_blocks_io_uring() {
        let (plain, filtered) = ("Seccomp:\t0\nSeccomp_filters:\t2\n", "Seccomp:\t2\n");
        for (switch, status, words) in [
            ("2\n", plain, &["disabled is 2"][..]),
            ("1\n", filtered, &["io_uring_group", "seccomp"]),
            ("0\n", filtered, &["seccomp"]),
            ("", plain, &["CONFIG_IO_URING"]),
        ] {
            let advice = unblock(switch, status);
            let all = [
                "disabled is 2",
                "io_uring_group",
                "seccomp",
                "CONFIG_IO_URING",
            ];
            assert_eq!(
                Vec::from_iter(all.into_iter().filter(|word| advice.contains(word))),
                words
            );
        }
    }
}
