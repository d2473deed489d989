//! Connections by their address. Every address of 127/8 is this machine's.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_client::encode_request;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::harness::settings::{CLUSTER, SET};
use crate::harness::{Broker, Launch, PATIENCE, assert_refuses, eventually};

const OVERRIDES: &str = "max.connections.per.ip.overrides";

/// A connection from 127.0.0.`host`, if the broker answers on it.
fn from(broker: &Broker, host: u8) -> Option<TcpStream> {
    let socket = net::socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )
    .unwrap();
    net::bind(
        &socket,
        &SocketAddr::from((Ipv4Addr::new(127, 0, 0, host), 0)),
    )
    .unwrap();
    net::connect(&socket, &broker.address.parse::<SocketAddr>().unwrap()).unwrap();
    let (mut stream, mut hello) = (TcpStream::from(socket), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    encode_request(&mut hello, 1, 0, &ApiVersionsRequest::default()).unwrap();
    stream.write_all(&hello).ok()?;
    stream.read_exact(&mut [0; 4]).ok().map(|()| stream)
}

fn as_many_as_it_takes(broker: &Broker, host: u8) -> Vec<TcpStream> {
    (0..20).map_while(|_| from(broker, host)).collect()
}

#[test]
fn each_address_has_its_own_limit_over_all_shards() {
    let broker = Broker::with(&[
        ("max.connections.per.ip", "5"),
        (OVERRIDES, "127.0.0.3:9,127.0.0.4:0"),
    ]);
    let mut open = [2, 3, 4, 5].map(|host| as_many_as_it_takes(&broker, host));
    assert_eq!(open.each_ref().map(Vec::len), [5, 9, 0, 5]);
    assert!(
        broker
            .process
            .log()
            .contains("raise max.connections.per.ip")
    );
    open[0].pop();
    open[0].push(eventually("the free place", || from(&broker, 2)));

    broker.set(CLUSTER, OVERRIDES, "127.0.0.2:7");
    assert_eq!(as_many_as_it_takes(&broker, 2).len(), 2);
    assert_eq!(as_many_as_it_takes(&broker, 4).len(), 5);
}

#[test]
fn limits_that_are_malformed_or_would_lock_everybody_out_are_refused() {
    let refuses =
        |name, value, words| assert_refuses(Launch::new().set(name, value).command(), &[words]);
    refuses(OVERRIDES, "kafka:3", "an IP address and a count");
    refuses("max.connections.per.ip", "0", "lets some address in");
    let broker = Broker::start();
    for (name, value, words) in [
        (OVERRIDES, "10.0.0.7", "an IP address and a count"),
        (OVERRIDES, "127.0.0.1:3", "no tool could connect"),
        ("max.connections.per.ip", "3", "no tool could connect"),
    ] {
        let (_, message) = broker
            .edit(CLUSTER, &[(name, SET, Some(value))])
            .unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}
