//! TCP in memory. Bytes arrive late and in pieces, but in order, and a full buffer stops the writer.
//!
//! When one end closes, the other reads what was sent and then the end of the stream, and its
//! writes fail.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use millrace_proto::Instant;

use super::World;
use crate::env::{Listener, Sleep, Stream};
use crate::sync::Notify;

/// Each direction of a connection gets one of these as its buffer.
const BUFFER_BYTES: [usize; 3] = [1 << 10, 16 << 10, 256 << 10];
const LONGEST_DELAY_MICROS: u64 = 500;
/// One write in this many is cut short although there is room.
const SHORT_WRITE_ONE_IN: u8 = 4;
const FIRST_EPHEMERAL_PORT: u16 = 32768;

#[derive(Default)]
pub(super) struct Network {
    listeners: RefCell<BTreeMap<SocketAddr, Vec<Weak<Backlog>>>>,
    ports_given: Cell<u16>,
}

impl Network {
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

pub(super) fn connect(world: &Rc<World>, address: SocketAddr) -> io::Result<FakeStream> {
    let rng = &mut world.rng.borrow_mut();
    let backlog = rng.choice(world.network.listening_on(address));
    let backlog = backlog.ok_or(ErrorKind::ConnectionRefused)?;
    let [up, down] = [(); 2].map(|()| {
        Rc::new(RefCell::new(Pipe {
            room_bytes: BUFFER_BYTES[rng.usize(..BUFFER_BYTES.len())],
            ..Pipe::default()
        }))
    });
    let end = |incoming, outgoing| FakeStream {
        world: world.clone(),
        incoming,
        outgoing,
    };
    let peer = (Ipv4Addr::LOCALHOST, world.network.ephemeral_port()).into();
    let server = end(up.clone(), down.clone());
    backlog.connections.borrow_mut().push_back((server, peer));
    backlog.arrived.notify();
    Ok(end(down, up))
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

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    /// Each with the time at which it arrives, if those before it have.
    pieces: VecDeque<(Instant, Bytes)>,
    room_bytes: usize,
    closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
    /// The reader's wait for a piece that is on its way.
    arrival: Option<Sleep>,
}

fn wake(waiter: &mut Option<Waker>) {
    if let Some(waker) = waiter.take() {
        waker.wake();
    }
}

pub struct FakeStream {
    world: Rc<World>,
    incoming: Rc<RefCell<Pipe>>,
    outgoing: Rc<RefCell<Pipe>>,
}

impl Stream for FakeStream {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let spare_bytes = buffer.capacity() - buffer.len();
        assert!((1..=spare_bytes).contains(&limit), "a read does not fit");
        let pipe = &mut *self.incoming.borrow_mut();
        match pipe.pieces.front() {
            Some(&(due, _)) => {
                let arrival = self.world.deadlines.sleep_until(due);
                ready!(pipe.arrival.insert(arrival).poll_unpin(cx));
            }
            None if pipe.closed => return Poll::Ready(Ok(0)),
            None => {
                pipe.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
        let mut bytes = 0;
        while let Some((due, piece)) = pipe.pieces.front_mut()
            && *due <= self.world.now.get()
            && bytes < limit
        {
            let part = piece.split_to(piece.len().min(limit - bytes));
            buffer.extend_from_slice(&part);
            bytes += part.len();
            pipe.pieces.pop_front_if(|(_, rest)| rest.is_empty());
        }
        pipe.room_bytes += bytes;
        wake(&mut pipe.writer);
        Poll::Ready(Ok(bytes))
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let pipe = &mut *self.outgoing.borrow_mut();
        if pipe.closed {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let offered_bytes: usize = slices.iter().map(|slice| slice.len()).sum();
        if offered_bytes == 0 {
            return Poll::Ready(Ok(0));
        }
        if pipe.room_bytes == 0 {
            pipe.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let rng = &mut self.world.rng.borrow_mut();
        let mut bytes = offered_bytes.min(pipe.room_bytes);
        if rng.u8(..SHORT_WRITE_ONE_IN) == 0 {
            bytes = rng.usize(1..=bytes);
        }
        let mut piece = Vec::with_capacity(bytes);
        for slice in slices {
            piece.extend_from_slice(&slice[..slice.len().min(bytes - piece.len())]);
        }
        self.world.record(crc32c::crc32c(&piece).into());
        let due = self.world.now.get() + Duration::from_micros(rng.u64(..=LONGEST_DELAY_MICROS));
        pipe.pieces.push_back((due, piece.into()));
        pipe.room_bytes -= bytes;
        wake(&mut pipe.reader);
        Poll::Ready(Ok(bytes))
    }
}

impl Drop for FakeStream {
    fn drop(&mut self) {
        for pipe in [&self.incoming, &self.outgoing] {
            let pipe = &mut *pipe.borrow_mut();
            pipe.closed = true;
            wake(&mut pipe.reader);
            wake(&mut pipe.writer);
        }
    }
}
