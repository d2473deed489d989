//! TCP, with one system call for each read and each write.
//!
//! glommio tries the call first and asks io_uring for readiness only when it must. After a read
//! that empties the socket it asks at once, so no second call is spent to learn that.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::thread;

use bytes::BytesMut;
use futures::channel::oneshot;
use futures::io::{AsyncRead, AsyncWrite};
use glommio::net::{TcpListener, TcpStream};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::env::{Listener, Stream};

/// Connections that wait to be accepted, for each shard. The kernel cuts it to `somaxconn`.
const BACKLOG: i32 = 4096;

/// How long sent bytes may go unacknowledged before a connection that this node made fails.
/// Without it the kernel goes on sending to a dead host for a quarter of an hour.
const USER_TIMEOUT_MS: u32 = 10_000;

pub struct RealListener {
    listener: Rc<TcpListener>,
    address: SocketAddr,
}

impl RealListener {
    /// Shares the port with any listener of the same user that allows it, as the node's other
    /// shards do. To keep other processes out, reserve the port first.
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        let family = match address {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        };
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_reuseport(&socket, true)?;
        // Connections inherit these three. The first lets the next run bind past their remains.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, BACKLOG)?;
        // SAFETY: the descriptor is a listening socket, and its only owner gives it up here.
        let listener = unsafe { TcpListener::from_raw_fd(socket.into_raw_fd()) };
        Ok(Self {
            address: listener.local_addr()?,
            listener: Rc::new(listener),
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
            // A waiting accept keeps a waker for every poll. Its own task is polled only twice.
            let listener = self.listener.clone();
            let stream = glommio::spawn_local(async move { listener.accept().await }).await?;
            // A client that has reset its connection already has no address, and needs no service.
            if let Ok(peer) = stream.peer_addr() {
                return Ok((RealStream(RefCell::new(stream)), peer));
            }
        }
    }
}

pub struct RealStream(RefCell<TcpStream>);

impl RealStream {
    /// Tries each of the host's addresses in turn, and gives the last one's error.
    pub(super) async fn connect(host: &str, port: u16) -> io::Result<Self> {
        let mut last_error = io::Error::other("the name has no address");
        for address in resolve(host, port).await? {
            match TcpStream::connect(address).await {
                Ok(stream) => {
                    // SAFETY: `stream` keeps the descriptor open for longer than this borrow.
                    let socket = unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) };
                    sockopt::set_tcp_nodelay(socket, true)?;
                    sockopt::set_tcp_user_timeout(socket, USER_TIMEOUT_MS)?;
                    return Ok(Self(RefCell::new(stream)));
                }
                Err(error) => last_error = error.into(),
            }
        }
        Err(last_error)
    }
}

async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    // A thread of its own: a slow name server must not hold up the disk's blocking threads.
    let (name, (answer, answered)) = ((host.to_owned(), port), oneshot::channel());
    let look_up = move || _ = answer.send(name.to_socket_addrs().map(Vec::from_iter));
    thread::Builder::new()
        .name("resolve".into())
        .spawn(look_up)?;
    answered.await.map_err(io::Error::other)?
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
        // SAFETY: an unbuffered `TcpStream` only hands the slice to recv(2), and reads none of it.
        let spare = unsafe { spare.assume_init_mut() };
        let bytes = ready!(Pin::new(&mut *self.0.borrow_mut()).poll_read(cx, spare))?;
        // SAFETY: the kernel has filled that many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + bytes) };
        Poll::Ready(Ok(bytes))
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let stream = &mut *self.0.borrow_mut();
        match slices {
            [only] => Pin::new(stream).poll_write(cx, only),
            _ => Pin::new(stream).poll_write_vectored(cx, slices),
        }
    }
}
