//! Messages between shards, under the simulator.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use millrace_proto::ShardId;
use millrace_shard::env::fake::{FakeEnv, Sim};
use millrace_shard::env::{Env, Lane};
use millrace_shard::mesh::{self, Mesh, Port};
use millrace_storage::disk::FakeDisk;

use crate::sync::Probe;

const LIMIT: Duration = Duration::from_secs(10);

struct Shard {
    env: FakeEnv,
    mesh: Mesh<Shard>,
    seen: RefCell<Vec<u32>>,
}

impl Shard {
    fn new(env: &FakeEnv, port: Port<Self>) -> Rc<Self> {
        Rc::new(Self {
            env: env.clone(),
            mesh: port.open(env),
            seen: RefCell::default(),
        })
    }
}

fn node<const SHARDS: usize>(seed: u64) -> (Sim, FakeEnv, [Rc<Shard>; SHARDS]) {
    let sim = Sim::new(seed);
    let env = sim.process(FakeDisk::new(seed));
    let mut ports = mesh::wire(SHARDS).into_iter();
    let shards = [(); SHARDS].map(|()| {
        let shard = Shard::new(&env, ports.next().unwrap());
        env.spawn(Lane::Client, shard.mesh.attach(&shard));
        shard
    });
    (sim, env, shards)
}

#[test]
fn calls_begin_in_order_without_being_polled_and_may_wait() {
    for seed in 0..10 {
        let (sim, env, [here, there]) = node(seed);
        let call = |n: u32| {
            here.mesh.call(ShardId(1), move |shard| {
                shard.seen.borrow_mut().push(n);
                let pause = Duration::from_millis(u64::from(n % 3));
                shard
                    .env
                    .sleep_until(shard.env.now() + pause)
                    .map(move |()| n)
            })
        };
        let calls: Vec<_> = (0..200).map(call).collect();
        assert!(sim.run_until(LIMIT, || there.seen.borrow().len() == 200));
        let answers = sim.block_on(&env, LIMIT, futures::future::join_all(calls));
        assert_eq!(*there.seen.borrow(), Vec::from_iter(0..200));
        assert_eq!(answers.unwrap(), Vec::from_iter(0..200));
        assert_eq!(here.mesh.messages_sent(), 200);
    }
}

#[test]
fn work_for_the_same_shard_needs_no_message() {
    let (_sim, _, [only]) = node(0);
    only.mesh
        .send(ShardId(0), |shard| shard.seen.borrow_mut().push(1));
    let call = only
        .mesh
        .call(ShardId(0), |shard| std::future::ready(shard.seen.take()));
    assert_eq!(call.now_or_never(), Some(vec![1]));
    let (reply, pending) = only.mesh.reply();
    reply.send(2);
    assert_eq!(pending.now_or_never(), Some(Some(2)));
    assert_eq!(only.mesh.messages_sent(), 0);
}

#[test]
fn a_dropped_reply_is_reported_and_a_late_one_harms_nobody() {
    let (sim, env, [here, _]) = node(0);
    let (late, abandoned) = here.mesh.reply::<u8>();
    drop(abandoned);
    let (dropped, pending) = here.mesh.reply::<u8>();
    here.mesh.send(ShardId(1), move |_| {
        late.send(1);
        drop(dropped);
    });
    assert_eq!(sim.block_on(&env, LIMIT, pending), Some(None));
}

#[test]
fn a_burst_wakes_its_target_once() {
    let env = Sim::new(0).process(FakeDisk::new(0));
    let mut shards = mesh::wire(2).into_iter().map(|port| Shard::new(&env, port));
    let (here, there) = (shards.next().unwrap(), shards.next().unwrap());
    let mut mailbox = Probe::new(there.mesh.attach(&there).boxed_local());
    mailbox.poll();
    for n in 0..10 {
        here.mesh
            .send(ShardId(1), move |shard| shard.seen.borrow_mut().push(n));
    }
    mailbox.poll();
    assert_eq!((mailbox.wakes(), there.seen.borrow().len()), (1, 10));
}

#[test]
fn a_killed_node_is_freed_with_its_messages() {
    let (sim, env, shards) = node::<2>(0);
    let cargo = std::sync::Arc::new(());
    let carried = cargo.clone();
    drop(shards[0].mesh.call(ShardId(1), |_| async { carried }));
    let shards = shards.map(|shard| Rc::downgrade(&shard));
    sim.kill(&env);
    assert!(shards.iter().all(|shard| shard.upgrade().is_none()));
    assert_eq!(std::sync::Arc::strong_count(&cargo), 1);
}
