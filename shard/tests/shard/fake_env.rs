//! The simulator's clock, network and processes.

use std::future::poll_fn;
use std::io::{ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use bytes::BytesMut;
use futures::future::join;
use millrace_shard::env::fake::{FakeEnv, FakeStream, Sim};
use millrace_shard::env::{Env, Lane, Listener, Stream, timeout};
use millrace_storage::disk::FakeDisk;

const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7));
const LIMIT: Duration = Duration::from_secs(7200);

async fn write_all(stream: &FakeStream, mut data: &[u8]) {
    while !data.is_empty() {
        let bytes = poll_fn(|cx| stream.poll_write(cx, &[IoSlice::new(data)])).await;
        data = &data[bytes.unwrap()..];
    }
}

async fn read_some(stream: &FakeStream) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(5000);
    poll_fn(|cx| stream.poll_read(cx, &mut buffer, 5000))
        .await
        .unwrap();
    buffer
}

/// A server that echoes one connection, and a client.
fn echo_world(seed: u64) -> (Sim, FakeEnv, FakeEnv) {
    let sim = Sim::new(seed);
    let [server, client] = [(); 2].map(|()| sim.process(FakeDisk::new(seed)));
    let listener = server.listen(ADDRESS).unwrap();
    server.spawn(Lane::Client, async move {
        let (stream, _) = listener.accept().await.unwrap();
        loop {
            match read_some(&stream).await {
                data if data.is_empty() => return,
                data => write_all(&stream, &data).await,
            }
        }
    });
    (sim, server, client)
}

#[test]
fn bytes_arrive_in_order_and_one_seed_gives_one_trace() {
    let trace = |seed| {
        let (sim, _, client) = echo_world(seed);
        let stream = client.connect(ADDRESS).unwrap();
        let talk = async move {
            let sent: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
            let mut echoed = Vec::new();
            let read = async {
                while echoed.len() < sent.len() {
                    echoed.extend_from_slice(&read_some(&stream).await);
                }
            };
            join(write_all(&stream, &sent), read).await;
            sent == echoed
        };
        assert_eq!(sim.block_on(&client, LIMIT, talk), Some(true));
        sim.trace()
    };
    for seed in 0..10 {
        assert_eq!(trace(seed), trace(seed));
        assert_ne!(trace(seed), trace(seed + 1));
    }
}

#[test]
fn a_writer_waits_for_a_reader_that_does_not_read() {
    let (sim, _, client) = echo_world(0);
    let stream = client.connect(ADDRESS).unwrap();
    let flood = async move { write_all(&stream, &vec![0; 1 << 20]).await };
    assert_eq!(sim.block_on(&client, LIMIT, flood), None);
}

#[test]
fn killing_a_process_closes_its_connections_and_frees_its_port() {
    let (sim, server, client) = echo_world(0);
    let stream = client.connect(ADDRESS).unwrap();
    assert_eq!(
        client.listen(ADDRESS).err().unwrap().kind(),
        ErrorKind::AddrInUse
    );
    sim.kill(&server);
    let last = sim.block_on(&client, LIMIT, async move { read_some(&stream).await });
    assert_eq!(last.unwrap(), "");
    assert_eq!(
        client.connect(ADDRESS).err().unwrap().kind(),
        ErrorKind::ConnectionRefused
    );
    assert!(client.listen(ADDRESS).is_ok());
}

#[test]
fn an_idle_world_jumps_to_the_next_deadline() {
    let (sim, _, client) = echo_world(0);
    let (env, started) = (client.clone(), client.wall_clock());
    let deadline = env.now() + Duration::from_secs(3600);
    let wait = async move { timeout(&env, deadline, std::future::pending::<()>()).await };
    assert_eq!(sim.block_on(&client, LIMIT, wait), Some(None));
    assert_eq!(client.wall_clock().0 - started.0, 3_600_000);
}
