//! One node, as its operator sees it: started, signalled and watched.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::process::Signal;
use serde::Deserialize;

use super::site::{Host, NODES, Port, Site};
use super::{BOUND, say};
use crate::process::{self, Process};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const LOG_LINES_IN_ERRORS: usize = 10;
/// The least that is allowed. It makes the journal small, so that it is recycled within a run.
const MEMORY_MIB_PER_SHARD: u32 = 64;
const SETTINGS: [&str; 10] = [
    "offsets.topic.num.partitions=3",
    "group.initial.rebalance.delay.ms=100",
    "group.min.session.timeout.ms=1000",
    "group.consumer.min.session.timeout.ms=1000",
    "group.consumer.session.timeout.ms=3000",
    "group.consumer.min.heartbeat.interval.ms=300",
    "group.consumer.heartbeat.interval.ms=300",
    "transaction.state.log.num.partitions=3",
    // So that the coordinators' topics are compacted under the faults.
    "log.roll.ms=2000",
    "log.cleaner.backoff.ms=500",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Paused,
    Stopping { since: Instant },
    Down,
}

pub struct Node<'a> {
    pub id: Host,
    pub state: State,
    pub shards: u32,
    pub started: Instant,
    pub has_flipped_bits: bool,
    site: &'a Site,
    binary: &'a Path,
    process: Option<Process>,
    log: PathBuf,
    /// Where the latest process began to write.
    log_start: u64,
}

/// Part of the answer to `GET /v1/cluster`.
#[derive(Debug, Deserialize)]
struct View {
    metadata_leader: Option<i32>,
    nodes: Vec<Member>,
    leaderless: usize,
    under_replicated: usize,
    moving: usize,
}

#[derive(Debug, Deserialize)]
struct Member {
    live: bool,
}

impl<'a> Node<'a> {
    pub fn new(id: Host, site: &'a Site, binary: &'a Path, logs: &Path) -> Self {
        Self {
            id,
            state: State::Down,
            shards: 2,
            started: Instant::now(),
            has_flipped_bits: false,
            site,
            binary,
            process: None,
            log: logs.join(format!("node-{id}.log")),
            log_start: 0,
        }
    }

    pub fn start(&mut self) -> Result<()> {
        assert!(self.state == State::Down, "a node is started twice");
        let (id, site) = (self.id, self.site);
        let mut command = site.command(id, self.binary);
        command.args(["start", "--data-dir"]).arg(site.data_dir(id));
        let options = [
            ("--listen", site.address(id, Port::Kafka).to_string()),
            ("--http", site.address(id, Port::Http).to_string()),
            ("--peer", site.address(id, Port::Peer).to_string()),
            ("--seeds", site.addresses(Port::Peer)),
            ("--rack", format!("rack-{id}")),
            ("--shards", self.shards.to_string()),
            (
                "--memory",
                format!("{}M", self.shards * MEMORY_MIB_PER_SHARD),
            ),
        ];
        for (flag, value) in options {
            command.args([flag, &value]);
        }
        command.args(SETTINGS.iter().flat_map(|setting| ["--set", setting]));
        self.log_start = fs::metadata(&self.log).map_or(0, |log| log.len());
        self.process = Some(Process::spawn_logged(&mut command, &self.log)?);
        (self.state, self.started) = (State::Running, Instant::now());
        Ok(())
    }

    /// Sends `signal`, which leads to `state`.
    pub fn signal(&mut self, signal: Signal, state: State) {
        if let Some(process) = &self.process {
            process.signal(signal);
            self.state = state;
        }
    }

    pub fn ask_to_stop(&mut self) {
        let since = Instant::now();
        self.signal(Signal::TERM, State::Stopping { since });
    }

    /// `kill -9`. It is an error if the process had already ended badly.
    pub fn kill(&mut self) -> Result<()> {
        self.notice_exit()?;
        (self.process, self.state) = (None, State::Down);
        self.check_no_panic()
    }

    pub fn wipe(&mut self) -> Result<()> {
        self.kill()?;
        self.has_flipped_bits = false;
        let dir = self.site.data_dir(self.id);
        fs::remove_dir_all(&dir)?;
        // Or else a power loss could bring some of it back.
        Ok(File::open(dir.with_file_name(""))?.sync_all()?)
    }

    /// A node that refuses a damaged disk is rebuilt from its peers, as its operator would have it.
    pub fn tend(&mut self) -> Result<()> {
        if self.notice_exit()? {
            let (id, why) = (self.id, process::tail(&self.log, 1));
            say(format_args!("  wipe node {id}, which says: {why}"));
            self.wipe()?;
            self.start()?;
        }
        Ok(())
    }

    /// True if it has refused a damaged disk. Any other exit must have been asked for, and in time.
    fn notice_exit(&mut self) -> Result<bool> {
        let id = self.id;
        let Some(mut ended) = self.process.take_if(|process| !process.is_running()) else {
            let is_overdue =
                matches!(self.state, State::Stopping { since } if since.elapsed() > BOUND);
            ensure!(!is_overdue, "node {id} ignores SIGTERM{}", self.log_tail());
            return Ok(false);
        };
        let (status, state) = (ended.kill()?, self.state);
        self.state = State::Down;
        self.check_no_panic()?;
        match state {
            State::Stopping { .. } if status.success() => Ok(false),
            _ if self.has_refused_its_disk(status)? => Ok(true),
            _ => bail!("node {id} exited ({status}){}", self.log_tail()),
        }
    }

    fn has_refused_its_disk(&self, status: ExitStatus) -> Result<bool> {
        Ok(self.has_flipped_bits && status.code() == Some(1) && !self.has_been_ready()?)
    }

    /// Whether the latest process got as far as serving.
    pub fn has_been_ready(&self) -> Result<bool> {
        Ok(self.latest_log()?.contains(" INFO ready "))
    }

    fn check_no_panic(&self) -> Result<()> {
        let log = self.latest_log()?;
        if let Some(at) = log.find("panicked at") {
            let lines = Vec::from_iter(log[at..].lines().take(2));
            bail!("node {} {}", self.id, lines.join(" "));
        }
        Ok(())
    }

    /// Fails unless this node serves, and sees every node live and every partition in sync.
    pub fn check_sees_all_well(&self) -> Result<()> {
        let config = ureq::Agent::config_builder().timeout_global(Some(PROBE_TIMEOUT));
        let agent = config.proxy(None).max_redirects(0).build().new_agent();
        let address = self.site.address(self.id, Port::Http);
        let mut response = agent.get(format!("http://{address}/v1/cluster")).call()?;
        let view: View = serde_json::from_slice(&response.body_mut().read_to_vec()?)?;
        let is_well = view.metadata_leader.is_some()
            && view.nodes.iter().filter(|node| node.live).count() == NODES.len()
            && view.leaderless + view.under_replicated + view.moving == 0;
        ensure!(is_well, "it sees {view:?}");
        Ok(())
    }

    fn latest_log(&self) -> io::Result<String> {
        let (mut file, mut bytes) = (File::open(&self.log)?, Vec::new());
        file.seek(SeekFrom::Start(self.log_start))?;
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn log_tail(&self) -> String {
        let tail = process::tail(&self.log, LOG_LINES_IN_ERRORS);
        format!("; its log ends:\n{tail}")
    }
}
