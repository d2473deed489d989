//! What stops a broker, each with one line that gives the cause and the fix.

use std::fs;
use std::net::TcpListener;

use rustix::process::Resource;

use crate::harness::confine::{DENY, forbid_io_uring, limit};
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
    forbid_io_uring(&mut command, DENY);
    assert_refuses(command, &["io_uring", "seccomp"]);
}

#[test]
fn too_little_memlock() {
    let launch = Launch::new();
    let mut command = launch.command();
    limit(&mut command, Resource::Memlock, 64 << 10);
    assert_refuses(command, &["memlock", "ulimit -l"]);
}
