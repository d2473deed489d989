//! Real executors, threads and loopback sockets.

#![allow(clippy::disallowed_methods)]

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use bytes::BytesMut;
use futures::FutureExt;
use futures::future::join_all;
use millrace_proto::ShardId;
use millrace_shard::env::real::{RealEnv, launch};
use millrace_shard::env::{Env, Lane, Listener, Stream, timeout};
use millrace_shard::mesh::{self, Port};
use millrace_shard::sync::Notify;
use millrace_storage::disk::{BLOCK_BYTES, Disk, File, Open};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

/// Only so that a hang is a failure.
const PATIENCE: Duration = Duration::from_secs(60);

fn on_shards<S: Send + 'static, T: Send + 'static, F: Future<Output = T> + 'static>(
    seats: Vec<S>,
    main: impl Fn(RealEnv, S) -> F + Clone + Send + 'static,
) -> Vec<T> {
    let count = seats.len();
    let outputs = launch(seats, Duration::from_micros(100), main).unwrap();
    (0..count)
        .map(|_| outputs.recv_timeout(PATIENCE).unwrap())
        .collect()
}

pub fn on_a_shard<F: Future<Output = ()> + 'static>(
    main: impl Fn(RealEnv, ()) -> F + Clone + Send + 'static,
) {
    on_shards(vec![()], main);
}

fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU)
        .filter(|&core| allowed.is_set(core))
        .collect()
}

#[test]
fn shards_are_pinned_in_turn_within_the_allowed_cores() {
    let cores: Vec<_> = allowed_cores().into_iter().rev().take(2).rev().collect();
    let mut allowed = CpuSet::new();
    cores.iter().for_each(|&core| allowed.set(core));
    rustix::thread::sched_setaffinity(None, &allowed).unwrap();

    let mut pinned = on_shards(vec![0, 1, 2], async |_, shard| (shard, allowed_cores()));
    pinned.sort();
    assert_eq!(
        pinned,
        [0, 1, 2].map(|shard| (shard, vec![cores[shard % cores.len()]]))
    );
}

#[test]
fn a_shard_has_a_long_slice_that_its_children_do_not_inherit() {
    fn slice_and_nice() -> (Duration, i32) {
        // SAFETY: it is a struct of integers, and the kernel writes no more than its size.
        let own = unsafe {
            let mut own: libc::sched_attr = std::mem::zeroed();
            let bytes = size_of_val(&own);
            let result = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut own, bytes, 0);
            assert_eq!(result, 0);
            own
        };
        (Duration::from_nanos(own.sched_runtime), own.sched_nice)
    }

    rustix::process::nice(1).unwrap();
    let (usual, nice) = slice_and_nice();
    let (shard, child) = on_shards(vec![()], async |_, ()| {
        let child = thread::spawn(slice_and_nice).join().unwrap();
        (slice_and_nice(), child)
    })[0];
    // Before Linux 6.12, every slice reads as zero.
    assert!(shard.0 > usual || usual.is_zero(), "{shard:?}");
    assert_eq!((shard.1, child.0), (nice, usual));
}

#[test]
fn sleepers_wake_in_order_and_never_early() {
    on_a_shard(async |env, ()| {
        let (start, woken) = (env.now(), RefCell::new(Vec::new()));
        let sleep = async |ms| {
            let deadline = start + Duration::from_millis(ms);
            env.sleep_until(deadline).await;
            assert!(env.now() >= deadline);
            woken.borrow_mut().push(ms);
        };
        let far = start + Duration::from_secs(3600);
        assert!(
            timeout(&env, far, join_all([1, 20, 300].map(sleep)))
                .await
                .is_some()
        );
        assert_eq!(woken.into_inner(), [1, 20, 300]);
        let soon = env.now() + Duration::from_millis(1);
        assert_eq!(timeout(&env, soon, env.sleep_until(far)).await, None);
    });
}

#[test]
fn a_busy_background_task_lets_timers_through() {
    on_a_shard(async |env, ()| {
        let turns = Rc::new(Cell::new(0u64));
        let (busy_env, busy_turns) = (env.clone(), turns.clone());
        env.spawn(Lane::Background, async move {
            loop {
                busy_turns.set(busy_turns.get() + 1);
                busy_env.yield_if_needed().await;
            }
        });
        assert_eq!(turns.get(), 0, "a new task is first polled later");
        while turns.get() == 0 {
            env.sleep_until(env.now() + Duration::from_millis(1)).await;
        }
    });
}

