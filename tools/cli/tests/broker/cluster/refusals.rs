//! Nodes that do not belong, and bytes that are no node's.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::nodes::column;
use super::{Cluster, Load, free_address};
use crate::harness::{Launch, PATIENCE, assert_refuses};

#[test]
fn a_node_of_another_cluster_and_a_duplicate_id_are_refused() {
    let mut cluster = Cluster::start();
    let load = Load::start(&cluster, &cluster.topic("t", 3));
    let ours = cluster.status()["cluster_id"].clone();
    let seeds = cluster.seeds.clone();

    let mut foreign = cluster.lone_launch(1).flag("node-id", "7").start();
    foreign.stop();
    for seeds in [seeds.join(","), seeds[1].clone()] {
        let mut command = foreign.command();
        command.args(["--peer", &free_address(), "--seeds", &seeds]);
        assert_refuses(command, &["refused", ours.as_str().unwrap(), "--data-dir"]);
    }
    foreign.restart();

    let newcomer = cluster.launch(4);
    let as_node = |id| {
        let mut command = newcomer.command();
        command.args(["--node-id", id]);
        command
    };
    assert_refuses(as_node("2"), &["node id 2", &seeds[1], "--node-id"]);
    cluster.kill(3);
    assert_refuses(as_node("3"), &["node id 3", &seeds[2], "--node-id"]);
    assert_eq!(column(&cluster.status(), "id"), json!([1, 2, 3]));
    // The refusals left no mark on its directory.
    cluster.spawn(4, newcomer);
    cluster.restart(&[3]);
    cluster.settle();
    load.finish(&cluster);
}

#[test]
fn bad_seeds_and_peer_addresses_are_refused_in_one_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let (own, port) = (free_address(), |text: &str| {
        text.rsplit_once(':').unwrap().1.to_owned()
    });
    let (twice, wildcard) = (format!("{own},{own}"), format!("0.0.0.0:{}", port(&own)));
    let many = Vec::from_iter((0..33).map(|_| free_address())).join(",");
    for (flag, value, words) in [
        ("seeds", "", "1 to 32 addresses"),
        ("seeds", ",", "1 to 32 addresses"),
        ("seeds", &many, "1 to 32 addresses"),
        ("seeds", "localhost", "HOST:PORT"),
        ("seeds", &format!("tcp://{own}"), "HOST:PORT"),
        ("seeds", &format!("{own} {own}"), "HOST:PORT"),
        ("seeds", "localhost:65536", "65535"),
        ("seeds", "localhost:0", "no node can connect"),
        ("seeds", &wildcard, "no node can connect"),
        ("seeds", &twice, "twice"),
        ("peer", "9093", "HOST:PORT"),
        ("peer", &taken, "stop the process"),
    ] {
        let launch = Launch::new().flag(flag, value);
        assert_refuses(launch.command(), &[flag, words]);
    }
}

/// With the length and the checksums that a link's frames have.
fn frame(length: u32, body: &[u8]) -> Vec<u8> {
    let mut bytes = [length, crc32c::crc32c(body)]
        .map(u32::to_le_bytes)
        .concat();
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    [&bytes, body].concat()
}

#[test]
fn garbage_on_the_peer_port_closes_that_connection_and_no_more() {
    let cluster = Cluster::start();
    let load = Load::start(&cluster, &cluster.topic("t", 3));
    let mut random = fastrand::Rng::with_seed(1);
    let noise = Vec::from_iter((0..4096).map(|_| random.u8(..)));
    let silent = TcpStream::connect(&cluster.seeds[0]).unwrap();
    let mut streams = vec![silent];
    for bytes in [
        b"GET /ready HTTP/1.1\r\n\r\n".to_vec(),
        // ApiVersions, from a client that was given the wrong port.
        vec![0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0],
        vec![0; 64],
        vec![0xff; 64],
        frame(u32::MAX, b""),
        frame(0, b""),
        frame(100, &noise[..100]),
        frame(100, &noise[..50]),
        noise,
    ] {
        for peer in &cluster.seeds {
            let mut stream = TcpStream::connect(peer).unwrap();
            stream.write_all(&bytes).unwrap();
            streams.push(stream);
        }
    }
    for mut stream in streams {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let read = stream.read(&mut [0]).map_err(|error| error.kind());
        let is_closed = matches!(read, Ok(0) | Err(std::io::ErrorKind::ConnectionReset));
        assert!(is_closed, "{read:?}");
    }
    cluster.until_logged(1, "refused a peer");
    assert_eq!(column(&cluster.status(), "id"), json!([1, 2, 3]));
    load.finish(&cluster);
}
