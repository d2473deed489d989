//! Starting a thread and an executor for each shard, or saying in one line why that cannot be.
//!
//! No shard's work begins until every executor exists.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{io, mem, panic, process, thread};

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement, PoolPlacement};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::timer::Doorbell;
use super::{RealEnv, slice};
use crate::env::Lane;

/// The longest that a shard runs tasks without looking at its sockets and its disk.
const PREEMPT_INTERVAL: Duration = Duration::from_micros(500);

/// Two, so that removing a large directory does not hold up a checkpoint's rename.
const BLOCKING_THREADS: usize = 2;

/// glommio has three rings, and registers the one pool of I/O buffers with each.
const RINGS: u64 = 3;
/// glommio's smallest pool. A buffer that does not fit in the pool comes from the heap.
const MIN_POOL_BYTES: u64 = 64 << 10;
const MAX_POOL_BYTES: u64 = 8 << 20;
/// The limit on locked memory covers all of a user's processes, so pools take only this part.
const POOL_SHARE_OF_MEMLOCK: u64 = 8;
/// glommio refuses to start with less. It is also ample for one shard's rings and smallest pool.
const MEMLOCK_BYTES_PER_SHARD: u64 = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "io_uring is blocked: {0}; allow io_uring_setup, io_uring_enter and io_uring_register in \
         the seccomp profile (Docker's default forbids them), and set the sysctl \
         kernel.io_uring_disabled to 0, on Linux 5.8 or later"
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
/// Shards are pinned to the cores that this thread may use, in turn. A shard stops for good when
/// its `main` returns, and what its other tasks hold is freed only with the process.
pub fn launch<S, T, F>(
    seats: Vec<S>,
    main: impl Fn(RealEnv, S) -> F + Clone + Send + 'static,
) -> Result<Receiver<T>, LaunchError>
where
    S: Send + 'static,
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    let plan = Plan::new(seats.len())?;
    // SAFETY: ignoring a signal installs no handler. glommio sends without MSG_NOSIGNAL.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let origin = std::time::Instant::now();
    let (output, outputs) = mpsc::channel();
    let mut starters = Vec::new();
    for (shard, seat) in seats.into_iter().enumerate() {
        let (main, output) = (main.clone(), output.clone());
        let (has_backstop, until_backstop) = mpsc::channel();
        let work = move || async move {
            let env = RealEnv::new(origin);
            drop(has_backstop);
            let value = env.start(Lane::Client, main(env.clone(), seat)).await;
            // The caller need not listen.
            let _ = output.send(value);
        };
        starters.push((plan.spawn(shard, work)?, until_backstop));
    }
    for ((starter, doorbell), until_backstop) in starters {
        starter.send(()).expect("a shard waits to be started");
        doorbell.ring_until_closed(&until_backstop);
    }
    Ok(outputs)
}

struct Plan {
    shard_count: usize,
    cores: Vec<usize>,
    memlock_bytes: u64,
}

impl Plan {
    fn new(shard_count: usize) -> Result<Self, LaunchError> {
        let allowed = sched_getaffinity(None).map_err(|error| LaunchError::Shard(error.into()))?;
        let plan = Self {
            shard_count,
            cores: (0..CpuSet::MAX_CPU)
                .filter(|&core| allowed.is_set(core))
                .collect(),
            memlock_bytes: raise_memlock_limit(),
        };
        if plan.memlock_bytes < MEMLOCK_BYTES_PER_SHARD {
            return Err(plan.too_little_memlock());
        }
        match probe_io_uring() {
            Ok(()) => Ok(plan),
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EMFILE)) => {
                Err(plan.explain(error))
            }
            Err(error) => Err(LaunchError::IoUringBlocked(error)),
        }
    }

    /// Makes a shard's thread and executor. The work begins at a message on the sender.
    fn spawn<F: Future<Output = ()>>(
        &self,
        shard: usize,
        work: impl FnOnce() -> F + Send + 'static,
    ) -> Result<(mpsc::Sender<()>, Doorbell), LaunchError> {
        let (starter, start) = mpsc::channel();
        let (report, made) = mpsc::channel();
        let make_executor = self.executor(shard);
        let body = move || match make_executor() {
            Err(error) => drop(report.send(Err(error))),
            Ok(executor) => {
                let doorbell = Doorbell::new(&executor);
                if report.send(Ok(doorbell)).is_ok() && start.recv().is_ok() {
                    if let Err(error) = slice::lengthen() {
                        tracing::warn!(%error, "sched_setattr failed, so latency may be higher");
                    }
                    executor.run(work());
                    // A blocking thread that finishes after its executor is dropped panics.
                    mem::forget(executor);
                }
            }
        };
        let thread = thread::Builder::new().name(format!("shard-{shard}"));
        thread.spawn(body).map_err(LaunchError::Shard)?;
        let made = made
            .recv()
            .expect("glommio does not panic once the checks have passed");
        Ok((starter, made.map_err(|error| self.explain(error))?))
    }

    fn executor(&self, shard: usize) -> impl FnOnce() -> io::Result<LocalExecutor> + use<> {
        let core = self.cores[shard % self.cores.len()];
        let pools = POOL_SHARE_OF_MEMLOCK * RINGS * self.shard_count as u64;
        let pool_bytes = (self.memlock_bytes / pools).clamp(MIN_POOL_BYTES, MAX_POOL_BYTES);
        move || {
            // An idle shard sleeps at once. Spinning first keeps out the kernel threads that
            // finish its writes, which costs the tail more than it saves the median.
            let builder = LocalExecutorBuilder::new(Placement::Fixed(core))
                .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS))
                .io_memory(pool_bytes as usize)
                .preempt_timer(PREEMPT_INTERVAL);
            Ok(builder.make()?)
        }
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

/// Makes a ring and enters it, since glommio panics if only the second is forbidden.
fn probe_io_uring() -> io::Result<()> {
    let check = |result: libc::c_long| match result {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    };
    let mut parameters = [0u64; 15];
    // SAFETY: `parameters` has the size and alignment of a zeroed `io_uring_params`.
    let ring = check(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, &raw mut parameters) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let _owner = unsafe { OwnedFd::from_raw_fd(ring as RawFd) };
    // SAFETY: it submits nothing, waits for nothing and passes no memory.
    check(unsafe { libc::syscall(libc::SYS_io_uring_enter, ring, 0, 0, 0, 0usize, 0usize) })?;
    Ok(())
}
