//! Telling a service manager how far the node has come, by the protocol of sd_notify(3).
//!
//! Ready means what it does for `GET /ready`: the node serves clients. So a restart that has
//! returned is one after which the next node may be looked at. That has no bound in time, as the
//! node may wait for others, and the status line says what it is doing meanwhile.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::config::Config;
use crate::node::Phase;

const VARIABLE: &str = "NOTIFY_SOCKET";
/// A manager whose queue is full must not keep a shard from starting or stopping.
const SEND_TIME: Duration = Duration::from_secs(2);

pub(super) struct Notifier {
    /// None if nobody asked, and once the node is stopping, which is the last word.
    manager: Mutex<Option<(UnixDatagram, SocketAddr)>>,
    /// With commas between them, and empty for a node that runs alone.
    seeds: String,
}

impl Notifier {
    pub fn from_environment(config: &Config) -> Self {
        let name = std::env::var_os(VARIABLE).filter(|name| !name.is_empty());
        let manager = name.and_then(|name| open(&name).map_err(warn).ok());
        Self {
            manager: Mutex::new(manager),
            seeds: Vec::from_iter(config.seeds.iter().map(ToString::to_string)).join(", "),
        }
    }

    pub fn starting(&self, phase: Phase) {
        let seeds = &self.seeds;
        let status = match phase {
            Phase::Recovering => "Recovering the data directory".to_owned(),
            Phase::Seeking | Phase::Joining if seeds.is_empty() => {
                "Loading the metadata".to_owned()
            }
            Phase::Seeking => format!("Waiting for a seed with a cluster, or for all of {seeds}"),
            Phase::Joining => format!("Waiting for a majority of the cluster of {seeds}"),
        };
        self.send(&format!("STATUS={status}\n"), false);
    }

    pub fn ready(&self, config: &Config) {
        let addresses = config.listeners.iter().map(|each| each.address.to_string());
        let (node, addresses) = (config.node_id, Vec::from_iter(addresses).join(", "));
        let message = format!("READY=1\nSTATUS=Serving as node {node} on {addresses}\n");
        self.send(&message, false);
    }

    pub fn stopping(&self) {
        let message = "STOPPING=1\nSTATUS=Handing over partitions and writing a checkpoint\n";
        self.send(message, true);
    }

    fn send(&self, message: &str, is_last: bool) {
        let mut manager = self.manager.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((socket, address)) = &*manager
            && let Err(cause) = socket.send_to_addr(message.as_bytes(), address)
        {
            warn(cause);
        }
        manager.take_if(|_| is_last);
    }
}

fn open(name: &OsStr) -> io::Result<(UnixDatagram, SocketAddr)> {
    let address = match name.as_bytes() {
        [b'@', rest @ ..] => SocketAddr::from_abstract_name(rest)?,
        [b'/', ..] => SocketAddr::from_pathname(name)?,
        _ => return Err(io::Error::other("it must start with / or @")),
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SEND_TIME))?;
    Ok((socket, address))
}

fn warn(cause: io::Error) {
    tracing::warn!(
        %cause,
        "cannot notify the service manager; unset {VARIABLE}, or let this user write to that socket"
    );
}
