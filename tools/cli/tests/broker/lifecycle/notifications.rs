//! What a node tells a service manager, which here is a socket of the test's own.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::process::Signal;

use crate::cluster::Cluster;
use crate::harness::{Launch, PATIENCE, Process};

const RECOVERING: &str = "STATUS=Recovering the data directory\n";
const STOPPING: &str = "STOPPING=1\nSTATUS=Handing over partitions and writing a checkpoint\n";

struct Manager {
    socket: UnixDatagram,
    /// The value of NOTIFY_SOCKET.
    name: String,
}

impl Manager {
    fn at(name: String) -> Self {
        let address = match name.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&name),
        };
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, name }
    }

    fn in_abstract_space() -> Self {
        Self::at(format!("@millrace-test-{}", fastrand::u64(..)))
    }

    fn spawn(&self, mut command: std::process::Command) -> Process {
        command.env("NOTIFY_SOCKET", &self.name);
        Process::spawn(command)
    }

    fn next(&self) -> String {
        let mut message = [0; 4096];
        let length = self.socket.recv(&mut message).unwrap();
        String::from_utf8(message[..length].to_vec()).unwrap()
    }

    /// A stop's one message, and no other.
    #[track_caller]
    fn assert_stops(&self, process: &mut Process) {
        process.signal(Signal::TERM);
        assert_eq!(self.next(), STOPPING);
        assert_eq!(process.wait().code(), Some(0));
        self.socket.set_nonblocking(true).unwrap();
        let more = self.socket.recv(&mut [0]).map_err(|error| error.kind());
        assert_eq!(more, Err(ErrorKind::WouldBlock));
        self.socket.set_nonblocking(false).unwrap();
    }
}

#[test]
fn a_node_says_that_it_is_ready_when_it_takes_clients() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("notify").to_str().unwrap().to_owned();
    let launch = Launch::new();
    for manager in [Manager::at(path), Manager::in_abstract_space()] {
        let mut process = manager.spawn(launch.command());
        assert_eq!(manager.next(), RECOVERING);
        assert_eq!(manager.next(), "STATUS=Loading the metadata\n");
        let ready = manager.next();
        let address = ready.strip_prefix("READY=1\nSTATUS=Serving as node 1 on ");
        TcpStream::connect(address.expect(&ready).trim_end()).unwrap();
        manager.assert_stops(&mut process);
    }
}

#[test]
fn a_node_is_not_ready_without_the_others_and_says_what_it_waits_for() {
    let (mut cluster, manager) = (Cluster::plan(&[]), Manager::in_abstract_space());
    let (first, seeds) = (cluster.launch(1), cluster.seeds.join(", "));
    let seeking = format!("STATUS=Waiting for a seed with a cluster, or for all of {seeds}\n");
    let joining = format!("STATUS=Waiting for a majority of the cluster of {seeds}\n");

    let mut process = manager.spawn(first.command());
    assert_eq!(manager.next(), seeking);
    manager.assert_stops(&mut process);

    let mut process = manager.spawn(first.command());
    assert_eq!(manager.next(), seeking);
    for id in [2, 3] {
        cluster.spawn(id, cluster.launch(id));
    }
    assert_eq!([manager.next(), manager.next()], [RECOVERING, &joining]);
    assert!(manager.next().starts_with("READY=1\n"));
    for id in [2, 3] {
        cluster[id].process.wait_until_ready();
    }
    for id in [2, 3] {
        cluster.kill(id);
    }
    manager.assert_stops(&mut process);

    let mut process = manager.spawn(first.command());
    assert_eq!([manager.next(), manager.next()], [RECOVERING, &joining]);
    manager.assert_stops(&mut process);

    let _process = manager.spawn(first.command());
    assert_eq!([manager.next(), manager.next()], [RECOVERING, &joining]);
    cluster.respawn(2);
    assert!(manager.next().starts_with("READY=1\n"));
}

#[test]
fn a_manager_that_cannot_be_reached_gets_a_warning_and_stops_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let absent = dir.path().join("absent").to_str().unwrap().to_owned();
    for name in [absent, "relative".to_owned(), format!("/{:200}", "")] {
        let launch = Launch::new().flag("shards", "1");
        let mut broker = launch.start_with(|command| _ = command.env("NOTIFY_SOCKET", &name));
        broker.stop();
        let log = broker.process.log();
        assert!(log.contains("cannot notify the service manager"), "{name}");
    }
}
