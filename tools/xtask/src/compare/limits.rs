//! What the machine allows, with no broker: measured on the brokers' disk, with the broker's part
//! on the broker's CPU and the client's on the load's.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, OFlags, fallocate};
use serde::Serialize;
use tempfile::TempDir;

use super::field::Cpus;
use super::figures::Range;
use super::host;
use super::plan::Metric;
use crate::workspace;

const PROBE_TIME: Duration = Duration::from_millis(400);
const BLOCK_BYTES: usize = 4 << 10;
/// About what ping sends, and what it gets back.
const REQUEST_BYTES: usize = 1_200;
const REPLY_BYTES: usize = 80;
const OVERWRITTEN_BYTES: usize = 16 << 20;
const LARGE_WRITE_BYTES: usize = 1 << 20;
/// Enough writes in flight to keep a disk busy, and enough bytes to get past its buffers.
const WRITERS: usize = 8;
const BYTES_PER_WRITER: usize = 128 << 20;
const MIB: f64 = (1 << 20) as f64;

/// One measurement of a limit, in the unit of the workload's metric.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limit {
    pub value: f64,
    pub disk: f64,
    pub loopback: f64,
}

/// `None` for a metric that has no limit.
pub fn measure(metric: Metric, cpus: &Cpus) -> Result<Option<Limit>> {
    let dir = TempDir::with_prefix_in(
        format!("{}-limits-", std::process::id()),
        workspace::scratch_dir("data")?,
    )?;
    let (value, disk, loopback) = match metric {
        Metric::AckP50Ms => {
            host::pin_this_thread(&[cpus.broker])?;
            let (disk, loopback) = (overwrite_p50_ms(dir.path())?, round_trip_p50_ms(cpus)?);
            (disk + loopback, disk, loopback)
        }
        Metric::MibPerSecond => {
            host::pin_this_thread(&cpus.all)?;
            let (disk, loopback) = (
                disk_mib_per_second(dir.path())?,
                receive_mib_per_second(cpus)?,
            );
            (disk.min(loopback), disk, loopback)
        }
        _ => return Ok(None),
    };
    dir.close()?;
    rustix::fs::sync();
    Ok(Some(Limit {
        value,
        disk,
        loopback,
    }))
}

/// Random bytes, of which `aligned` gives a part that O_DIRECT accepts.
fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes + BLOCK_BYTES];
    fastrand::Rng::new().fill(&mut noise);
    noise
}

fn aligned(noise: &[u8]) -> &[u8] {
    &noise[noise.as_ptr().align_offset(BLOCK_BYTES)..][..noise.len() - BLOCK_BYTES]
}

fn create_direct(path: &Path, flags: OFlags) -> Result<File> {
    let flags = (flags | OFlags::DIRECT).bits().cast_signed();
    let file = File::options()
        .write(true)
        .create_new(true)
        .custom_flags(flags)
        .open(path);
    file.with_context(|| format!("cannot create {path:?} with O_DIRECT"))
}

fn p50_ms(mut operation: impl FnMut(usize) -> std::io::Result<()>) -> Result<f64> {
    let (started, mut times_ms) = (Instant::now(), Vec::new());
    while started.elapsed() < PROBE_TIME {
        let before = Instant::now();
        operation(times_ms.len())?;
        times_ms.push(before.elapsed().as_secs_f64() * 1e3);
    }
    Ok(Range::of(times_ms).context("nothing was timed")?.median)
}

fn overwrite_p50_ms(dir: &Path) -> Result<f64> {
    // rustix's DSYNC is O_SYNC, which also flushes times.
    let dsync = OFlags::from_bits_retain(libc::O_DSYNC.cast_unsigned());
    let file = create_direct(&dir.join("overwrite"), dsync)?;
    let noise = noise(OVERWRITTEN_BYTES);
    file.write_all_at(aligned(&noise), 0)?;
    let block = &aligned(&noise)[..BLOCK_BYTES];
    p50_ms(|count| file.write_all_at(block, (count * BLOCK_BYTES % OVERWRITTEN_BYTES) as u64))
}

fn disk_mib_per_second(dir: &Path) -> Result<f64> {
    let noise = noise(LARGE_WRITE_BYTES);
    let write = |number: usize| -> Result<()> {
        let mut file = create_direct(&dir.join(number.to_string()), OFlags::empty())?;
        fallocate(&file, FallocateFlags::empty(), 0, BYTES_PER_WRITER as u64)?;
        for _ in 0..BYTES_PER_WRITER / LARGE_WRITE_BYTES {
            file.write_all(aligned(&noise))?;
        }
        Ok(file.sync_data()?)
    };
    let started = Instant::now();
    thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS)
            .map(|each| scope.spawn(move || write(each)))
            .collect();
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().expect("a writer does not panic"))
    })?;
    Ok((WRITERS * BYTES_PER_WRITER) as f64 / MIB / started.elapsed().as_secs_f64())
}

/// Runs `client` against `serve`, which must end when the client's socket closes.
fn over_loopback(
    cpus: &Cpus,
    serve: impl FnOnce(TcpStream) + Send,
    client: impl FnOnce(TcpStream) -> Result<f64>,
) -> Result<f64> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    let (far, _) = listener.accept()?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    host::pin_this_thread(&[cpus.broker])?;
    thread::scope(move |scope| {
        scope.spawn(|| serve(far));
        host::pin_this_thread(&[cpus.load])?;
        client(near)
    })
}

fn round_trip_p50_ms(cpus: &Cpus) -> Result<f64> {
    let answer = |mut stream: TcpStream| {
        while stream.read_exact(&mut [0; REQUEST_BYTES]).is_ok()
            && stream.write_all(&[0; REPLY_BYTES]).is_ok()
        {}
    };
    over_loopback(cpus, answer, |mut stream| {
        p50_ms(|_| {
            stream.write_all(&[0; REQUEST_BYTES])?;
            stream.read_exact(&mut [0; REPLY_BYTES])
        })
    })
}

fn receive_mib_per_second(cpus: &Cpus) -> Result<f64> {
    let drain = |mut stream: TcpStream| {
        let mut buffer = vec![0; LARGE_WRITE_BYTES];
        while stream.read_exact(&mut buffer).is_ok() {}
    };
    over_loopback(cpus, drain, |mut stream| {
        let noise = noise(LARGE_WRITE_BYTES);
        let (started, mut bytes) = (Instant::now(), 0);
        while started.elapsed() < PROBE_TIME {
            stream.write_all(aligned(&noise))?;
            bytes += LARGE_WRITE_BYTES;
        }
        Ok(bytes as f64 / MIB / started.elapsed().as_secs_f64())
    })
}
