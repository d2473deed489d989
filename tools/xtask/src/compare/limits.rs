//! What the machine allows, with no broker: measured on the brokers' disk, with the broker's part
//! on the broker's CPU and the client's on the load's.

use std::time::Duration;

use anyhow::Result;
use millrace_bench::limits::{self, Bandwidth, Disk};
use serde::Serialize;

use super::field::Cpus;
use super::host;
use super::plan::Metric;
use crate::workspace;

const PROBE_TIME: Duration = Duration::from_millis(400);
/// Enough to get past a disk's buffers.
const BANDWIDTH_BYTES: u64 = 1 << 30;
const BANDWIDTH_TIMEOUT: Duration = Duration::from_secs(20);

/// One measurement of a limit, in the unit of the workload's metric.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limit {
    pub value: f64,
    pub disk: f64,
    pub loopback: f64,
}

/// `None` for a metric that has no limit.
pub fn measure(metric: Metric, cpus: &Cpus) -> Result<Option<Limit>> {
    let (value, disk, loopback) = match metric {
        Metric::AckP50Ms => {
            host::pin_this_thread(&[cpus.broker])?;
            let disk = disk()?.overwrites(PROBE_TIME, None)?.latency.p50_us as f64 / 1e3;
            let loopback = limits::round_trip_p50_ms(cpus.broker, cpus.load, PROBE_TIME)?;
            (disk + loopback, disk, loopback)
        }
        Metric::MibPerSecond => {
            let (disk, loopback) = bandwidths(cpus)?;
            let disk = disk.write_mib_per_second;
            (disk.min(loopback), disk, loopback)
        }
        _ => return Ok(None),
    };
    rustix::fs::sync();
    Ok(Some(Limit {
        value,
        disk,
        loopback,
    }))
}

/// In MiB/s, from the disk to a consumer.
pub fn for_reads(cpus: &Cpus) -> Result<f64> {
    let (disk, loopback) = bandwidths(cpus)?;
    rustix::fs::sync();
    Ok(disk.read_mib_per_second.min(loopback))
}

fn disk() -> Result<Disk> {
    Ok(Disk::open(&workspace::scratch_dir("data")?)?)
}

fn bandwidths(cpus: &Cpus) -> Result<(Bandwidth, f64)> {
    host::pin_this_thread(&cpus.all)?;
    let disk = disk()?.bandwidth(BANDWIDTH_BYTES, BANDWIDTH_TIMEOUT)?;
    let loopback = limits::receive_mib_per_second(cpus.broker, cpus.load, PROBE_TIME)?;
    Ok((disk, loopback))
}
