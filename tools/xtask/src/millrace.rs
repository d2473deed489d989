//! The `millrace` binary, built from this tree and started as a user would start it.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::process;
use crate::server::{Options, Server, Site};
use crate::workspace;

/// A cold release build on two cores, with room to spare.
const BUILD_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Millrace {
    binary: PathBuf,
}

impl Millrace {
    /// Builds it with the cargo that runs xtask.
    pub fn build(release: bool) -> Result<Self> {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo.current_dir(workspace::root());
        cargo.args(["build", "--package", "millrace"]);
        cargo.args(release.then_some("--release"));
        process::run(&mut cargo, BUILD_TIMEOUT)?;
        let profile = if release { "release" } else { "debug" };
        Self::at(&workspace::target_dir().join(profile).join("millrace"))
    }

    /// A binary that is already built.
    pub fn at(binary: &Path) -> Result<Self> {
        let found = binary.canonicalize();
        let binary = found.with_context(|| format!("no millrace binary at {binary:?}"))?;
        Ok(Self { binary })
    }

    pub fn binary(&self) -> &Path {
        &self.binary
    }

    /// Starts a node on a new data directory. By default it has a shard for each CPU it may use.
    pub fn start(&self, options: &Options, shard_count: Option<usize>) -> Result<Server> {
        let site = Site::new(options)?;
        let command = self.command(&site, options, shard_count);
        Server::start(options, site, command, is_ready)
    }

    /// Starts a new cluster of `count` seeds.
    pub fn start_cluster(&self, options: &Options, count: usize) -> Result<Vec<Server>> {
        let sites = Site::several(count)?;
        let seeds = Vec::from_iter(sites.iter().map(|(_, peer)| peer.to_string())).join(",");
        let nodes = sites.into_iter().map(|(site, peer)| {
            let mut command = self.command(&site, options, None);
            command.args(["--peer", &peer.to_string(), "--seeds", &seeds]);
            (site, command)
        });
        Server::start_cluster(options, nodes.collect(), is_ready)
    }

    fn command(&self, site: &Site, options: &Options, shard_count: Option<usize>) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["start", "--data-dir"]).arg(site.data_dir());
        command.args(["--listen", &site.address.to_string()]);
        command.args(["--http", &site.second_address.to_string()]);
        if let Some(count) = shard_count {
            command.args(["--shards", &count.to_string()]);
        }
        for (key, value) in &options.settings {
            command.args(["--set", &format!("{key}={value}")]);
        }
        command.args(&options.flags);
        command
    }
}

fn is_ready(site: &Site) -> bool {
    probe(site).unwrap_or(false)
}

fn probe(site: &Site) -> io::Result<bool> {
    const READY: [u8; 12] = *b"HTTP/1.1 200";
    let mut stream = TcpStream::connect(site.second_address)?;
    stream.set_read_timeout(Some(PROBE_TIMEOUT))?;
    stream.write_all(b"GET /ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    let mut status = [0; READY.len()];
    stream.read_exact(&mut status)?;
    Ok(status == READY)
}
