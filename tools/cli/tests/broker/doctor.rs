//! `millrace doctor`, with each check made to fail by a real limit on its process.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Resource;
use rustix::thread::CapabilitySet;
use serde_json::Value;

use crate::harness::confine::{DENY, forbid_io_uring, give_up, limit};
use crate::harness::{Launch, millrace};

/// With it, there is no directory to write in, which spares the test a measurement.
const NO_DISK: &str = "/dev/null/data";

fn doctor(dir: impl AsRef<Path>, more: &str) -> Command {
    let mut command =
        millrace(format!("doctor --shards 2 --memory 128M --format json {more}").trim());
    command.arg("--data-dir").arg(dir.as_ref());
    command
}

/// The check must have this status, and these words in what it found or advises.
#[track_caller]
fn assert_finds(mut command: Command, wanted: &[(&str, &str, &str)]) -> Option<i32> {
    let output = command.stdout(Stdio::piped()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["ok"], output.status.success());
    for (name, status, words) in wanted {
        let mut checks = report["checks"].as_array().unwrap().iter();
        let check = checks.find(|check| check["name"] == *name).unwrap();
        assert!(
            check["status"] == *status && check.to_string().contains(words),
            "{check}"
        );
    }
    output.status.code()
}

#[test]
fn where_a_node_runs_nothing_fails_and_nothing_is_left_behind() {
    let launch = Launch::new();
    let wanted = [
        ("io_uring", "ok", "every shard"),
        ("data_dir", "ok", "can be made"),
        ("disk_latency", "warning", "millrace bench disk"),
    ];
    let command = doctor(launch.data_dir(), "--disk-p99 1ns");
    assert_eq!(assert_finds(command, &wanted), Some(0));
    assert_eq!(
        fs::read_dir(launch.data_dir().parent().unwrap())
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_seccomp_filter_is_named_whether_it_denies_or_kills() {
    for (action, words) in [
        (DENY, "not permitted"),
        (libc::SECCOMP_RET_KILL_PROCESS, "SIGSYS"),
    ] {
        let mut command = doctor(NO_DISK, "");
        forbid_io_uring(&mut command, action);
        limit(&mut command, Resource::Core, 0);
        let wanted = [
            ("io_uring", "failure", words),
            ("io_uring", "failure", "seccomp"),
        ];
        assert_eq!(assert_finds(command, &wanted), Some(3));
    }
}

#[test]
fn an_old_kernel_fails_only_if_its_io_uring_does() {
    const UNAME26: libc::c_ulong = 0x2_0000;
    for (is_blocked, status) in [(false, "warning"), (true, "failure")] {
        let mut command = doctor(NO_DISK, "");
        // SAFETY: the closure makes a system call only, which changes what `uname` tells the child.
        unsafe {
            command.pre_exec(|| {
                libc::personality(UNAME26);
                Ok(())
            })
        };
        if is_blocked {
            forbid_io_uring(&mut command, DENY);
        }
        assert_finds(command, &[("kernel", status, "5.15")]);
    }
}

#[test]
fn each_limit_is_held_against_what_the_shards_need() {
    for (resource, value, wanted) in [
        (
            Resource::Memlock,
            64 << 10,
            ("memlock", "failure", "1024 KiB or more"),
        ),
        (
            Resource::Nofile,
            383,
            ("open_files", "failure", "384 or more"),
        ),
        (
            Resource::Nofile,
            384,
            ("open_files", "warning", "96 clients"),
        ),
        (
            Resource::Fsize,
            1 << 20,
            ("file_size", "failure", "ulimit -f"),
        ),
    ] {
        let mut command = doctor(NO_DISK, "");
        limit(&mut command, resource, value);
        assert_finds(command, &[wanted]);
    }
    assert_finds(
        doctor(NO_DISK, "--memory 1024T"),
        &[("memory", "warning", "--memory")],
    );
}

#[test]
fn a_directory_that_is_read_only_or_another_programs_fails() {
    let launch = Launch::new();
    let dir = launch.data_dir();
    fs::create_dir(&dir).unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o500)).unwrap();
    let mut command = doctor(&dir, "");
    give_up(&mut command, CapabilitySet::DAC_OVERRIDE);
    let wanted = [
        ("data_dir", "failure", "owner"),
        ("disk_latency", "skipped", ""),
    ];
    assert_eq!(assert_finds(command, &wanted), Some(3));

    fs::set_permissions(&dir, Permissions::from_mode(0o700)).unwrap();
    fs::write(dir.join("meta.properties"), "version=1").unwrap();
    assert_finds(
        doctor(&dir, ""),
        &[("data_dir", "failure", "meta.properties")],
    );
}

#[test]
fn a_warning_fails_only_a_strict_run() {
    let wanted = [("file_system", "warning", "tmpfs")];
    assert_eq!(
        assert_finds(doctor("/dev/shm/absent", "--strict"), &wanted),
        Some(3)
    );
}

#[test]
fn it_reads_the_nodes_file() {
    let launch = Launch::new();
    let file = launch.file("node.toml", "\nnum.partition = 2\n");
    let wanted = [("configuration", "failure", "on line 2")];
    assert_finds(doctor(NO_DISK, &format!("--config {file}")), &wanted);
}
