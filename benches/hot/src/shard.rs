//! What a request costs its shard's runtime: a timeout, and a call to another shard and back.

use std::future::ready;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use criterion::Criterion;
use futures::FutureExt;
use millrace_proto::ShardId;
use millrace_shard::env::Env;
use millrace_shard::env::fake::Sim;
use millrace_shard::mesh;
use millrace_storage::disk::FakeDisk;

/// A timeout that is set and cancelled, among others. The real `Env` has the same queue.
pub fn deadlines(criterion: &mut Criterion) {
    let sim = Sim::new(0);
    let env = sim.process(FakeDisk::new(0));
    let sleep = |ms| {
        let mut sleep = env.sleep_until(env.now() + Duration::from_millis(ms));
        assert!((&mut sleep).now_or_never().is_none());
        sleep
    };
    for count in [10, 10_000] {
        let _others = Vec::from_iter((1..=count).map(sleep));
        criterion.bench_function(&format!("deadline/{count}"), |bencher| {
            bencher.iter(|| sleep(count / 2));
        });
    }
}

/// Both shards are on this thread, so it leaves out the wake-up and the move of cache lines.
pub fn mailbox(criterion: &mut Criterion) {
    let sim = Sim::new(0);
    let env = sim.process(FakeDisk::new(0));
    let meshes = Vec::from_iter(mesh::wire(2).into_iter().map(|port| port.open(&env)));
    let mut here = pin!(meshes[0].attach(&Rc::new(0_u64)));
    let mut there = pin!(meshes[1].attach(&Rc::new(1_u64)));
    let cx = &mut Context::from_waker(Waker::noop());
    criterion.bench_function("mailbox_call", |bencher| {
        bencher.iter(|| {
            let call = pin!(meshes[0].call(ShardId(1), |state| ready(**state)));
            let _ = (there.as_mut().poll(cx), here.as_mut().poll(cx));
            assert_eq!(call.poll(cx), Poll::Ready(1));
        });
    });
}
