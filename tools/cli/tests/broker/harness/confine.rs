//! Limits and filters on a child process, as containers and service managers set them.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set, set_no_new_privs};

/// What Docker's default profile does. systemd's filter kills instead.
pub const DENY: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

pub fn limit(command: &mut Command, resource: Resource, value: u64) {
    // Root may lock any amount.
    give_up(command, CapabilitySet::IPC_LOCK);
    let (current, maximum) = (Some(value), Some(value));
    // SAFETY: the closure makes a system call only, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(resource, Rlimit { current, maximum })?)) };
}

/// Only root has the right to give up, and others get an error.
pub fn give_up(command: &mut Command, right: CapabilitySet) {
    // SAFETY: the closure makes a system call only, and allocates nothing.
    unsafe { command.pre_exec(move || remove_capability_from_bounding_set(right).or(Ok(()))) };
}

pub fn forbid_io_uring(command: &mut Command, action: u32) {
    // SAFETY: the function makes system calls only, and allocates nothing.
    unsafe { command.pre_exec(move || filter_io_uring(action)) };
}

fn filter_io_uring(action: u32) -> io::Result<()> {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(
            BPF_JMP | BPF_JEQ | BPF_K,
            1,
            libc::SYS_io_uring_setup as u32,
        ),
        step(BPF_RET | BPF_K, 0, action),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    set_no_new_privs(true)?;
    // SAFETY: `program` and its steps outlive the call, which copies them.
    match unsafe {
        libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::SECCOMP_MODE_FILTER,
            &raw const program,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