#[test]
fn a_stream_carries_more_than_its_buffers_hold_and_survives_a_hang_up() {
    const PART_BYTES: usize = 4 << 20;
    on_a_shard(async |env, ()| {
        let listener = env.listen(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_address();
        let client = thread::spawn(move || {
            let mut socket = TcpStream::connect(address).unwrap();
            socket.write_all(b"hello").unwrap();
            let mut reply = vec![0; 2 * PART_BYTES];
            socket.read_exact(&mut reply).unwrap();
            (socket.local_addr().unwrap(), reply)
        });
        let (stream, peer) = listener.accept().await.unwrap();

        let mut request = BytesMut::with_capacity(64);
        while request.len() < 5 {
            let bytes = poll_fn(|cx| stream.poll_read(cx, &mut request, 2)).await;
            assert!((1..=2).contains(&bytes.unwrap()));
        }
        assert_eq!(request, "hello");

        let parts = [vec![1; PART_BYTES], vec![2; PART_BYTES]];
        let mut slices = &mut [IoSlice::new(&parts[0]), IoSlice::new(&parts[1])][..];
        while !slices.is_empty() {
            let bytes = poll_fn(|cx| stream.poll_write(cx, slices)).await.unwrap();
            IoSlice::advance_slices(&mut slices, bytes);
        }
        let end = poll_fn(|cx| stream.poll_read(cx, &mut request, 2)).await;
        assert_eq!(end.unwrap(), 0);
        let (client_address, reply) = client.join().unwrap();
        assert_eq!(peer, client_address);
        assert!(reply == parts.concat());

        let more = [IoSlice::new(b"anyone?")];
        while poll_fn(|cx| stream.poll_write(cx, &more)).await.is_ok() {}
    });
}

#[test]
fn last_bytes_and_the_end_both_show_and_a_dropped_stream_closes() {
    on_a_shard(async |env, ()| {
        let listener = env.listen(([127, 0, 0, 1], 0).into()).unwrap();
        let port = listener.local_address().port();
        let near = env.connect("127.0.0.1", port).await.unwrap();
        let (far, _) = listener.accept().await.unwrap();
        let sent = poll_fn(|cx| near.poll_write(cx, &[IoSlice::new(b"bye")])).await;
        assert_eq!(sent.unwrap(), 3);
        drop(near);
        env.sleep_until(env.now() + Duration::from_millis(5)).await;
        let mut heard = BytesMut::with_capacity(64);
        for bytes in [3, 0, 0] {
            let read = poll_fn(|cx| far.poll_read(cx, &mut heard, 32)).await;
            assert_eq!(read.unwrap(), bytes);
        }
    });
}

#[test]
fn more_sockets_than_the_ring_holds_may_become_ready_at_once() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    let count = (limit.maximum.unwrap_or(u64::MAX) / 3).min(2500);
    on_shards(vec![count], async |env, count| {
        let listener = env.listen(([127, 0, 0, 1], 0).into()).unwrap();
        let mut pairs = Vec::new();
        for _ in 0..count {
            let near = TcpStream::connect(listener.local_address()).unwrap();
            pairs.push((near, listener.accept().await.unwrap().0));
        }
        let mut heard = BytesMut::new();
        for _ in 0..2 {
            (pairs.iter()).for_each(|(near, _)| (&*near).write_all(b"a").unwrap());
            for (_, far) in &pairs {
                heard.reserve(8);
                let read = poll_fn(|cx| far.poll_read(cx, &mut heard, 8)).await;
                assert_eq!(read.unwrap(), 1);
            }
            // Some are dropped with their watches lapsed.
            pairs.truncate(pairs.len() * 2 / 3);
        }
    });
}

#[test]
fn sockets_are_still_heard_after_more_events_than_the_ring_holds() {
    on_a_shard(async |env, ()| {
        let listener = env.listen(([127, 0, 0, 1], 0).into()).unwrap();
        let mut near = TcpStream::connect(listener.local_address()).unwrap();
        near.set_nodelay(true).unwrap();
        let (far, _) = listener.accept().await.unwrap();
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let file = env.disk().open(file.path(), Open::Existing).await.unwrap();
        let mut heard = BytesMut::with_capacity(8192);
        for count in [3000, 1] {
            // Each read enters the ring, and is abandoned with its completion not taken.
            for _ in 0..count {
                near.write_all(b"a").unwrap();
                assert!(file.read(0, BLOCK_BYTES).now_or_never().is_none());
            }
            heard.clear();
            while heard.len() < count {
                let read = poll_fn(|cx| far.poll_read(cx, &mut heard, 4096)).await;
                assert!(read.unwrap() > 0);
            }
            assert!(file.read(0, BLOCK_BYTES).await.unwrap().is_empty());
        }
    });
}

#[test]
fn a_shard_connects_by_address_or_by_name_or_is_refused() {
    on_a_shard(async |env, ()| {
        let listener = env.listen(([127, 0, 0, 1], 0).into()).unwrap();
        let port = listener.local_address().port();
        for host in ["127.0.0.1", "localhost"] {
            let near = env.connect(host, port).await.unwrap();
            let (far, _) = listener.accept().await.unwrap();
            let sent = poll_fn(|cx| near.poll_write(cx, &[IoSlice::new(b"a")])).await;
            let mut heard = BytesMut::with_capacity(8);
            let read = poll_fn(|cx| far.poll_read(cx, &mut heard, 8)).await;
            assert_eq!(
                (sent.unwrap(), read.unwrap(), &heard[..]),
                (1, 1, &b"a"[..])
            );
        }
        // The port of a connection's near end is taken, and nothing listens on it.
        let near = TcpStream::connect(listener.local_address()).unwrap();
        let refused = env.connect("127.0.0.1", near.local_addr().unwrap().port());
        let error = refused.await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn calls_between_threads_keep_their_order_and_all_come_back() {
    const SHARDS: usize = 3;
    const CALLS: u64 = 1000;
    #[derive(Default)]
    struct Tally {
        calls_from: [Cell<u64>; SHARDS],
        finished: Cell<usize>,
        changed: Notify,
    }

    let totals = on_shards(mesh::wire(SHARDS), async |env, port: Port<Tally>| {
        let (mesh, tally) = (port.open(&env), Rc::default());
        env.spawn(Lane::Client, mesh.attach(&tally));
        let me = mesh.id().0;
        let next = ShardId((me + 1) % SHARDS);
        for n in 0..CALLS {
            mesh.send(next, move |there| there.calls_from[me].set(n));
            let seen = mesh.call(next, move |there| {
                std::future::ready(there.calls_from[me].get())
            });
            assert_eq!(seen.await, n);
        }
        for shard in 0..SHARDS {
            mesh.send(ShardId(shard), |there| {
                there.finished.set(there.finished.get() + 1);
                there.changed.notify();
            });
        }
        while tally.finished.get() < SHARDS {
            tally.changed.notified().await;
        }
        mesh.messages_sent()
    });
    assert_eq!(totals, [2 * CALLS + SHARDS as u64 - 1; SHARDS]);
}
