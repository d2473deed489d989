//! The processes of a run: the nodes, and the clients in `tests/go/chaos`.

use std::fs::{self, File};
use std::io::{self, PipeWriter};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::node::{Node, State};
use super::site::{NODES, Port, Site};
use super::{BOUND, HISTORY_FILE, ZERO};
use crate::compat::suites;
use crate::process::{self, Process};
use crate::workspace::{self, INSTALL_TIMEOUT};

const TICK: Duration = Duration::from_millis(20);
/// The clients bound each of their last steps themselves. This is for all of them together.
const FINISH_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub fn build_clients() -> Result<PathBuf> {
    let binary = workspace::scratch_dir("go")?.join("chaos");
    let mut build = Command::new("go");
    build.current_dir(suites::sources("go"));
    build.args(["build", "-buildvcs=false", "-o"]).arg(&binary);
    process::run(build.arg("./chaos"), INSTALL_TIMEOUT)?;
    Ok(binary)
}

pub struct Cluster<'a> {
    pub nodes: [Node<'a>; NODES.len()],
    pub site: &'a Site,
    logs: &'a Path,
    clients: Option<Process>,
    /// The clients' input, whose end tells them that the faults are over.
    faults_go_on: Option<PipeWriter>,
}

impl<'a> Cluster<'a> {
    pub fn start(site: &'a Site, millrace: &'a Path, logs: &'a Path) -> Result<Self> {
        let mut cluster = Self {
            nodes: NODES.map(|id| Node::new(id, site, millrace, logs)),
            site,
            logs,
            clients: None,
            faults_go_on: None,
        };
        cluster.nodes.iter_mut().try_for_each(Node::start)?;
        cluster.wait_until_whole()?;
        Ok(cluster)
    }

    /// Returns once they have made their topics.
    pub fn start_clients(&mut self, binary: &Path, seed: u64) -> Result<()> {
        let history = self.logs.join(HISTORY_FILE);
        let mut command = Command::new(binary);
        command.arg("-history").arg(&history).args([
            format!("-brokers={}", self.site.addresses(Port::Kafka)),
            format!("-seed={seed}"),
            format!("-zero={}", ZERO.1.as_micros()),
            format!("-bound={}s", BOUND.as_secs()),
        ]);
        let ((input, writer), log) = (io::pipe()?, File::create(self.clients_log())?);
        command.stdin(input).stdout(log.try_clone()?).stderr(log);
        (self.clients, self.faults_go_on) = (Some(Process::spawn(&mut command)?), Some(writer));
        let has_begun = |_: &Self| fs::metadata(&history).is_ok_and(|file| file.len() > 0);
        self.wait_until("the clients have begun", 2 * BOUND, has_begun)
    }

    /// Lets the clients finish and read everything back, and then stops the nodes.
    pub fn finish(&mut self) -> Result<()> {
        self.faults_go_on = None;
        self.wait_until("the clients finish", FINISH_TIMEOUT, |c| {
            c.clients.is_none()
        })?;
        self.wait_until_whole()?;
        self.nodes.iter_mut().for_each(Node::ask_to_stop);
        let is_down = |c: &Self| c.nodes.iter().all(|node| node.state == State::Down);
        self.wait_until("the nodes stop", 2 * BOUND, is_down)
    }

    /// Lets a moment pass. An error is a process that ended when or as it should not.
    pub fn tick(&mut self) -> Result<()> {
        std::thread::sleep(TICK);
        self.nodes.iter_mut().try_for_each(Node::tend)?;
        if let Some(mut clients) = self.clients.take_if(|clients| !clients.is_running()) {
            let status = clients.kill()?;
            if !status.success() || self.faults_go_on.is_some() {
                let end = process::tail(&self.clients_log(), 30);
                let complaint = end.lines().find_map(|line| line.split_once("FATAL: "));
                let why = complaint.map_or(&end[..], |(_, why)| why);
                bail!("the clients gave up ({status}): {why}");
            }
        }
        Ok(())
    }

    pub fn wait_until(
        &mut self,
        what: &str,
        limit: Duration,
        holds: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let started = Instant::now();
        while !holds(self) {
            if started.elapsed() > limit {
                bail!("waited {limit:?} in vain until {what}");
            }
            self.tick()?;
        }
        Ok(())
    }

    /// Until every node serves, and sees every replica in sync.
    pub fn wait_until_whole(&mut self) -> Result<()> {
        let started = Instant::now();
        let ask = |node: &Node| {
            let context = || format!("node {} is not well after {BOUND:?}", node.id);
            node.check_sees_all_well().with_context(context)
        };
        loop {
            match self.nodes.iter().try_for_each(ask) {
                Err(_) if started.elapsed() < BOUND => (0..5).try_for_each(|_| self.tick())?,
                outcome => return outcome,
            }
        }
    }

    fn clients_log(&self) -> PathBuf {
        self.logs.join("clients.log")
    }
}
