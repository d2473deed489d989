//! What TCP over loopback allows between two CPUs.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};

use super::{Error, MIB, Result};
use crate::clock::as_ns;
use crate::curves::new_histogram;

/// About what ping sends, and what it gets back.
const REQUEST_BYTES: usize = 1_200;
const REPLY_BYTES: usize = 80;
const LARGE_BYTES: usize = 1 << 20;

pub fn round_trip_p50_ms(server_cpu: usize, client_cpu: usize, time: Duration) -> Result<f64> {
    let answer = |mut stream: TcpStream| {
        while stream.read_exact(&mut [0; REQUEST_BYTES]).is_ok()
            && stream.write_all(&[0; REPLY_BYTES]).is_ok()
        {}
    };
    let ask = |mut stream: TcpStream| {
        let (started, mut times_ns) = (Instant::now(), new_histogram());
        while times_ns.is_empty() || started.elapsed() < time {
            let before = Instant::now();
            stream.write_all(&[0; REQUEST_BYTES])?;
            stream.read_exact(&mut [0; REPLY_BYTES])?;
            times_ns.saturating_record(as_ns(before.elapsed()));
        }
        Ok(times_ns.value_at_quantile(0.5) as f64 / 1e6)
    };
    between((server_cpu, answer), (client_cpu, ask)).map_err(Error::Loopback)
}

pub fn receive_mib_per_second(server_cpu: usize, client_cpu: usize, time: Duration) -> Result<f64> {
    let drain = |mut stream: TcpStream| {
        let mut buffer = vec![0; LARGE_BYTES];
        while stream.read_exact(&mut buffer).is_ok() {}
    };
    let send = |mut stream: TcpStream| {
        let mut noise = vec![0; LARGE_BYTES];
        fastrand::fill(&mut noise);
        let (started, mut bytes) = (Instant::now(), 0);
        while bytes == 0 || started.elapsed() < time {
            stream.write_all(&noise)?;
            bytes += LARGE_BYTES;
        }
        Ok(bytes as f64 / MIB / started.elapsed().as_secs_f64())
    };
    between((server_cpu, drain), (client_cpu, send)).map_err(Error::Loopback)
}

/// Runs `client` against `serve`, which must end when the client's socket closes.
fn between(
    (server_cpu, serve): (usize, impl FnOnce(TcpStream) + Send),
    (client_cpu, client): (usize, impl FnOnce(TcpStream) -> io::Result<f64> + Send),
) -> io::Result<f64> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    let (far, _) = listener.accept()?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    thread::scope(|scope| {
        let server = scope.spawn(move || pin(server_cpu).map(|()| serve(far)));
        let client = scope.spawn(move || pin(client_cpu).and_then(|()| client(near)));
        server.join().expect("the server does not panic")?;
        client.join().expect("the client does not panic")
    })
}

fn pin(cpu: usize) -> io::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_probes_end_and_leave_the_callers_cpus_alone() {
        let cpus = || rustix::thread::sched_getaffinity(None).unwrap();
        let (before, cpu) = (cpus(), rustix::thread::sched_getcpu());
        assert!(round_trip_p50_ms(cpu, cpu, Duration::ZERO).unwrap() > 0.0);
        assert!(receive_mib_per_second(cpu, cpu, Duration::ZERO).unwrap() > 0.0);
        assert_eq!(cpus(), before);
    }
}
