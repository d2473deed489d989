//! `millrace dev`.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::cluster::free_address;
use crate::harness::{Outcome, Process, eventually, millrace};
use crate::registry::Registry;

/// On this process's own loopback host, from a port that no other test has.
fn dev(port: u16, home: &Path, more: &str) -> (Command, SocketAddr) {
    let host = free_address().parse::<SocketAddr>().unwrap().ip();
    let [listen, http, peer] = [0, 10, 20].map(|step| SocketAddr::new(host, port + step));
    let mut command = millrace(&format!(
        "dev --listen {listen} --http {http} --peer {peer} {more}"
    ));
    command
        .env("TMPDIR", home)
        .env("MILLRACE_NODE_ID", "7")
        .current_dir(home);
    (command, listen)
}

/// Returns when it is ready, with each node's address and process.
fn start(mut command: Command, home: &Path) -> (Process, Vec<(String, Pid)>) {
    let path = home.join("output");
    command.stdout(File::create(&path).unwrap());
    let process = Process::spawn(command);
    let output = eventually("the cluster", || {
        fs::read_to_string(&path)
            .ok()
            .filter(|output| output.contains("Ctrl-C"))
    });
    let node = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, kafka, _, pid] => Some((kafka.to_owned(), Pid::from_raw(pid.parse().ok()?)?)),
        _ => None,
    };
    (process, output.lines().filter_map(node).collect())
}

fn home() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn tool(line: &str, broker: &str, input: &str) -> String {
    Outcome::run(
        millrace(&format!("{line} --brokers {broker}")),
        input.as_bytes(),
    )
    .text()
}

#[test]
fn three_nodes_outlive_the_loss_of_one_and_leave_nothing_behind() {
    let home = home();
    let (mut command, first) = dev(19_000, home.path(), "--nodes 3 --restart-after 2s");
    let registry = |at: u16| SocketAddr::new(first.ip(), 19_030 + at).to_string();
    command.args(["--registry", &registry(0)]);
    let (mut process, nodes) = start(command, home.path());
    assert_eq!(nodes.len(), 3);
    tool("topic create a", &nodes[0].0, "");
    tool("topic produce a", &nodes[0].0, "before\n");
    kill_process(nodes[0].1, Signal::KILL).unwrap();
    tool("topic produce a", &nodes[1].0, "after\n");
    assert_eq!(tool("topic consume a", &nodes[2].0, ""), "before\nafter\n");
    let id = Registry::at(&registry(1)).register("a-value", "\"int\"");
    assert_eq!(Registry::at(&registry(2)).text_of(id), "\"int\"");
    eventually("the node to return", || {
        process.log().contains("node 1 is back").then_some(())
    });

    process.signal(Signal::INT);
    assert_eq!(process.wait().code(), Some(0));
    let log = process.log();
    for id in 1..=3 {
        let is_last =
            |line: &str| line.starts_with(&format!("node {id} | ")) && line.contains("stopped");
        assert!(log.lines().any(is_last), "{log}");
    }
    assert_eq!(
        fs::read_dir(home.path()).unwrap().count(),
        1,
        "only the output"
    );
}

#[test]
fn its_nodes_die_with_it_and_a_given_directory_keeps_their_data() {
    let home = home();
    let command = |nodes| {
        dev(
            19_100,
            home.path(),
            &format!("--data-dir kept --nodes {nodes}"),
        )
        .0
    };
    let (mut process, nodes) = start(command(1), home.path());
    tool("topic create a", &nodes[0].0, "");
    tool("topic produce a", &nodes[0].0, "kept\n");
    process.signal(Signal::KILL);
    eventually("the node to end", || TcpStream::connect(&nodes[0].0).err());
    Outcome::run(command(3), b"").assert_fails(&["--nodes 1"]);

    let (mut process, nodes) = start(command(1), home.path());
    assert_eq!(tool("topic consume a", &nodes[0].0, ""), "kept\n");
    process.signal(Signal::TERM);
    assert_eq!(process.wait().code(), Some(0));
}

#[test]
fn a_taken_port_or_a_wrong_setting_is_one_error() {
    let home = home();
    let (command, first) = dev(19_200, home.path(), "--nodes 3");
    let third = SocketAddr::new(first.ip(), first.port() + 2);
    let _taken = TcpListener::bind(third).unwrap();
    Outcome::run(command, b"").assert_fails(&[&third.to_string(), "in use", "--listen"]);
    let (command, _) = dev(19_200, home.path(), "--set num.partition=2");
    Outcome::run(command, b"").assert_fails(&["the nearest is num.partitions"]);
}
