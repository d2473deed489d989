//! A world on one thread, in which every choice comes from one seed.
//!
//! Each step polls one ready task of any node, chosen at random, and moves the clock a little.
//! When none is ready the clock jumps to the next deadline. So a run depends only on its seed and
//! on the code, and `Sim::trace` is a digest that shows it.

mod hosts;
mod net;
mod stream;
mod tasks;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::{Rc, Weak};
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use futures::future::LocalBoxFuture;
use millrace_proto::{Instant, Timestamp};
use millrace_storage::disk::FakeDisk;
use tracing::Instrument;

use super::deadlines::Deadlines;
use super::{Env, Lane, PlantedBug, Sleep};
use crate::mesh::Core;
use hosts::Hosts;
pub use hosts::Link;
pub use net::FakeListener;
use net::Network;
pub use stream::FakeStream;
use tasks::Tasks;

/// The wall clock when a simulation begins: 1 January 2030.
const START_TIME: Timestamp = Timestamp(1_893_456_000_000);

/// The most that one poll takes. As it is not zero, deadlines fall in the middle of other work.
const STEP_MICROS: u64 = 20;

/// One `yield_if_needed` in this many yields.
const YIELD_ONE_IN: u8 = 4;

/// The simulation. Dropping it drops every task.
pub struct Sim {
    world: Rc<World>,
    tasks: Rc<Tasks>,
}

/// What tasks share. It owns no task, so there is no cycle.
struct World {
    rng: RefCell<Rng>,
    now: Rc<Cell<Instant>>,
    deadlines: Rc<Deadlines>,
    hosts: Hosts,
    network: Network,
    trace: Cell<u64>,
    bug: Cell<Option<PlantedBug>>,
}

impl World {
    /// A random time from now to `longest` later.
    fn within(&self, longest: Duration) -> Instant {
        let micros = self.rng.borrow_mut().u64(..=longest.as_micros() as u64);
        self.now.get() + Duration::from_micros(micros)
    }

    fn record(&self, event: u64) {
        // An odd multiplier loses nothing, so one difference stays a difference.
        let mixed = (self.trace.get() ^ event).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.trace.set(mixed.rotate_left(23));
    }
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        let now = Rc::new(Cell::new(Instant::default()));
        let clock = now.clone();
        let world = Rc::new(World {
            rng: RefCell::new(Rng::with_seed(seed)),
            now,
            deadlines: Deadlines::new(move || clock.get()),
            hosts: Hosts::default(),
            network: Network::default(),
            trace: Cell::new(0),
            bug: Cell::new(None),
        });
        let tasks = Rc::default();
        Self { world, tasks }
    }

    /// Gives every process this bug.
    pub fn plant(&self, bug: Option<PlantedBug>) {
        self.world.bug.set(bug);
    }

    /// Starts a process on the host 127.0.0.1.
    pub fn process(&self, disk: FakeDisk) -> FakeEnv {
        self.process_on(Ipv4Addr::LOCALHOST.into(), disk)
    }

    /// Starts a process with no tasks, and its host if that is off. Each of its shards gets this
    /// `Env` through `FakeEnv::on_new_core`.
    pub fn process_on(&self, host: IpAddr, disk: FakeDisk) -> FakeEnv {
        self.world.hosts.change(host, |host| host.is_off = false);
        self.world.network.wake_all();
        let world = self.world.clone();
        disk.set_latency(move || {
            let longest = world.hosts.get(host).disk_latency;
            world.deadlines.sleep_until(world.within(longest))
        });
        FakeEnv {
            host,
            world: self.world.clone(),
            tasks: Rc::downgrade(&self.tasks),
            process: self.tasks.add_process(),
            core: Rc::default(),
            disk,
        }
    }

    /// Drops a process's tasks, and with them its listeners and connections. Its disk is left as
    /// it is, for `FakeDisk::restart` or `restart_process`.
    pub fn kill(&self, process: &FakeEnv) {
        self.tasks.kill(process.process);
    }

    /// As `kill`, but its host goes silent too, and tells nobody that its connections are gone.
    pub fn power_off(&self, process: &FakeEnv) {
        self.world.hosts.change(process.host, |host| {
            host.is_off = true;
            host.boot += 1;
        });
        self.kill(process);
    }

    /// Polls none of a process's tasks until `resume`. Its host still takes connections and bytes.
    pub fn pause(&self, process: &FakeEnv) {
        self.tasks.pause(process.process);
    }

    pub fn resume(&self, process: &FakeEnv) {
        self.tasks.resume(process.process);
    }

    /// Sets what becomes of bytes that go one way between two hosts.
    pub fn set_link(&self, from: IpAddr, to: IpAddr, link: Link) {
        self.world.hosts.set_link(from, to, link);
        self.world.network.wake_all();
    }

    /// Resets every connection between two hosts. The bytes on their way are lost.
    pub fn break_connections(&self, one: IpAddr, other: IpAddr) {
        self.world.network.reset_between(one, other);
    }

    /// Sets how far a host's wall clock is ahead of the true time.
    pub fn set_clock_error(&self, host: IpAddr, ahead_ms: i64) {
        (self.world.hosts).change(host, |host| host.clock_error_ms = ahead_ms);
    }

    /// Makes each operation of a host's disk take up to twice `longest`.
    pub fn set_disk_latency(&self, host: IpAddr, longest: Duration) {
        (self.world.hosts).change(host, |host| host.disk_latency = longest);
    }

    pub fn now(&self) -> Instant {
        self.world.now.get()
    }

    /// A digest of every task polled, its time, and every byte sent.
    pub fn trace(&self) -> u64 {
        self.world.trace.get()
    }

    /// Runs until `done`, which is asked before each step. False if `limit` passes first.
    #[must_use]
    pub fn run_until(&self, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
        let end = self.now() + limit;
        while !done() {
            if self.now() >= end {
                return false;
            }
            self.step(end);
        }
        true
    }

    /// Runs `future` as a task of `process`, until it ends or `limit` passes.
    pub fn block_on<T: 'static>(
        &self,
        process: &FakeEnv,
        limit: Duration,
        future: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        let output = Rc::new(RefCell::new(None));
        let slot = output.clone();
        process.spawn(Lane::Client, async move {
            slot.replace(Some(future.await));
        });
        let _ = self.run_until(limit, || output.borrow().is_some());
        output.take()
    }

    fn step(&self, end: Instant) {
        let world = &self.world;
        let next_deadline = world.deadlines.wake_due();
        let chosen = self.tasks.choose(&mut world.rng.borrow_mut());
        let Some(task) = chosen else {
            world
                .now
                .set(next_deadline.map_or(end, |next| next.min(end)));
            return;
        };
        world.record(task);
        world.record(self.now().0.as_micros() as u64);
        self.tasks.poll(task);
        let spent = Duration::from_micros(world.rng.borrow_mut().u64(1..=STEP_MICROS));
        world.now.set(self.now() + spent);
    }
}

