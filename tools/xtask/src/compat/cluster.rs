//! Addresses and directories for the suites that start and kill their own nodes.

use std::net::Ipv4Addr;

use anyhow::Result;

use super::Tally;
use super::runner::Runner;
use crate::millrace::Millrace;
use crate::{server, workspace};

/// Below the ephemeral range, so that no connection takes one while its node is down.
const PORTS: [u16; 3] = [29010, 29020, 29030];

pub fn run(name: &str, mut runner: Runner, millrace: &Millrace) -> Result<Tally> {
    let data = server::new_data_dir()?;
    (runner.command)
        .env("NODE_BINARY", millrace.binary())
        .env("NODE_DATA", data.path())
        .env("NODE_LOGS", workspace::scratch_dir("logs")?);
    // Each run has its own loopback address. A process id has 22 bits at most.
    let host = Ipv4Addr::from_bits(0x7f80_0000 | std::process::id());
    let brokers = PORTS.map(|port| format!("{host}:{port}"));
    runner.run(name, &brokers.join(","))
}
