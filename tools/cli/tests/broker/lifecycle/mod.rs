//! Starting, stopping and restarting the process.

mod notifications;
mod open_files;
mod refusals;
mod restarts;

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;

use kafka_protocol::messages::DescribeClusterRequest;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::harness::{Broker, Launch};

#[test]
fn the_http_port_answers_ready_whatever_other_clients_do() {
    let broker = Broker::start();
    let _silent = TcpStream::connect(&broker.http).unwrap();
    TcpStream::connect(&broker.http)
        .unwrap()
        .write_all(b"\0\0\0\x04junk")
        .unwrap();
    assert_eq!(broker.http_status("GET /ready?probe=1"), 200);
    assert_eq!(broker.http_status("HEAD /ready"), 200);
    assert_eq!(broker.http_status("DELETE /ready"), 405);
    assert_eq!(broker.http_status("GET /other"), 404);
}

#[test]
fn sigint_stops_it_cleanly_with_a_client_connected() {
    let mut broker = Broker::start();
    let _client = broker.connect();
    broker.process.signal(Signal::INT);
    assert_eq!(broker.process.wait().code(), Some(0));
    assert!(broker.process.log().trim_end().ends_with("stopped"));
}

#[test]
fn a_wildcard_is_never_advertised() {
    let broker = Launch::new().flag("listen", "0.0.0.0:0").start();
    let node = broker
        .call(2, &DescribeClusterRequest::default())
        .brokers
        .remove(0);
    assert_eq!(
        node.host.as_str(),
        fs::read_to_string("/proc/sys/kernel/hostname")
            .unwrap()
            .trim()
    );
    assert_eq!(format!("0.0.0.0:{}", node.port), broker.address);
}

#[test]
fn a_data_directory_is_made_with_its_parents() {
    let launch = Launch::new().flag("data-dir", "millrace-data/a b/é");
    let broker = launch.start();
    assert!(broker.data_dir().join("a b/é/manifest").is_file());
}

#[test]
fn a_data_directory_in_memory_gets_a_warning() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let broker = Launch::new()
        .flag("data-dir", dir.path().to_str().unwrap())
        .start();
    assert!(broker.process.log().contains("is on tmpfs"));
}

#[test]
fn the_limit_on_open_files_is_raised() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let lower = move || {
        Ok(setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(64),
                maximum,
            },
        )?)
    };
    // SAFETY: the closure makes one system call, and allocates nothing.
    let broker = Launch::new().start_with(|command| _ = unsafe { command.pre_exec(lower) });
    let limits = fs::read_to_string(format!("/proc/{}/limits", broker.process.id())).unwrap();
    let soft = limits
        .split_once("Max open files")
        .unwrap()
        .1
        .split_whitespace()
        .next();
    assert_eq!(soft.unwrap().parse().ok(), maximum);
}