/// One process's view of a simulation.
#[derive(Clone)]
pub struct FakeEnv {
    world: Rc<World>,
    tasks: Weak<Tasks>,
    host: IpAddr,
    process: usize,
    core: Rc<Core>,
    disk: FakeDisk,
}

impl FakeEnv {
    /// The same process, for a shard whose tasks behave as on a thread of their own.
    pub fn on_new_core(&self) -> Self {
        Self {
            core: Rc::default(),
            ..self.clone()
        }
    }
}

impl Env for FakeEnv {
    type Disk = FakeDisk;
    type Listener = FakeListener;
    type Stream = FakeStream;
    type Sleep = Sleep;

    fn disk(&self) -> FakeDisk {
        self.disk.clone()
    }

    fn has_bug(&self, bug: PlantedBug) -> bool {
        self.world.bug.get() == Some(bug)
    }

    fn now(&self) -> Instant {
        self.world.now.get()
    }

    fn wall_clock(&self) -> Timestamp {
        let error_ms = self.world.hosts.get(self.host).clock_error_ms;
        Timestamp(START_TIME.0 + self.now().0.as_millis() as i64 + error_ms)
    }

    fn random(&self) -> u64 {
        self.world.rng.borrow_mut().u64(..)
    }

    /// The lanes are alike here, as correctness must not depend on their shares.
    fn spawn(&self, _lane: Lane, task: impl Future<Output = ()> + 'static) {
        if let Some(tasks) = self.tasks.upgrade() {
            let span = tracing::error_span!(parent: None, "on", host = %self.host);
            let (mut task, core): (LocalBoxFuture<()>, _) = (Box::pin(task), self.core.clone());
            let task = poll_fn(move |cx| core.run(|| task.as_mut().poll(cx)));
            tasks.spawn(self.process, Box::pin(task.instrument(span)));
        }
    }

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        self.world.deadlines.sleep_until(deadline)
    }

    async fn yield_if_needed(&self) {
        let mut must_yield = self.world.rng.borrow_mut().u8(..YIELD_ONE_IN) == 0;
        poll_fn(|cx| {
            if !std::mem::take(&mut must_yield) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    fn listen(&self, address: SocketAddr) -> io::Result<FakeListener> {
        net::listen(&self.world, self.process, address)
    }

    /// Hosts here have addresses and no names. It waits for as long as one cannot be reached.
    async fn connect(&self, host: &str, port: u16) -> io::Result<FakeStream> {
        let unknown = |_| io::Error::other("the name has no address");
        let address = SocketAddr::new(host.parse().map_err(unknown)?, port);
        net::connect(&self.world, self.host, address).await
    }
}
