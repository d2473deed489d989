//! TCP, with one system call for each read and each write.
//!
//! The ring says when a socket has something to read, so no call is spent to find that it has not.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendFlags, SocketFlags, SocketType,
    sockopt,
};

use super::names::resolve;
use super::ring::{Ring, Watched};
use super::yield_now;
use crate::env::{Listener, Stream};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Connections that wait to be accepted, for each shard. The kernel cuts it to `somaxconn`.
const BACKLOG: i32 = 4096;

/// With one, a newcomer to a busy shard would wait a round of all its tasks for each that came before.
const ACCEPTS_PER_TURN: usize = 32;

/// How long sent bytes may go unacknowledged before a connection that this node made fails.
/// Without it the kernel goes on sending to a dead host for a quarter of an hour.
const USER_TIMEOUT_MS: u32 = 10_000;

pub struct RealListener {
    socket: Watched,
    address: SocketAddr,
    accepts: Cell<usize>,
}

fn socket_for(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let socket = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

impl RealListener {
    /// Shares the port with any listener of the same user that allows it, as the node's other
    /// shards do. To keep other processes out, reserve the port first.
    pub(super) fn bind(ring: &Rc<Ring>, address: SocketAddr) -> io::Result<Self> {
        let socket = socket_for(address)?;
        sockopt::set_socket_reuseport(&socket, true)?;
        // Connections inherit its options. This one lets the next run bind past their remains.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, BACKLOG)?;
        Ok(Self {
            address: net::getsockname(&socket)?.try_into()?,
            socket: ring.watch(socket),
            accepts: Cell::new(0),
        })
    }
}

impl Listener for RealListener {
    type Stream = RealStream;

    fn local_address(&self) -> SocketAddr {
        self.address
    }

    async fn accept(&self) -> io::Result<(RealStream, SocketAddr)> {
        loop {
            // A flood of connections must not keep the shard from those that it has.
            let accepts = self.accepts.replace(self.accepts.get() + 1);
            if accepts.is_multiple_of(ACCEPTS_PER_TURN) {
                yield_now().await;
            }
            let accept = |socket: &OwnedFd| net::accept_with(socket, FLAGS);
            let socket = poll_fn(|cx| self.socket.poll_read(cx, accept)).await?;
            // A client that has reset its connection already has no address, and needs no service.
            if let Ok(Some(peer)) = net::getpeername(&socket) {
                let stream = RealStream(self.socket.ring().watch(socket));
                return Ok((stream, peer.try_into()?));
            }
        }
    }
}

pub struct RealStream(Watched);

impl RealStream {
    /// Tries each of the host's addresses in turn, and gives the last one's error.
    pub(super) async fn connect(ring: &Rc<Ring>, host: &str, port: u16) -> io::Result<Self> {
        let mut last_error = io::Error::other("the name has no address");
        for ip in resolve(host).await? {
            match Self::connect_to(ring, (ip, port).into()).await {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    async fn connect_to(ring: &Rc<Ring>, address: SocketAddr) -> io::Result<Self> {
        // Calling it again tells how the first call is doing.
        let connect = |socket: &OwnedFd| match net::connect(socket, &address) {
            Err(Errno::INPROGRESS | Errno::ALREADY) => Err(Errno::AGAIN),
            Err(Errno::ISCONN) => Ok(()),
            Err(Errno::AGAIN) => Err(Errno::ADDRNOTAVAIL),
            other => other,
        };
        let socket = socket_for(address)?;
        // Before it starts to connect, a socket counts as hung up. So the watch comes after.
        match connect(&socket) {
            Ok(()) | Err(Errno::AGAIN) => {}
            Err(error) => return Err(error.into()),
        }
        let socket = ring.watch(socket);
        poll_fn(|cx| socket.poll_write(cx, connect)).await?;
        sockopt::set_tcp_user_timeout(socket.descriptor(), USER_TIMEOUT_MS)?;
        Ok(Self(socket))
    }
}

impl Stream for RealStream {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        assert!(limit > 0, "a read of nothing looks like the end");
        let spare = &mut buffer.spare_capacity_mut()[..limit];
        let receive = |socket: &OwnedFd| Ok(net::recv(socket, spare, RecvFlags::empty())?.1);
        let bytes = ready!(self.0.poll_read(cx, receive))?;
        if (1..limit).contains(&bytes) {
            self.0.drained();
        }
        // SAFETY: the kernel has filled that many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + bytes) };
        Poll::Ready(Ok(bytes))
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let flags = SendFlags::NOSIGNAL;
        self.0.poll_write(cx, |socket| match slices {
            [only] => net::send(socket, only, flags),
            _ => net::sendmsg(socket, slices, &mut SendAncillaryBuffer::default(), flags),
        })
    }
}
