//! The real world: a pinned glommio executor and an io_uring for each shard.

// This is the one place that may read a clock, draw entropy or start a thread.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod buffer;
mod disk;
mod launch;
mod names;
mod net;
mod reactor;
mod ring;
mod slice;
mod spin;

use std::cell::RefCell;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use glommio::{Latency, Shares, TaskQueueHandle};
use millrace_proto::{Instant, Timestamp};

use super::{Env, Lane, Sleep};
use disk::Helpers;
pub use disk::{RealDisk, is_in_memory};
pub use launch::{LaunchError, MEMLOCK_BYTES_PER_SHARD, abort_on_panic, launch};
pub use net::{RealListener, RealStream};
use reactor::Reactor;

/// When both lanes are busy, background work gets a sixth of the core. It must not get much less,
/// because flushing is what frees the journal and the memory that clients wait for.
const CLIENT_SHARES: usize = 1000;
const BACKGROUND_SHARES: usize = 200;

#[derive(Clone)]
pub struct RealEnv(Rc<Shard>);

struct Shard {
    reactor: &'static Reactor,
    helpers: Rc<Helpers>,
    rng: RefCell<Rng>,
    client_queue: TaskQueueHandle,
    background_queue: TaskQueueHandle,
}

impl RealEnv {
    fn new(reactor: &'static Reactor, helpers: Helpers) -> Self {
        // The reactor bounds every task's turn, so glommio needs no latency timer.
        let queue = |shares, name| {
            let shares = Shares::Static(shares);
            glommio::executor().create_task_queue(shares, Latency::NotImportant, name)
        };
        let sleeper = glommio::spawn_local_into(reactor.sleeper(), queue(CLIENT_SHARES, "sleep"));
        sleeper.expect("the queue is new").detach();
        Self(Rc::new(Shard {
            reactor,
            helpers: Rc::new(helpers),
            // std keys its hasher from the kernel's entropy; fastrand's own seed is only the time.
            rng: RefCell::new(Rng::with_seed(RandomState::new().hash_one(()))),
            client_queue: queue(CLIENT_SHARES, "client"),
            background_queue: queue(BACKGROUND_SHARES, "background"),
        }))
    }

    fn start<T: 'static>(
        &self,
        lane: Lane,
        task: impl Future<Output = T> + 'static,
    ) -> glommio::Task<T> {
        let queue = match lane {
            Lane::Client => self.0.client_queue,
            Lane::Background => self.0.background_queue,
        };
        let task = self.0.reactor.track(lane, task);
        glommio::spawn_local_into(task, queue).expect("a lane's queue is never removed")
    }
}

/// Goes to the back of the lane's queue.
async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl Env for RealEnv {
    type Disk = RealDisk;
    type Listener = RealListener;
    type Stream = RealStream;
    type Sleep = Sleep;

    fn disk(&self) -> RealDisk {
        RealDisk {
            ring: self.0.reactor.ring.clone(),
            helpers: self.0.helpers.clone(),
            reactor: self.0.reactor,
        }
    }

    fn now(&self) -> Instant {
        self.0.reactor.now()
    }

    fn wall_clock(&self) -> Timestamp {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        Timestamp(since_1970.unwrap_or_default().as_millis() as i64)
    }

    fn busy_time(&self) -> Duration {
        self.0.reactor.busy_time()
    }

    fn random(&self) -> u64 {
        self.0.rng.borrow_mut().u64(..)
    }

    fn spawn(&self, lane: Lane, task: impl Future<Output = ()> + 'static) {
        self.start(lane, task).detach();
    }

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        self.0.reactor.deadlines.sleep_until(deadline)
    }

    async fn yield_if_needed(&self) {
        if self.0.reactor.is_turn_over() {
            yield_now().await;
        }
    }

    fn listen(&self, address: SocketAddr) -> io::Result<RealListener> {
        RealListener::bind(&self.0.reactor.ring, address)
    }

    async fn connect(&self, host: &str, port: u16) -> io::Result<RealStream> {
        RealStream::connect(&self.0.reactor.ring, host, port).await
    }
}
