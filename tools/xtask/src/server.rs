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
use rustix::process::Signal;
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
    /// More arguments for `millrace start`.
    pub flags: Vec<String>,
}

impl Options {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// For one node of a cluster.
    fn for_node(&self, id: usize) -> Self {
        Self {
            name: format!("{}-{id}", self.name),
            ..self.clone()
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
        let (first, second) = (bind(options.port.unwrap_or(0))?, bind(0)?);
        Ok(Self {
            address: first.local_addr()?,
            second_address: second.local_addr()?,
            dir: new_data_dir()?,
        })
    }

    /// Sites for a cluster, each with a third address for Millrace's peers. No port is given twice.
    pub fn several(count: usize) -> Result<Vec<(Self, SocketAddr)>> {
        let listeners = (0..3 * count)
            .map(|_| bind(0))
            .collect::<Result<Vec<_>>>()?;
        let sites = listeners.chunks(3).map(|three| {
            let site = Self {
                address: three[0].local_addr()?,
                second_address: three[1].local_addr()?,
                dir: new_data_dir()?,
            };
            Ok((site, three[2].local_addr()?))
        });
        sites.collect()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }
}

fn bind(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}"))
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
    spawned: Instant,
    time_to_ready: Duration,
}

impl Server {
    /// Runs `command`, and returns once `is_ready` says so.
    pub fn start(
        options: &Options,
        site: Site,
        command: Command,
        is_ready: fn(&Site) -> bool,
    ) -> Result<Self> {
        let mut server = Self::spawn(options, site, command, is_ready)?;
        server.wait_until_ready()?;
        Ok(server)
    }

    /// Runs every node's command before it waits for any, as none is ready without the others.
    pub fn start_cluster(
        options: &Options,
        nodes: Vec<(Site, Command)>,
        is_ready: fn(&Site) -> bool,
    ) -> Result<Vec<Self>> {
        let servers = (1..).zip(nodes).map(|(id, (site, command))| {
            Self::spawn(&options.for_node(id), site, command, is_ready)
        });
        let mut servers = servers.collect::<Result<Vec<_>>>()?;
        servers.iter_mut().try_for_each(Self::wait_until_ready)?;
        Ok(servers)
    }

    fn spawn(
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
        Ok(Self {
            spawned: Instant::now(),
            time_to_ready: Duration::ZERO,
            process: Process::spawn_logged(&mut command, &log)?,
            site,
            command,
            is_ready,
            log,
        })
    }

    /// From the latest start of its process.
    pub fn time_to_ready(&self) -> Duration {
        self.time_to_ready
    }

    /// Where Kafka clients connect.
    pub fn address(&self) -> SocketAddr {
        self.site.address
    }

    /// Millrace's.
    pub fn http_address(&self) -> SocketAddr {
        self.site.second_address
    }

    pub fn data_dir(&self) -> PathBuf {
        self.site.data_dir()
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

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.process.terminate(STOP_TIMEOUT)
    }

    /// `kill -9`.
    pub fn kill(&mut self) -> Result<()> {
        self.process.kill().map(drop)
    }

    /// `kill -9`, then the same command again.
    pub fn kill_and_restart(&mut self) -> Result<()> {
        self.kill()?;
        self.spawned = Instant::now();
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
        self.time_to_ready = self.spawned.elapsed();
        Ok(())
    }

    fn log_tail(&self) -> String {
        let tail = process::tail(&self.log, LOG_LINES_IN_ERRORS);
        format!("; {} ends:\n{tail}", self.log.display())
    }
}
