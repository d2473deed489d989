//! Starting a thread and an executor for each shard, or saying in one line why that cannot be.
//!
//! No shard's work begins until every executor exists.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{io, mem, panic, process, thread};

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::disk::Helpers;
use super::reactor::Reactor;
use super::{RealEnv, slice};
use crate::env::Lane;

/// The period of glommio's own timer. If that fired just before a task was to run, glommio would
/// park in its own reactor, which nothing wakes.
const NEVER: Duration = Duration::from_hours(100 * 365 * 24);
/// For glommio's own three rings, which carry no I/O.
const IDLE_RING_DEPTH: usize = 8;
/// glommio refuses to start with less. It is also ample for one shard's rings.
pub const MEMLOCK_BYTES_PER_SHARD: u64 = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "io_uring is blocked: {0}; allow io_uring_setup, io_uring_enter and io_uring_register in \
         the seccomp profile (Docker's default forbids them), and set the sysctl \
         kernel.io_uring_disabled to 0, on Linux 5.15 or later"
    )]
    IoUringBlocked(io::Error),
    #[error(
        "too little locked memory for io_uring: the memlock limit is {limit_kib} KiB for all of \
         this user's processes; raise it to {wanted_kib} KiB or more with `ulimit -l`, systemd's \
         LimitMEMLOCK or Docker's --ulimit memlock"
    )]
    Memlock { limit_kib: u64, wanted_kib: u64 },
    #[error("cannot start a shard: {0}; give --shards a lower number, or raise `ulimit -n` and -u")]
    Shard(io::Error),
}

/// Makes a panic on any thread end the process. Otherwise one shard dies and the rest serve on.
pub fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}

/// Runs `main` for each seat, on a shard of its own, and gives the outputs as they come.
///
/// An idle shard may `spin` that long before it sleeps.
/// Shards are pinned to the cores that this thread may use, in turn. A shard stops for good when
/// its `main` returns, and what its other tasks hold is freed only with the process.
pub fn launch<S, T, F>(
    seats: Vec<S>,
    spin: Duration,
    main: impl Fn(RealEnv, S) -> F + Clone + Send + 'static,
) -> Result<Receiver<T>, LaunchError>
where
    S: Send + 'static,
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    let plan = Plan::new(seats.len(), spin)?;
    let (output, outputs) = mpsc::channel();
    let mut starters = Vec::new();
    for (shard, seat) in seats.into_iter().enumerate() {
        let (main, output) = (main.clone(), output.clone());
        let work = move |env: RealEnv| async move {
            let (reactor, main) = (env.0.reactor, main(env.clone(), seat));
            let task = async move {
                let value = main.await;
                reactor.stop();
                value
            };
            // The caller need not listen.
            let _ = output.send(env.start(Lane::Client, task).await);
        };
        starters.push(plan.spawn(shard, work)?);
    }
    for starter in starters {
        starter.send(()).expect("a shard waits to be started");
    }
    Ok(outputs)
}

#[derive(Clone)]
struct Plan {
    origin: std::time::Instant,
    shard_count: usize,
    spin: Duration,
    cores: Vec<usize>,
    memlock_bytes: u64,
}

impl Plan {
    fn new(shard_count: usize, spin: Duration) -> Result<Self, LaunchError> {
        let allowed = sched_getaffinity(None).map_err(|error| LaunchError::Shard(error.into()))?;
        let plan = Self {
            origin: std::time::Instant::now(),
            shard_count,
            spin,
            cores: (0..CpuSet::MAX_CPU)
                .filter(|&core| allowed.is_set(core))
                .collect(),
            memlock_bytes: raise_memlock_limit(),
        };
        if plan.memlock_bytes < MEMLOCK_BYTES_PER_SHARD {
            return Err(plan.too_little_memlock());
        }
        Ok(plan)
    }

    /// Makes a shard's thread and executor. The work begins at a message on the sender.
    fn spawn<F: Future<Output = ()>>(
        &self,
        shard: usize,
        work: impl FnOnce(RealEnv) -> F + Send + 'static,
    ) -> Result<mpsc::Sender<()>, LaunchError> {
        let (starter, start) = mpsc::channel();
        let (report, made) = mpsc::channel();
        let (plan, helpers) = (
            self.clone(),
            Helpers::start(shard).map_err(LaunchError::Shard)?,
        );
        let body = move || match plan.make(shard) {
            Err(error) => drop(report.send(Err(error))),
            Ok((reactor, executor)) => {
                if report.send(Ok(())).is_ok() && start.recv().is_ok() {
                    if let Err(error) = slice::lengthen() {
                        tracing::warn!(%error, "sched_setattr failed, so latency may be higher");
                    }
                    executor.run(async { work(RealEnv::new(reactor, helpers)).await });
                    // Its other tasks are never dropped, as the kernel may be using their memory.
                    mem::forget(executor);
                }
            }
        };
        let thread = thread::Builder::new().name(format!("shard-{shard}"));
        thread.spawn(body).map_err(LaunchError::Shard)?;
        made.recv()
            .expect("glommio does not panic once a ring has worked")?;
        Ok(starter)
    }

    fn make(&self, shard: usize) -> Result<(&'static Reactor, LocalExecutor), LaunchError> {
        let reactor = Reactor::install(self.origin, self.spin).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::ENOMEM | libc::EMFILE) => self.explain(error),
                _ => LaunchError::IoUringBlocked(error),
            }
        })?;
        let core = self.cores[shard % self.cores.len()];
        let builder = LocalExecutorBuilder::new(Placement::Fixed(core))
            .io_memory(0)
            .ring_depth(IDLE_RING_DEPTH)
            .preempt_timer(NEVER);
        let executor = builder.make().map_err(|error| self.explain(error.into()))?;
        Ok((reactor, executor))
    }

    fn explain(&self, error: io::Error) -> LaunchError {
        match error.kind() {
            io::ErrorKind::OutOfMemory => self.too_little_memlock(),
            // glommio's own probe, which also needs io_uring_register.
            io::ErrorKind::Unsupported => LaunchError::IoUringBlocked(error),
            _ => LaunchError::Shard(error),
        }
    }

    fn too_little_memlock(&self) -> LaunchError {
        let needed_bytes = MEMLOCK_BYTES_PER_SHARD * self.shard_count as u64;
        LaunchError::Memlock {
            limit_kib: self.memlock_bytes >> 10,
            // If the limit looks high enough, other processes are using it up.
            wanted_kib: needed_bytes.max(self.memlock_bytes.saturating_mul(2)) >> 10,
        }
    }
}

/// Raises the soft limit to the hard one, and returns it.
fn raise_memlock_limit() -> u64 {
    let mut limit = getrlimit(Resource::Memlock);
    limit.current = limit.maximum;
    // If this is refused, the old limit may still do.
    let _ = setrlimit(Resource::Memlock, limit);
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
}
