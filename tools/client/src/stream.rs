//! A blocking socket, with TLS or without.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::ClientConnection;

use crate::{Error, Result, Security};

#[derive(Debug)]
pub struct Stream {
    pub socket: TcpStream,
    pub tls: Option<ClientConnection>,
}

impl Stream {
    /// Connects to `HOST:PORT` and, with TLS, checks its certificate. `timeout` bounds each wait.
    pub fn open(address: &str, timeout: Duration, security: &Security) -> Result<Self> {
        let mut socket = connect(address, timeout).map_err(|cause| Error::Connect {
            address: address.to_owned(),
            cause,
        })?;
        let mut tls = security.begin_tls(address)?;
        while let Some(tls) = tls.as_mut().filter(|tls| tls.is_handshaking()) {
            let progress = tls.complete_io(&mut socket);
            progress.map_err(|cause| Error::of_wait(address, timeout, cause))?;
        }
        Ok(Self { socket, tls })
    }

    /// The next `length` bytes. From a plain socket they go into memory that is not zeroed first.
    pub fn read_new(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        let count = match self.tls {
            Some(_) => self.take(length as u64).read_to_end(&mut bytes)?,
            None => (&self.socket).take(length as u64).read_to_end(&mut bytes)?,
        };
        match count == length {
            true => Ok(bytes),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            return self.socket.write(bytes);
        };
        let count = tls.writer().write(bytes)?;
        while tls.wants_write() {
            if let Err(cause) = tls.write_tls(&mut self.socket) {
                return Err(last_alert(tls, &mut self.socket).unwrap_or(cause));
            }
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// In TLS 1.3 a client's certificate is refused after its handshake, so a write can fail first.
fn last_alert(tls: &mut ClientConnection, socket: &mut TcpStream) -> Option<io::Error> {
    socket.set_nonblocking(true).ok()?;
    let read = tls.read_tls(socket);
    socket.set_nonblocking(false).and(read).ok()?;
    tls.process_new_packets().err().map(io::Error::other)
}

fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = TcpStream::connect_timeout(&candidate, timeout);
        if outcome.is_ok() {
            break;
        }
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}
