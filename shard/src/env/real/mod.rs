//! The real world: a pinned glommio executor for each shard.

// This is the one place that may read a clock, draw entropy or start a thread.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod launch;
mod net;
mod slice;
mod timer;

use std::cell::RefCell;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use glommio::{Latency, Shares, TaskQueueHandle};
use millrace_proto::{Instant, Timestamp};
use millrace_storage::disk::RealDisk;

use super::deadlines::Deadlines;
use super::{Env, Lane, Sleep};
pub use launch::{LaunchError, abort_on_panic, launch};
pub use net::{RealListener, RealStream};
use timer::Backstop;

/// When both lanes are busy, background work gets a sixth of the core. It must not get much less,
/// because flushing is what frees the journal and the memory that clients wait for.
const CLIENT_SHARES: usize = 1000;
const BACKGROUND_SHARES: usize = 200;

#[derive(Clone)]
pub struct RealEnv(Rc<Shard>);

struct Shard {
    origin: std::time::Instant,
    rng: RefCell<Rng>,
    deadlines: Rc<Deadlines>,
    backstop: Backstop,
    client_queue: TaskQueueHandle,
    background_queue: TaskQueueHandle,
}

impl RealEnv {
    fn new(origin: std::time::Instant) -> Self {
        // The preempt timer bounds every task's turn. All that `Latency::Matters` would add is a
        // system call for each message from another shard, even to one that is awake.
        let queue = |shares, name| {
            let shares = Shares::Static(shares);
            glommio::executor().create_task_queue(shares, Latency::NotImportant, name)
        };
        let env = Self(Rc::new(Shard {
            origin,
            // std keys its hasher from the kernel's entropy; fastrand's own seed is only the time.
            rng: RefCell::new(Rng::with_seed(RandomState::new().hash_one(()))),
            deadlines: Deadlines::new(move || Instant(origin.elapsed())),
            backstop: Backstop::default(),
            client_queue: queue(CLIENT_SHARES, "client"),
            background_queue: queue(BACKGROUND_SHARES, "background"),
        }));
        env.0.backstop.renew(env.now());
        env.spawn(Lane::Client, timer::drive(env.clone()));
        env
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
        let (env, mut task) = (self.clone(), Box::pin(task));
        let task = poll_fn(move |cx| {
            let poll = task.as_mut().poll(cx);
            env.0.backstop.renew(env.now());
            poll
        });
        glommio::spawn_local_into(task, queue).expect("a lane's queue is never removed")
    }
}

impl Env for RealEnv {
    type Disk = RealDisk;
    type Listener = RealListener;
    type Stream = RealStream;
    type Sleep = Sleep;

    fn disk(&self) -> RealDisk {
        RealDisk
    }

    fn now(&self) -> Instant {
        Instant(self.0.origin.elapsed())
    }

    fn wall_clock(&self) -> Timestamp {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        Timestamp(since_1970.unwrap_or_default().as_millis() as i64)
    }

    fn random(&self) -> u64 {
        self.0.rng.borrow_mut().u64(..)
    }

    fn spawn(&self, lane: Lane, task: impl Future<Output = ()> + 'static) {
        self.start(lane, task).detach();
    }

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        self.0.deadlines.sleep_until(deadline)
    }

    async fn yield_if_needed(&self) {
        glommio::yield_if_needed().await;
    }

    fn listen(&self, address: SocketAddr) -> io::Result<RealListener> {
        RealListener::bind(address)
    }

    async fn connect(&self, host: &str, port: u16) -> io::Result<RealStream> {
        RealStream::connect(host, port).await
    }
}
