//! The simulator's clock, network and processes.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use futures::future::join;
use millrace_shard::env::fake::{FakeEnv, FakeStream, Link, Sim};
use millrace_shard::env::{Env, Lane, Listener, Stream, timeout};
use millrace_storage::disk::{Disk, FakeDisk};

const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7));
const SERVER: IpAddr = ADDRESS.ip();
const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const LIMIT: Duration = Duration::from_secs(7200);

async fn write_all(stream: &FakeStream, mut data: &[u8]) {
    while !data.is_empty() {
        let bytes = poll_fn(|cx| stream.poll_write(cx, &[IoSlice::new(data)])).await;
        data = &data[bytes.unwrap()..];
    }
}

async fn read_some(stream: &FakeStream) -> io::Result<BytesMut> {
    let mut buffer = BytesMut::with_capacity(5000);
    poll_fn(|cx| stream.poll_read(cx, &mut buffer, 5000)).await?;
    Ok(buffer)
}

/// Like the next, it gives `None` if nothing comes of it.
fn connect(sim: &Sim, client: &FakeEnv) -> Option<io::Result<Rc<FakeStream>>> {
    let env = client.clone();
    let connect = async move {
        let host = SERVER.to_string();
        let connect = env.connect(&host, ADDRESS.port());
        timeout(&env, env.now() + LIMIT / 2, connect).await
    };
    Some(sim.block_on(client, LIMIT, connect)??.map(Rc::new))
}

/// Sends `data`, and reads once.
fn exchange(
    sim: &Sim,
    client: &FakeEnv,
    stream: &Rc<FakeStream>,
    data: &'static [u8],
) -> Option<Result<BytesMut, ErrorKind>> {
    let (env, stream) = (client.clone(), stream.clone());
    sim.block_on(client, LIMIT, async move {
        write_all(&stream, data).await;
        let read = timeout(&env, env.now() + LIMIT / 2, read_some(&stream)).await;
        Some(read?.map_err(|error| error.kind()))
    })?
}

/// A server that echoes one connection, and a client.
fn echo_world(seed: u64) -> (Sim, FakeEnv, FakeEnv) {
    let sim = Sim::new(seed);
    let [server, client] = [SERVER, CLIENT].map(|host| sim.process_on(host, FakeDisk::new(seed)));
    let listener = server.listen(ADDRESS).unwrap();
    server.spawn(Lane::Client, async move {
        let (stream, _) = listener.accept().await.unwrap();
        while let Ok(data) = read_some(&stream).await
            && !data.is_empty()
        {
            write_all(&stream, &data).await;
        }
    });
    (sim, server, client)
}

#[test]
fn bytes_arrive_in_order_and_one_seed_gives_one_trace() {
    let trace = |seed| {
        let (sim, _, client) = echo_world(seed);
        let stream = connect(&sim, &client).unwrap().unwrap();
        let talk = async move {
            let sent: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
            let mut echoed = Vec::new();
            let read = async {
                while echoed.len() < sent.len() {
                    echoed.extend_from_slice(&read_some(&stream).await.unwrap());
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
    let stream = connect(&sim, &client).unwrap().unwrap();
    let flood = async move { write_all(&stream, &vec![0; 1 << 20]).await };
    assert_eq!(sim.block_on(&client, LIMIT, flood), None);
}

#[test]
fn killing_a_process_closes_its_connections_and_frees_its_port() {
    let (sim, server, client) = echo_world(0);
    let stream = connect(&sim, &client).unwrap().unwrap();
    assert_eq!(
        client.listen(ADDRESS).err().unwrap().kind(),
        ErrorKind::AddrInUse
    );
    sim.kill(&server);
    let last = sim.block_on(&client, LIMIT, async move { read_some(&stream).await });
    assert_eq!(last.unwrap().unwrap(), "");
    assert_eq!(
        connect(&sim, &client).unwrap().err().unwrap().kind(),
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

#[test]
fn a_cut_link_holds_bytes_and_new_connections_until_it_is_mended() {
    for (from, to) in [(CLIENT, SERVER), (SERVER, CLIENT)] {
        let (sim, _, client) = echo_world(0);
        let stream = connect(&sim, &client).unwrap().unwrap();
        sim.set_link(from, to, Link::Cut);
        assert_eq!(exchange(&sim, &client, &stream, b"a"), None);
        assert!(connect(&sim, &client).is_none());
        sim.set_link(from, to, Link::Sound);
        assert_eq!(exchange(&sim, &client, &stream, b""), Some(Ok("a".into())));
    }
}

#[test]
fn a_link_is_cut_one_way_only() {
    let (sim, server, client) = echo_world(0);
    let stream = connect(&sim, &client).unwrap().unwrap();
    sim.set_link(CLIENT, SERVER, Link::Cut);
    sim.kill(&server);
    assert_eq!(exchange(&sim, &client, &stream, b""), Some(Ok("".into())));
}

#[test]
fn a_slow_link_and_a_slow_disk_take_time() {
    let (sim, _, client) = echo_world(0);
    let stream = connect(&sim, &client).unwrap().unwrap();
    sim.set_link(SERVER, CLIENT, Link::Slow(Duration::from_secs(1000)));
    assert_eq!(exchange(&sim, &client, &stream, b"a"), Some(Ok("a".into())));
    let echoed = sim.now();
    assert!(echoed.0 > Duration::from_secs(1));

    sim.set_disk_latency(CLIENT, Duration::from_secs(1000));
    let disk = client.disk();
    let listed = sim.block_on(&client, LIMIT, async move { disk.list("/".as_ref()).await });
    assert!(listed.is_some() && sim.now().since(echoed) > Duration::from_secs(1));
}

#[test]
fn a_paused_process_answers_when_it_resumes() {
    let (sim, server, client) = echo_world(0);
    sim.pause(&server);
    let stream = connect(&sim, &client).unwrap().unwrap();
    assert_eq!(exchange(&sim, &client, &stream, b"a"), None);
    sim.resume(&server);
    assert_eq!(exchange(&sim, &client, &stream, b""), Some(Ok("a".into())));
}

#[test]
fn a_host_that_lost_power_is_silent_until_it_is_back_and_is_written_to() {
    let (sim, server, client) = echo_world(0);
    let stream = connect(&sim, &client).unwrap().unwrap();
    sim.power_off(&server);
    assert!(connect(&sim, &client).is_none());
    sim.process_on(SERVER, server.disk());
    assert_eq!(exchange(&sim, &client, &stream, b""), None);
    let reset = Some(Err(ErrorKind::ConnectionReset));
    assert_eq!(exchange(&sim, &client, &stream, b"a"), reset);
}

#[test]
fn a_broken_connection_gives_an_error() {
    let (sim, _, client) = echo_world(0);
    let stream = connect(&sim, &client).unwrap().unwrap();
    sim.break_connections(SERVER, CLIENT);
    let reset = Some(Err(ErrorKind::ConnectionReset));
    assert_eq!(exchange(&sim, &client, &stream, b""), reset);
}

#[test]
fn each_host_has_its_own_wall_clock() {
    let (sim, server, client) = echo_world(0);
    sim.set_clock_error(SERVER, -5);
    assert_eq!(server.wall_clock().0, client.wall_clock().0 - 5);
}
