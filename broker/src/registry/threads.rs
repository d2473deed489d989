//! The threads that do the registry's work, so that no shard does.
//!
//! Every core may have a shard, which any ordinary thread would hold up for a time slice. So
//! whatever may take long runs under `SCHED_IDLE`, and gives way the moment that a shard wakes. A
//! node with no idle time would never finish it, so there it runs again on an ordinary thread.

use std::io;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::channel::oneshot;
use futures::executor::ThreadPool;
use futures::future::{Either, select};
use millrace_schemas::limits::STACK_BYTES;
use millrace_shard::env::{Env, timeout};

/// The idle thread is starved if it gets less than `LEAST_PROGRESS` of a core in this long.
const LOOK: Duration = Duration::from_millis(100);
const LEAST_PROGRESS: Duration = Duration::from_millis(20);
/// After that, work goes straight to the ordinary thread for this long.
const RESPITE: Duration = Duration::from_secs(2);

struct Threads {
    brief: ThreadPool,
    idle: ThreadPool,
    ordinary: ThreadPool,
}

/// A simulated node has none, and does the work itself.
static THREADS: OnceLock<Threads> = OnceLock::new();
/// The idle thread's CPU clock.
static IDLE_CLOCK: AtomicI32 = AtomicI32::new(-1);
static RESPITE_ENDS_MS: AtomicU64 = AtomicU64::new(0);

/// Call it as the process starts, and not on a shard, whose pinning the threads would inherit.
pub(crate) fn start_threads() -> io::Result<()> {
    let thread = |name: &str, prepare: fn()| {
        let mut builder = ThreadPool::builder();
        (builder
            .pool_size(1)
            .stack_size(STACK_BYTES)
            .name_prefix(name))
        .after_start(move |_| prepare())
        .create()
    };
    _ = THREADS.set(Threads {
        brief: thread("registry-", || {})?,
        idle: thread("schemas-idle-", become_idle)?,
        ordinary: thread("schemas-", || {})?,
    });
    Ok(())
}

/// If the kernel refuses, the thread stays an ordinary one.
fn become_idle() {
    // SAFETY: it is a struct of integers.
    let mut wanted: libc::sched_attr = unsafe { std::mem::zeroed() };
    wanted.size = size_of_val(&wanted) as u32;
    wanted.sched_policy = libc::SCHED_IDLE as u32;
    // Any less nice would need a privilege, if the process was started with `nice`.
    wanted.sched_nice = 19;
    // SAFETY: the kernel reads `wanted`, which states its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const wanted, 0) };
    let mut clock = 0;
    // SAFETY: the thread is this one, and the call writes only `clock`.
    if unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock) } == 0 {
        IDLE_CLOCK.store(clock, Relaxed);
    }
}

/// It stands still if the clock cannot be read.
fn idle_cpu_time() -> Duration {
    // SAFETY: it is a struct of integers.
    let mut time: libc::timespec = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes only `time`.
    unsafe { libc::clock_gettime(IDLE_CLOCK.load(Relaxed), &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// For work that takes about a millisecond at most. If the future is dropped before its turn, the
/// thread only frees what it holds.
pub(super) fn briefly<T, F>(work: F) -> impl Future<Output = T>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let (sender, outcome) = oneshot::channel();
    let job = move || {
        if !sender.is_canceled() {
            _ = sender.send(work());
        }
    };
    match THREADS.get() {
        Some(threads) => threads.brief.spawn_ok(async move { job() }),
        None => job(),
    }
    async { outcome.await.expect("a panic aborts the process") }
}

/// For parsing, comparing and decoding, with the stack that those need. `work` may run twice at
/// once, so it must change nothing. Its argument tells it when its result is no longer wanted.
pub(crate) async fn in_spare_time<T, F>(env: &impl Env, work: F) -> T
where
    T: Send + 'static,
    F: Fn(&dyn Fn() -> bool) -> T + Send + Sync + 'static,
{
    let Some(threads) = THREADS.get() else {
        return work(&|| false);
    };
    let work = Arc::new(work);
    let start = |thread: &ThreadPool| {
        // A queue that does not move must not keep what the work holds.
        let (work, (sender, outcome)) = (Arc::downgrade(&work), oneshot::channel());
        thread.spawn_ok(async move {
            if let Some(work) = work.upgrade() {
                let outcome = work(&|| sender.is_canceled());
                drop(work);
                _ = sender.send(outcome);
            }
        });
        outcome
    };
    let now_ms = || env.now().0.as_millis() as u64;
    let outcome = if now_ms() < RESPITE_ENDS_MS.load(Relaxed) {
        start(&threads.ordinary).await
    } else {
        let mut first = start(&threads.idle);
        loop {
            let before = idle_cpu_time();
            if let Some(outcome) = timeout(env, env.now() + LOOK, &mut first).await {
                break outcome;
            }
            if idle_cpu_time().saturating_sub(before) < LEAST_PROGRESS {
                RESPITE_ENDS_MS.store(now_ms() + RESPITE.as_millis() as u64, Relaxed);
                let (Either::Left((outcome, _)) | Either::Right((outcome, _))) =
                    select(first, start(&threads.ordinary)).await;
                break outcome;
            }
        }
    };
    outcome.expect("a panic aborts the process")
}
