//! Listening and connecting.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::rc::{Rc, Weak};

use super::World;
use super::stream::{Connection, FakeStream};
use crate::env::Listener;
use crate::sync::Notify;

const FIRST_EPHEMERAL_PORT: u16 = 32768;

#[derive(Default)]
pub(super) struct Network {
    listeners: RefCell<BTreeMap<SocketAddr, Vec<Weak<Backlog>>>>,
    connections: RefCell<Vec<Weak<Connection>>>,
    ports_given: Cell<u16>,
    /// A link or a host's power has changed.
    changed: Notify,
}

impl Network {
    /// Has all who wait on the network look at it again.
    pub fn wake_all(&self) {
        self.changed.notify();
        self.each_connection(Connection::wake);
    }

    pub fn reset_between(&self, one: IpAddr, other: IpAddr) {
        self.each_connection(|connection| {
            if connection.joins(one, other) {
                connection.reset();
            }
        });
    }

    fn each_connection(&self, visit: impl Fn(&Connection)) {
        let mut connections = self.connections.borrow_mut();
        connections.retain(|weak| weak.upgrade().inspect(|open| visit(open)).is_some());
    }

    fn ephemeral_port(&self) -> u16 {
        let count = self.ports_given.get();
        self.ports_given.set(count.wrapping_add(1));
        FIRST_EPHEMERAL_PORT | count
    }

    fn listening_on(&self, address: SocketAddr) -> Vec<Rc<Backlog>> {
        let listeners = self.listeners.borrow();
        let all = listeners.get(&address).into_iter().flatten();
        all.filter_map(Weak::upgrade).collect()
    }
}

struct Backlog {
    process: usize,
    connections: RefCell<VecDeque<(FakeStream, SocketAddr)>>,
    arrived: Notify,
}

pub struct FakeListener {
    address: SocketAddr,
    backlog: Rc<Backlog>,
}

pub(super) fn listen(
    world: &World,
    process: usize,
    mut address: SocketAddr,
) -> io::Result<FakeListener> {
    let network = &world.network;
    if address.port() == 0 {
        address.set_port(network.ephemeral_port());
    }
    let mut sharers = network.listening_on(address);
    if sharers.iter().any(|other| other.process != process) {
        return Err(ErrorKind::AddrInUse.into());
    }
    let backlog = Rc::new(Backlog {
        process,
        connections: RefCell::default(),
        arrived: Notify::new(),
    });
    sharers.push(backlog.clone());
    let sharers = sharers.iter().map(Rc::downgrade).collect();
    network.listeners.borrow_mut().insert(address, sharers);
    Ok(FakeListener { address, backlog })
}

pub(super) async fn connect(
    world: &Rc<World>,
    from: IpAddr,
    address: SocketAddr,
) -> io::Result<FakeStream> {
    let (hosts, network, to) = (&world.hosts, &world.network, address.ip());
    let round_trip = hosts.longest_delay(from, to) + hosts.longest_delay(to, from);
    world.deadlines.sleep_until(world.within(round_trip)).await;
    while hosts.get(to).is_off || hosts.is_cut(from, to) || hosts.is_cut(to, from) {
        network.changed.notified().await;
    }
    let backlog = world.rng.borrow_mut().choice(network.listening_on(address));
    let backlog = backlog.ok_or(ErrorKind::ConnectionRefused)?;
    let (connection, [client, server]) = Connection::open(world, [from, to]);
    network.connections.borrow_mut().push(connection);
    let peer = (from, network.ephemeral_port()).into();
    backlog.connections.borrow_mut().push_back((server, peer));
    backlog.arrived.notify();
    Ok(client)
}

impl Listener for FakeListener {
    type Stream = FakeStream;

    fn local_address(&self) -> SocketAddr {
        self.address
    }

    async fn accept(&self) -> io::Result<(FakeStream, SocketAddr)> {
        loop {
            if let Some(connection) = self.backlog.connections.borrow_mut().pop_front() {
                return Ok(connection);
            }
            self.backlog.arrived.notified().await;
        }
    }
}
