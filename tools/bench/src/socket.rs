//! A non-blocking socket, with TLS or without.
//!
//! It is edge-triggered. A short read shows that it is drained, which saves the call that would
//! only say so. A TLS handshake goes on in the course of reads and writes.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::ToSocketAddrs;
use std::ops::Range;

use mio::net::TcpStream;
use rustls::ClientConnection;

/// Left to itself, rustls makes a call for each 4 KiB.
const SEALED_BYTES: usize = 64 << 10;

pub struct Socket {
    pub tcp: TcpStream,
    tls: Option<Box<Tls>>,
    is_drained: bool,
}

struct Tls {
    state: ClientConnection,
    /// What has come from the socket, and the part of it that `state` has not seen.
    sealed: Vec<u8>,
    unread: Range<usize>,
}

impl Socket {
    pub fn new(tcp: TcpStream, tls: Option<ClientConnection>) -> Self {
        let tls = tls.map(|state| Tls {
            state,
            sealed: vec![0; SEALED_BYTES],
            unread: 0..0,
        });
        Self {
            tcp,
            tls: tls.map(Box::new),
            is_drained: false,
        }
    }

    /// Starts to connect to the first of the host's addresses that does not fail at once.
    pub fn dial(address: &str, tls: Option<ClientConnection>) -> io::Result<Self> {
        let mut outcome = Err(io::Error::other("the host has no address"));
        for candidate in address.to_socket_addrs()? {
            outcome = TcpStream::connect(candidate).and_then(|stream| {
                stream.set_nodelay(true)?;
                stream.take_error()?.map_or(Ok(stream), Err)
            });
            if outcome.is_ok() {
                break;
            }
        }
        Ok(Self::new(outcome?, tls))
    }
}

/// After an event, read until `WouldBlock`.
impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut read_tcp = |buffer: &mut [u8]| {
            if std::mem::take(&mut self.is_drained) {
                return Err(io::Error::from(ErrorKind::WouldBlock));
            }
            let count = self.tcp.read(buffer)?;
            self.is_drained = count < buffer.len();
            Ok(count)
        };
        let Some(tls) = self.tls.as_deref_mut() else {
            return read_tcp(buffer);
        };
        loop {
            match tls.state.reader().read(buffer) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if tls.unread.is_empty() {
                tls.unread = 0..read_tcp(&mut tls.sealed)?;
            }
            // At the end of the stream this is empty, which the reader then reports.
            let mut unread = &tls.sealed[tls.unread.clone()];
            tls.unread.start += tls.state.read_tls(&mut unread)?;
            tls.state.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

/// After writes and after an event, call `flush`.
impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.tls {
            Some(_) => self.write_vectored(&[IoSlice::new(bytes)]),
            None => self.tcp.write(bytes),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        let Some(tls) = &mut self.tls else {
            return self.tcp.write_vectored(slices);
        };
        match tls.state.writer().write_vectored(slices)? {
            // It holds all that it will until the handshake ends.
            0 => Err(ErrorKind::WouldBlock.into()),
            count => Ok(count),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.state.wants_write()) {
            tls.state.write_tls(&mut self.tcp)?;
        }
        Ok(())
    }
}
