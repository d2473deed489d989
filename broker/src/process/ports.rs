//! Holding a port for this process alone, from before recovery until it exits.
//!
//! Shards share a port through SO_REUSEPORT, with which a second broker would silently take half
//! the clients. So a socket first takes the port exclusively, and only then lets shards join it. It
//! does not listen, so a client that comes before the shards do is refused at once.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};

use super::StartError;
use crate::config::{Address, Listener};

/// The kernel frees a dead process's io_uring in the background, and its listening sockets with it.
/// That takes tens of milliseconds, so a quick restart finds its own port taken.
const RELEASE_WAIT: Duration = Duration::from_secs(1);
const RELEASE_POLL: Duration = Duration::from_millis(1);

pub(super) struct Reservation {
    /// With the real port, where 0 was asked for.
    pub address: SocketAddr,
    _socket: OwnedFd,
}

pub(super) fn reserve(flag: &'static str, wanted: &Address) -> Result<Reservation, StartError> {
    resolve(wanted).and_then(bind_when_free).map_err(|cause| {
        let fix = match cause.kind() {
            io::ErrorKind::AddrInUse => "stop the process that has the port, or give another with",
            io::ErrorKind::PermissionDenied => {
                "grant CAP_NET_BIND_SERVICE, or give a port above 1023 with"
            }
            _ => "give an address of this machine with",
        };
        StartError::Port {
            address: wanted.clone(),
            cause,
            fix,
            flag,
        }
    })
}

/// The address that clients are told, for a listener that is bound to `bound`.
pub(super) fn advertised(listener: &Listener, bound: SocketAddr) -> Result<Address, StartError> {
    let port = match &listener.advertised {
        Some(address) if address.is_wildcard() => address.port,
        Some(address) => return Ok(address.clone()),
        None if bound.ip().is_unspecified() => bound.port(),
        None => {
            let (host, port) = (listener.address.host.clone(), bound.port());
            return Ok(Address { host, port });
        }
    };
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let address = Address { host, port };
    if resolve(&address).is_err() {
        return Err(StartError::NoAdvertisedAddress {
            listen: bound,
            host: address.host,
        });
    }
    tracing::warn!(%address, "clients are told this machine's name; if they cannot reach it, give --advertise HOST:PORT, or advertised.listeners");
    Ok(address)
}

/// IPv4 comes first, as that is where most clients look for `localhost`.
fn resolve(address: &Address) -> io::Result<SocketAddr> {
    let candidates = (address.host.as_str(), address.port).to_socket_addrs()?;
    candidates
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| io::Error::other("the host has no address"))
}

fn bind_when_free(address: SocketAddr) -> io::Result<Reservation> {
    let deadline = Instant::now() + RELEASE_WAIT;
    loop {
        match bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(RELEASE_POLL);
            }
            outcome => return outcome,
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<Reservation> {
    let family = if address.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    if address.port() == 0 {
        net::bind(&socket, &address)?;
    } else {
        // SO_REUSEADDR gets past the last run's closed connections. With it, only `listen` tells
        // whether another process holds the port. The socket stays bound when it stops listening.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, 0)?;
        sockopt::set_socket_reuseaddr(&socket, false)?;
        net::shutdown(&socket, Shutdown::Read)?;
    }
    sockopt::set_socket_reuseport(&socket, true)?;
    let address = net::getsockname(&socket)?.try_into()?;
    Ok(Reservation {
        address,
        _socket: socket,
    })
}
