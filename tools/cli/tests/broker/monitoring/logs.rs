//! The log's formats and level, and what clients and a bad standard error can do to it.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::harness::records::assert_closed;
use crate::harness::{Process, assert_refuses, eventually};

const CLOSED_BY_CLIENT: &str = "connection closed";

/// The status and the body of a request on the HTTP port.
fn call(http: &str, request: &str, headers: &str, body: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(http).unwrap();
    let head = format!("Host: {http}\r\nContent-Type: application/json\r\n{headers}");
    let length = body.len();
    write!(
        stream,
        "{request} HTTP/1.1\r\n{head}Content-Length: {length}\r\n\r\n{body}"
    )
    .unwrap();
    let reply = io::read_to_string(stream).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.trim_end().to_owned())
}

pub fn put_level(broker: &Broker, headers: &str, body: &str) -> (u16, String) {
    call(&broker.http, "PUT /v1/log-level", headers, body)
}

#[test]
fn the_level_changes_while_the_node_runs() {
    let broker = launch().start();
    let come_and_go = |count| {
        drop(broker.connect());
        let closed = |page: &Page| page.get("millrace_connections_closed_total") == count;
        Page::until(&broker, "the connection's end", closed);
        broker.process.log().matches(CLOSED_BY_CLIENT).count()
    };
    assert_eq!(json(&broker, "GET /v1/log-level")["level"], "info");
    assert_eq!(come_and_go(1.0), 0);
    let answer = put_level(&broker, "", r#"{"level": "DEBUG"}"#);
    assert_eq!(answer, (200, r#"{"level":"debug"}"#.to_owned()));
    assert_eq!(come_and_go(2.0), 1);
    assert_eq!(put_level(&broker, "", r#"{"level": "error"}"#).0, 200);
    assert_eq!(come_and_go(3.0), 1);
    let log = broker.process.log();
    assert!(log.contains("WARN the log level has changed from=debug to=error"));

    for (body, words) in [
        (r#"{"level": "loud"}"#, "one of error, warn"),
        (r#"{"level": "1"}"#, "one of error, warn"),
        (r#"{"levle": "info"}"#, "expected `level`"),
        ("debug", "not the JSON"),
    ] {
        let (status, error) = put_level(&broker, "", body);
        assert!(status == 400 && error.contains(words), "{error}");
    }
    assert_eq!(json(&broker, "GET /v1/log-level")["level"], "error");
}

fn json_lines(process: &Process) -> Vec<Value> {
    let log = process.log();
    let whole = log
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    Vec::from_iter(whole.map(|line| serde_json::from_str(line).expect(line)))
}

#[test]
fn json_has_an_object_on_each_line_whatever_a_client_says_or_however_it_ends() {
    let launch = launch();
    let mut command = launch.command();
    command.env("MILLRACE_LOG_FORMAT", "JSON");
    let (address, http) = [(); 2].map(|()| crate::cluster::free_address()).into();
    let launch = launch.flag("log-format", "json");
    let mut broker = launch.spawn_on(address, http);
    let ready = eventually("the node to be ready", || {
        (json_lines(&broker.process).into_iter()).find(|line| line["message"] == "ready")
    });
    assert_eq!(ready["level"], "info");
    assert_eq!(ready["shards"], 2);
    assert_eq!(ready["listen"], broker.address);
    assert_eq!(ready["data_dir"].as_str(), broker.data_dir().to_str());

    let group = "g\"}\n{\"level\":\"error\",\"message\":\"forged\"}\r\\";
    Member::stable(&broker, group, None);
    let lines = json_lines(&broker.process);
    assert!(lines.iter().any(|line| line["group"] == group));
    assert!(lines.iter().all(|line| line["level"] != "error"));

    let mut second = Process::spawn(command);
    assert_eq!(second.wait().code(), Some(1));
    let last = json_lines(&second).pop().unwrap();
    assert_eq!(last["level"], "error");
    assert!(last["message"].as_str().unwrap().contains("is locked"));
    broker.stop();
    assert_eq!(
        json_lines(&broker.process).pop().unwrap()["message"],
        "stopped"
    );

    let unknown = Launch::new().flag("log-format", "xml");
    assert_refuses(unknown.command(), &["log-format", "text or json"]);
}

#[test]
fn a_client_can_neither_forge_a_line_nor_flood_the_log() {
    let broker = launch().flag("shards", "1").start();
    let forged = "g\n2030-01-01T00:00:00.000000Z ERROR forged\r\x1b[2J\u{2028}";
    for _ in 0..500 {
        let mut connection = broker.connect();
        connection.write_bytes(b"\xff\xff\xff\xff").unwrap();
        assert_closed(&mut connection);
    }
    // Another kind of line still has its allowance.
    Member::stable(&broker, forged, None);
    let log = broker.process.log();
    assert!(log.contains(r"ERROR forged\r\u{1b}[2J\u{2028}"));
    assert!(!log.contains("\n2030") && !log.contains(['\r', '\x1b', '\u{2028}']));
    let written = log.matches("closing a connection").count();
    let dropped = Page::of(&broker).sum("millrace_log_lines_dropped_total", &[("reason", "rate")]);
    assert!(dropped > 0.0 && written >= 100);
    assert_eq!(written as f64 + dropped, 500.0);
}

/// A node that logs into a pipe, of which nothing is read after its `ready` line.
struct Piped {
    child: Child,
    listen: String,
    http: String,
}

impl Piped {
    fn start(launch: &Launch) -> (Self, BufReader<PipeReader>) {
        let (reader, writer) = io::pipe().unwrap();
        let child = launch.command().stderr(writer).spawn().unwrap();
        let mut log = BufReader::new(reader);
        let mut lines = log.by_ref().lines().map(Result::unwrap);
        let ready = lines.find(|line| line.contains(" ready ")).unwrap();
        let field = |key| ready.split(' ').find_map(|word| word.strip_prefix(key));
        let [listen, http] = ["listen=", "http="].map(|key| field(key).unwrap().to_owned());
        (
            Self {
                child,
                listen,
                http,
            },
            log,
        )
    }

    /// Has the node log until it drops lines. It must serve all along.
    fn overflow(&self) {
        let none_dropped = "millrace_log_lines_dropped_total{reason=\"output\"} 0\n";
        eventually("lines to be dropped", || {
            for _ in 0..500 {
                let mut stream = TcpStream::connect(&self.listen).unwrap();
                stream.shutdown(std::net::Shutdown::Write).unwrap();
                assert_eq!(stream.read(&mut [0]).unwrap(), 0);
            }
            let (status, page) = call(&self.http, "GET /metrics", "", "");
            (status == 200 && !page.contains(none_dropped)).then_some(())
        });
    }

    fn stop(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        let status = eventually("the node to exit", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(0));
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn a_node_serves_and_stops_while_nobody_reads_its_log() {
    let launch = launch().flag("log-level", "debug");
    let (mut node, log) = Piped::start(&launch);
    node.overflow();
    node.stop();
    drop(log);

    let (mut node, log) = Piped::start(&launch);
    drop(log);
    node.overflow();
    node.stop();
}

#[test]
fn a_reader_that_comes_back_is_told_what_it_missed() {
    let launch = launch().flag("log-level", "debug");
    let (node, log) = Piped::start(&launch);
    node.overflow();
    let notice = "WARN standard error did not take some lines lines=";
    assert!(log.lines().any(|line| line.unwrap().contains(notice)));
}
