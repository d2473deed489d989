//! One broker process, Kafka or Millrace, on free loopback ports with a data directory of its own.
//!
//! The data is under `target/`, on a real disk, and is deleted on drop. The log stays, in
//! `target/xtask/logs/<name>.log`. A restart uses the same ports and data.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::process::{self, POLL_INTERVAL, Process};
use crate::workspace;

/// A JVM that recovers its logs on a busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(180);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const LOG_LINES_IN_ERRORS: usize = 30;

/// What both kinds of broker can be told.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Names the log file.
    pub name: String,
    /// The port for Kafka clients; a free one if `None`.
    pub port: Option<u16>,
    /// Broker settings by Kafka's names.
    pub settings: Vec<(String, String)>,
    /// The CPUs that it may use, as a `taskset` list such as `0` or `0-3`.
    pub cpus: Option<String>,
}

impl Options {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.to_owned(), value.to_owned()));
        self
    }
}

/// The addresses and the directory that a broker is about to be given.
pub struct Site {
    pub address: SocketAddr,
    /// Kafka's controller, or Millrace's HTTP server.
    pub second_address: SocketAddr,
    pub dir: TempDir,
}

impl Site {
    pub fn new(options: &Options) -> Result<Self> {
        let bind = |port| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .with_context(|| format!("cannot listen on port {port}"))
        };
        let (first, second) = (bind(options.port.unwrap_or(0))?, bind(0)?);
        Ok(Self {
            address: first.local_addr()?,
            second_address: second.local_addr()?,
            dir: new_data_dir()?,
        })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }
}

/// A directory on a real disk, which is deleted on drop and by [`delete_all_data`].
pub fn new_data_dir() -> Result<TempDir> {
    let parent = workspace::scratch_dir("data")?;
    Ok(TempDir::with_prefix_in(data_prefix(), parent)?)
}

fn data_prefix() -> String {
    format!("{}-", std::process::id())
}

/// Deletes this run's data directories, for an exit that runs no destructors.
pub fn delete_all_data() {
    let entries = workspace::scratch_dir("data").and_then(|dir| Ok(fs::read_dir(dir)?));
    for entry in entries.into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(&data_prefix())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// A broker that has been started. Dropping it kills it.
pub struct Server {
    // Declared before `site`, so that the process ends before its data is deleted.
    process: Process,
    site: Site,
    command: Command,
    is_ready: fn(&Site) -> bool,
    log: PathBuf,
}

impl Server {
    /// Runs `command`, and returns once `is_ready` says so.
    pub fn start(
        options: &Options,
        site: Site,
        mut command: Command,
        is_ready: fn(&Site) -> bool,
    ) -> Result<Self> {
        if let Some(cpus) = &options.cpus {
            let mut pinned = Command::new("taskset");
            pinned.args(["--cpu-list", cpus]);
            pinned.arg(command.get_program()).args(command.get_args());
            command = pinned;
        }
        let log = workspace::scratch_dir("logs")?.join(format!("{}.log", options.name));
        fs::write(&log, "")?;
        let mut server = Self {
            process: Process::spawn_logged(&mut command, &log)?,
            site,
            command,
            is_ready,
            log,
        };
        server.wait_until_ready()?;
        Ok(server)
    }

    /// Where Kafka clients connect.
    pub fn address(&self) -> SocketAddr {
        self.site.address
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn log(&self) -> &Path {
        &self.log
    }

    /// Fails, with the end of its log, if it has exited.
    pub fn check_running(&mut self) -> Result<()> {
        if self.process.is_running() {
            return Ok(());
        }
        let status = self.process.kill()?;
        bail!("the broker exited ({status}){}", self.log_tail())
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.process.terminate(STOP_TIMEOUT)
    }

    /// `kill -9`, then the same command again.
    pub fn kill_and_restart(&mut self) -> Result<()> {
        self.process.kill()?;
        self.process = Process::spawn_logged(&mut self.command, &self.log)?;
        self.wait_until_ready()
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let started = Instant::now();
        while !(self.is_ready)(&self.site) {
            self.check_running()?;
            if started.elapsed() > START_TIMEOUT {
                bail!("the broker did not become ready{}", self.log_tail());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn log_tail(&self) -> String {
        let tail = process::tail(&self.log, LOG_LINES_IN_ERRORS);
        format!("; {} ends:\n{tail}", self.log.display())
    }
}
