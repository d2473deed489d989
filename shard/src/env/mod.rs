//! The seam between a shard and the world: clocks, chance, tasks, sockets and the disk.

mod deadlines;
pub mod fake;
pub mod real;

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use futures::FutureExt;
use futures::future::{AbortHandle, Either, abortable, select};
use millrace_proto::{Instant, Timestamp};
use millrace_storage::disk::Disk;

pub use deadlines::Sleep;

/// Which task queue a task runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Work that a live client is waiting for.
    Client,
    /// Flushing, catch-up reads and recovery, which get a smaller share of the core.
    Background,
}

/// A fault that the simulator can put into the broker, to show that its checks would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlantedBug {
    AcknowledgeBeforeSync,
    DropTombstonesAlone,
    EvictBeforeManifest,
    HideAborts,
    KeepDeletedTopics,
    NoDeduplication,
    ServeBeforeFirstCommit,
    SkipVerification,
    TrustUploads,
}

pub trait Env: Clone + 'static {
    type Disk: Disk;
    type Listener: Listener<Stream = Self::Stream>;
    type Stream: Stream;
    type Sleep: Future<Output = ()> + Unpin + 'static;

    fn disk(&self) -> Self::Disk;

    /// Only the fake has any, so the real broker is compiled without them.
    fn has_bug(&self, _: PlantedBug) -> bool {
        false
    }

    fn now(&self) -> Instant;

    fn wall_clock(&self) -> Timestamp;

    /// For how long the shard has had tasks to run. The fake's tasks take no time.
    fn busy_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Not for secrets.
    fn random(&self) -> u64;

    /// Runs a task on this shard until it ends or the shard does. It is first polled later.
    fn spawn(&self, lane: Lane, task: impl Future<Output = ()> + 'static);

    /// Cheap to make, to poll again and to drop.
    fn sleep_until(&self, deadline: Instant) -> Self::Sleep;

    /// Lets other tasks and I/O run if this task has had its turn. Call it in long loops.
    async fn yield_if_needed(&self);

    /// Every shard of a node listens on the same address, and each connection reaches one of them.
    fn listen(&self, address: SocketAddr) -> io::Result<Self::Listener>;

    /// Connects to a name or an IP address. It may wait long for a silent host, so give it a
    /// `timeout`.
    async fn connect(&self, host: &str, port: u16) -> io::Result<Self::Stream>;
}

pub trait Listener: 'static {
    type Stream: Stream;

    fn local_address(&self) -> SocketAddr;

    /// The next connection, and its other end's address.
    async fn accept(&self) -> io::Result<(Self::Stream, SocketAddr)>;
}

/// A TCP connection with no send delay. One reader and one writer may wait on it at once.
/// Dropping it closes it.
pub trait Stream: 'static {
    /// Appends at most `limit` bytes, which must fit the buffer's spare capacity, and returns how
    /// many. Zero is the end of the stream.
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>>;

    /// Sends a leading part of `slices`, and returns its length. After a write that is pending,
    /// the next must start with the same bytes.
    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>>;

    /// The bytes that it has taken from the network, and not yet given to its reader.
    fn held_bytes(&self) -> usize {
        0
    }

    /// How much the next read must hold at once, however little it is asked for. It takes no more
    /// from the network than it needs to know that.
    fn poll_record_bytes(&self, _: &mut Context<'_>) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(0))
    }
}

/// The future's output, or None if the deadline comes first. A future that is ready always wins.
pub async fn timeout<F: Future>(env: &impl Env, deadline: Instant, future: F) -> Option<F::Output> {
    match select(pin!(future), env.sleep_until(deadline)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// A task that ends when this is dropped, and is never polled again.
pub struct Owned(AbortHandle);

impl Owned {
    pub fn spawn(env: &impl Env, lane: Lane, task: impl Future<Output = ()> + 'static) -> Self {
        let (task, handle) = abortable(task);
        env.spawn(lane, task.map(drop));
        Self(handle)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.abort();
    }
}
