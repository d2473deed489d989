//! TCP in memory. Bytes arrive late and in pieces, but in order, and a full buffer stops the writer.
//!
//! When one end closes, the other reads what was sent and then the end of the stream, and its
//! writes fail. A host that loses power closes nothing: the other end hears no more, and is reset
//! only if it has sent something and the host is back.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use millrace_proto::Instant;

use super::World;
use crate::env::{Sleep, Stream};

/// Each direction of a connection gets one of these as its buffer.
const BUFFER_BYTES: [usize; 3] = [1 << 10, 16 << 10, 256 << 10];
/// One write in this many is cut short although there is room.
const SHORT_WRITE_ONE_IN: u8 = 4;

pub(super) struct Connection {
    ends: [End; 2],
    is_reset: Cell<bool>,
}

struct End {
    host: IpAddr,
    boot: u64,
    is_closed: Cell<bool>,
    outgoing: RefCell<Pipe>,
}

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    /// Each with the time at which it arrives, if those before it have.
    pieces: VecDeque<(Instant, Bytes)>,
    room_bytes: usize,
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

impl Connection {
    pub fn open(world: &Rc<World>, hosts: [IpAddr; 2]) -> (Weak<Self>, [FakeStream; 2]) {
        let end = |host| End {
            host,
            boot: world.hosts.get(host).boot,
            is_closed: Cell::new(false),
            outgoing: RefCell::new(Pipe {
                room_bytes: BUFFER_BYTES[world.rng.borrow_mut().usize(..BUFFER_BYTES.len())],
                ..Pipe::default()
            }),
        };
        let connection = Rc::new(Self {
            ends: hosts.map(end),
            is_reset: Cell::new(false),
        });
        let stream = |side| FakeStream {
            world: world.clone(),
            connection: connection.clone(),
            side,
        };
        (Rc::downgrade(&connection), [0, 1].map(stream))
    }

    pub fn joins(&self, one: IpAddr, other: IpAddr) -> bool {
        let hosts = (self.ends[0].host, self.ends[1].host);
        hosts == (one, other) || hosts == (other, one)
    }

    pub fn reset(&self) {
        self.is_reset.set(true);
        self.wake();
    }

    pub fn wake(&self) {
        for end in &self.ends {
            let pipe = &mut *end.outgoing.borrow_mut();
            wake(&mut pipe.reader);
            wake(&mut pipe.writer);
        }
    }
}

pub struct FakeStream {
    world: Rc<World>,
    connection: Rc<Connection>,
    side: usize,
}

impl FakeStream {
    /// This end and the other.
    fn ends(&self) -> (&End, &End) {
        let ends = &self.connection.ends;
        (&ends[self.side], &ends[1 - self.side])
    }

    /// Whether anything that the other end does gets here, unless the connection is reset.
    fn hears(&self) -> io::Result<bool> {
        let ((near, far), hosts) = (self.ends(), &self.world.hosts);
        let far_host = hosts.get(far.host);
        let is_reachable = !far_host.is_off && !hosts.is_cut(far.host, near.host);
        let is_forgotten = far_host.boot != far.boot;
        if is_forgotten && is_reachable && !near.outgoing.borrow().pieces.is_empty() {
            self.connection.reset();
        }
        if self.connection.is_reset.get() {
            return Err(ErrorKind::ConnectionReset.into());
        }
        Ok(is_reachable && !is_forgotten)
    }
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
        let (hears, (_, far)) = (self.hears()?, self.ends());
        let pipe = &mut *far.outgoing.borrow_mut();
        pipe.reader = Some(cx.waker().clone());
        match pipe.pieces.front() {
            Some(&(due, _)) if hears => {
                let arrival = self.world.deadlines.sleep_until(due);
                ready!(pipe.arrival.insert(arrival).poll_unpin(cx));
            }
            None if hears && far.is_closed.get() => return Poll::Ready(Ok(0)),
            _ => return Poll::Pending,
        }
        // A spare wake-up could hide a lost one.
        pipe.reader = None;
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
        let (hears, (near, far)) = (self.hears()?, self.ends());
        if hears && far.is_closed.get() {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let offered_bytes: usize = slices.iter().map(|slice| slice.len()).sum();
        if offered_bytes == 0 {
            return Poll::Ready(Ok(0));
        }
        let pipe = &mut *near.outgoing.borrow_mut();
        if pipe.room_bytes == 0 {
            pipe.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let world = &self.world;
        let due = world.within(world.hosts.longest_delay(near.host, far.host));
        let rng = &mut world.rng.borrow_mut();
        let mut bytes = offered_bytes.min(pipe.room_bytes);
        if rng.u8(..SHORT_WRITE_ONE_IN) == 0 {
            bytes = rng.usize(1..=bytes);
        }
        let mut piece = Vec::with_capacity(bytes);
        for slice in slices {
            piece.extend_from_slice(&slice[..slice.len().min(bytes - piece.len())]);
        }
        world.record(crc32c::crc32c(&piece).into());
        if pipe.pieces.is_empty() {
            wake(&mut pipe.reader);
        }
        pipe.pieces.push_back((due, piece.into()));
        pipe.room_bytes -= bytes;
        if !hears {
            // These bytes may be what brings the reset.
            wake(&mut far.outgoing.borrow_mut().reader);
        }
        Poll::Ready(Ok(bytes))
    }
}

impl Drop for FakeStream {
    fn drop(&mut self) {
        self.ends().0.is_closed.set(true);
        self.connection.wake();
    }
}
