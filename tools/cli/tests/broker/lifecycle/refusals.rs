//! What stops a broker, each with one line that gives the cause and the fix.

use std::fs;
use std::io;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set, set_no_new_privs};

use crate::harness::{Broker, Launch, assert_refuses};

#[test]
fn a_port_that_another_program_has() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other.local_addr().unwrap().to_string();
    for flag in ["listen", "http"] {
        let launch = Launch::new().flag(flag, &address);
        assert_refuses(
            launch.command(),
            &[&address, "in use", &format!("--{flag}")],
        );
        assert!(!launch.data_dir().exists());
    }
}

#[test]
fn a_port_that_another_broker_has() {
    let other = Broker::start();
    for (flag, address) in [("listen", &other.address), ("http", &other.http)] {
        assert_refuses(
            Launch::new().flag(flag, address).command(),
            &[address, "in use"],
        );
    }
    assert_eq!(other.http_status("GET /ready"), 200);
}

#[test]
fn one_port_for_both_kafka_and_http() {
    let mut broker = Broker::start();
    broker.stop();
    let launch = Launch::new()
        .flag("listen", &broker.address)
        .flag("http", &broker.address);
    assert_refuses(launch.command(), &["in use", "--http"]);
}

#[test]
fn a_data_directory_that_another_broker_has() {
    let other = Broker::start();
    let launch = Launch::new().flag("data-dir", other.data_dir().to_str().unwrap());
    assert_refuses(
        launch.command(),
        &["millrace-data", "another process", "--data-dir"],
    );
}

#[test]
fn a_data_directory_of_another_node() {
    let mut other = Broker::start();
    other.stop();
    let launch = Launch::new()
        .flag("data-dir", other.data_dir().to_str().unwrap())
        .flag("node-id", "2");
    assert_refuses(launch.command(), &["belongs to node 1", "--node-id 1"]);
}

#[test]
fn a_data_directory_of_another_program() {
    let launch = Launch::new();
    fs::create_dir(launch.data_dir()).unwrap();
    fs::write(launch.data_dir().join("meta.properties"), "version=1").unwrap();
    assert_refuses(launch.command(), &["meta.properties", "--data-dir"]);
}

#[test]
fn a_data_directory_that_is_a_file() {
    let launch = Launch::new();
    fs::write(launch.data_dir(), "").unwrap();
    assert_refuses(launch.command(), &["Not a directory", "--data-dir"]);
}

#[test]
fn io_uring_that_seccomp_blocks() {
    let launch = Launch::new();
    let mut command = launch.command();
    // SAFETY: the function makes system calls only, and allocates nothing.
    unsafe { command.pre_exec(block_io_uring) };
    assert_refuses(command, &["io_uring", "seccomp"]);
}

#[test]
fn too_little_memlock() {
    let launch = Launch::new();
    let mut command = launch.command();
    let limit = || {
        // Root may lock any amount. Others have no such right to give up, and so get an error.
        _ = remove_capability_from_bounding_set(CapabilitySet::IPC_LOCK);
        let bytes = Some(64 << 10);
        Ok(setrlimit(
            Resource::Memlock,
            Rlimit {
                current: bytes,
                maximum: bytes,
            },
        )?)
    };
    // SAFETY: the closure makes system calls only, and allocates nothing.
    unsafe { command.pre_exec(limit) };
    assert_refuses(command, &["memlock", "ulimit -l"]);
}

/// Does to this process what Docker's default profile does.
fn block_io_uring() -> io::Result<()> {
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
        step(
            BPF_RET | BPF_K,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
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
