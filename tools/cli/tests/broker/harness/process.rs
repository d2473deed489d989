//! `millrace start` as a child process, which is killed when it is dropped.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Instant;

use millrace_client::Security;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::{PATIENCE, eventually};

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// How to start a broker: on free ports, with two shards and a new data directory.
pub struct Launch {
    /// The working directory, which holds the data directory.
    home: TempDir,
    /// A later one replaces an earlier one.
    args: Vec<String>,
    /// How the harness's own clients connect.
    pub(super) security: Security,
}

impl Launch {
    pub fn new() -> Self {
        let launch = Self {
            home: TempDir::new_in(SCRATCH).unwrap(),
            args: Vec::new(),
            security: Security::default(),
        };
        launch
            .flag("listen", "127.0.0.1:0")
            .flag("http", "127.0.0.1:0")
            .flag("shards", "2")
            .flag("memory", "512MiB")
    }

    /// Adds `--name value`.
    pub fn flag(mut self, name: &str, value: &str) -> Self {
        self.args.extend([format!("--{name}"), value.to_owned()]);
        self
    }

    /// Named listeners, in place of `--listen`. The harness's own clients use the first.
    pub fn listeners(mut self, list: &str) -> Self {
        while let Some(at) = self.args.iter().position(|arg| arg == "--listen") {
            self.args.drain(at..at + 2);
        }
        self.set("listeners", list)
    }

    /// Keeps it on this Kafka port, unless it has named listeners.
    fn listening_on(self, address: &str) -> Self {
        match self.args.iter().any(|arg| arg == "--listen") {
            true => self.flag("listen", address),
            false => self,
        }
    }

    /// Adds `--name`.
    pub fn switch(mut self, name: &str) -> Self {
        self.args.push(format!("--{name}"));
        self
    }

    /// Writes a file beside the data directory, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.home.path().join(name);
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    pub fn set(self, key: &str, value: &str) -> Self {
        self.flag("set", &format!("{key}={value}"))
    }

    pub fn set_all(self, settings: &[(&str, &str)]) -> Self {
        let set = |launch: Self, (key, value): &(&str, &str)| launch.set(key, value);
        settings.iter().fold(self, set)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("millrace-data")
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_millrace"));
        command
            .env_clear()
            .current_dir(self.home.path())
            .arg("start")
            .args(&self.args);
        command
    }

    /// Returns when the broker is ready.
    pub fn start(self) -> Broker {
        self.start_with(|_| {})
    }

    /// As `start`, after a change to the command that holds for this start only.
    pub fn start_with(self, change: impl FnOnce(&mut Command)) -> Broker {
        let mut command = self.command();
        change(&mut command);
        let mut process = Process::spawn(command);
        let (address, http) = process.wait_until_ready();
        Broker {
            process,
            launch: self.listening_on(&address),
            address,
            http,
        }
    }

    /// Starts it on these ports and returns at once, as it may wait for other nodes.
    pub fn spawn_on(self, address: String, http: String) -> Broker {
        let launch = self.listening_on(&address).flag("http", &http);
        Broker {
            process: Process::spawn(launch.command()),
            launch,
            address,
            http,
        }
    }
}

/// A broker that has been started. It keeps its Kafka port and its data over restarts.
pub struct Broker {
    pub process: Process,
    pub(super) launch: Launch,
    /// `HOST:PORT` for Kafka clients.
    pub address: String,
    pub http: String,
}

impl Broker {
    pub fn start() -> Self {
        Launch::new().start()
    }

    /// Starts one with these broker settings.
    pub fn with(settings: &[(&str, &str)]) -> Self {
        Launch::new().set_all(settings).start()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.launch.data_dir()
    }

    /// `HOST:PORT` of the listener with this name.
    pub fn listener(&self, name: &str) -> String {
        let log = self.process.log();
        let list = log.split_once(" listeners=").unwrap().1.split(' ').next();
        let mut listeners = list.unwrap().split(',').filter_map(|l| l.split_once("://"));
        listeners
            .find(|(each, _)| *each == name)
            .unwrap()
            .1
            .to_owned()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait();
    }

    /// SIGTERM, after which it must exit with 0.
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.wait().code(), Some(0));
    }

    /// Starts it again, after `kill` or `stop`.
    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    /// As `restart`, with more arguments from now on.
    pub fn restart_with(&mut self, args: &[&str]) {
        self.respawn(args);
        (self.address, self.http) = self.process.wait_until_ready();
    }

    /// As `restart_with`, but returns at once.
    pub fn respawn(&mut self, args: &[&str]) {
        self.launch
            .args
            .extend(args.iter().map(|arg| (*arg).to_owned()));
        self.process = Process::spawn(self.command());
    }

    /// What would start it again.
    pub fn command(&self) -> Command {
        self.launch.command()
    }

    /// The HTTP status of a request such as `GET /ready`.
    pub fn http_status(&self, request: &str) -> u16 {
        self.http_call(request, "").0
    }

    /// The status and the body. Each of the `headers` ends with CRLF.
    pub fn http_call(&self, request: &str, headers: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.http).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
            .write_all(format!("{request} HTTP/1.1\r\nHost: test\r\n{headers}\r\n").as_bytes())
            .unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            body.into(),
        )
    }

    /// The length of all the files under a part of the data directory.
    pub fn stored_bytes(&self, part: &str) -> u64 {
        bytes_under(&self.data_dir().join(part))
    }
}

/// Files may come and go meanwhile.
fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| bytes_under(&entry.path()))
            .sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let log = NamedTempFile::new_in(SCRATCH).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        Self { child, log }
    }

    /// Its standard error, with all that it has logged so far.
    pub fn log(&self) -> String {
        let deadline = Instant::now() + PATIENCE;
        while self.has_lines_queued() && Instant::now() < deadline {
            std::thread::yield_now();
        }
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// A node's log is written by a thread that sleeps only while it has nothing to write.
    fn has_lines_queued(&self) -> bool {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.id()));
        tasks.into_iter().flatten().flatten().any(|task| {
            let stat = fs::read_to_string(task.path().join("stat")).unwrap_or_default();
            stat.contains("(log) R") || stat.contains("(log) D")
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A size from `/proc/PID/status`, such as `VmHWM`.
    pub fn memory_bytes(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        let kib: u64 = line.split_whitespace().nth(1).unwrap().parse().unwrap();
        kib << 10
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.child.try_wait().unwrap(), None, "it has exited");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the broker to exit", || self.child.try_wait().unwrap())
    }

    /// The Kafka and HTTP addresses that its log gives.
    pub fn wait_until_ready(&mut self) -> (String, String) {
        eventually("the broker to be ready", || {
            assert_eq!(self.child.try_wait().unwrap(), None, "it has exited");
            let log = self.log();
            let (line, _) = log.split_once(" ready ")?.1.split_once('\n')?;
            let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
            Some((field("listen=")?.to_owned(), field("http=")?.to_owned()))
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has been waited for already.
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the broker's log ---\n{}", self.log());
        }
    }
}

/// The command must exit with 1, and print one line that holds all these words.
#[track_caller]
pub fn assert_refuses(command: Command, words: &[&str]) {
    let mut process = Process::spawn(command);
    assert_eq!(process.wait().code(), Some(1));
    let log = process.log();
    // A refusal by other nodes comes after the data directory has been opened.
    let lines = Vec::from_iter(log.lines().filter(|l| !l.contains("replayed the journal")));
    assert_eq!(lines.len(), 1);
    for word in words {
        assert!(lines[0].contains(word), "the line lacks {word:?}");
    }
}
