//! One non-blocking connection: a request on its way out, and replies on their way in.
//!
//! The outbox holds one request at most, partly as references into the pool.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;
use std::time::Instant;

use bytes::{Buf, BufMut};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use millrace_client::{Client, Security, Stream};
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use crate::logins::Logins;
use crate::socket::Socket;
use crate::{Error, Result};

/// Twice what a fetch asks for plus the largest batch.
const MAX_REPLY_BYTES: usize = 64 << 20;
const FIRST_INBOX_BYTES: usize = 16 << 10;
/// Below this, a copy is cheaper than one more slice for the kernel to walk.
const LEAST_SHARED_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Link {
    address: String,
    /// `None` while the link is down.
    stream: Option<Socket>,
    logins: Option<Box<Logins>>,
    pub outbox: Outbox,
    inbox: Vec<u8>,
    unread: Range<usize>,
    sent_count: i32,
    answered_count: i32,
    /// Whether the broker has answered on this connection.
    pub established: bool,
}

impl Link {
    /// Connects, and makes sure that the broker speaks `R` at `version`.
    pub fn open<R: Request>(address: &str, version: i16, client: &Client) -> Result<Self> {
        let connection = client.open(address)?;
        connection.versions_within::<R>(version, version)?;
        let (Stream { socket, tls }, renew_at) = connection.into_parts();
        socket.set_nonblocking(true)?;
        Ok(Self {
            stream: Some(Socket::new(TcpStream::from_std(socket), tls)),
            logins: Logins::new(client.security(), renew_at),
            established: true,
            ..Self::down(address)
        })
    }

    pub fn down(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            stream: None,
            logins: None,
            outbox: Outbox::default(),
            inbox: vec![0; FIRST_INBOX_BYTES],
            unread: 0..0,
            sent_count: 0,
            answered_count: 0,
            established: false,
        }
    }

    pub fn is_up(&self) -> bool {
        self.stream.is_some()
    }

    pub fn close(&mut self) {
        *self = Self::down(&self.address);
    }

    /// Starts to connect, and does not wait. A request may be sent at once.
    pub fn reopen(&mut self, security: &Security, registry: &Registry, token: Token) -> Result<()> {
        let socket = Socket::dial(&self.address, security.begin_tls(&self.address)?);
        self.stream = Some(socket.map_err(|cause| self.lost(cause))?);
        self.logins = Logins::new(security, Some(Instant::now()));
        Ok(self.register(registry, token)?)
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        match &mut self.stream {
            Some(stream) => registry.register(&mut stream.tcp, token, interest),
            None => Ok(()),
        }
    }

    /// Starts a request in the empty outbox. The caller adds the body, then calls `send`.
    pub fn begin<R: Request>(&mut self, version: i16) {
        assert!(self.outbox.is_empty(), "one request is written at a time");
        self.sent_count = self.sent_count.wrapping_add(1);
        let out = &mut self.outbox.own;
        out.put_i32(0);
        out.put_i16(R::KEY);
        out.put_i16(version);
        out.put_i32(self.sent_count);
        put_string(out, "millrace-bench");
    }

    pub fn send(&mut self, pool: &[u8]) -> Result<()> {
        self.outbox.patch(0, (self.outbox.len() - 4) as u32);
        self.flush(pool)
    }

    /// Sends a request that is too rare to be worth encoding in place. [`decode`] reads its reply.
    pub fn request<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        self.begin::<R>(version);
        if R::header_version(version) >= 2 {
            self.outbox.own.put_u8(0); // no tagged fields
        }
        let encoded = request.encode(&mut self.outbox.own, version);
        encoded.map_err(|cause| millrace_client::Error::Encode(cause.to_string()))?;
        self.send(&[])
    }

    /// Writes as much of the outbox as the socket takes.
    pub fn flush(&mut self, pool: &[u8]) -> Result<()> {
        if let Some(logins) = &mut self.logins
            && !self.outbox.is_empty()
            && self.outbox.written_bytes == 0
        {
            logins.begin_if_due(&self.address)?;
        }
        match self.write(pool) {
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => Err(self.lost(cause)),
            _ => Ok(()),
        }
    }

    fn write(&mut self, pool: &[u8]) -> io::Result<()> {
        let Some(stream) = &mut self.stream else {
            return Ok(());
        };
        let is_clear = match &mut self.logins {
            Some(logins) => logins.write_to(stream)?,
            None => true,
        };
        while is_clear && !self.outbox.is_empty() {
            self.outbox.write_to(stream, pool)?;
        }
        stream.flush()
    }

    /// Reads what has arrived, and gives each whole reply's body to `handle`.
    pub fn receive(&mut self, mut handle: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while let Some(stream) = &mut self.stream {
            let count = match stream.read(&mut self.inbox[self.unread.end..]) {
                Ok(0) => return Err(self.closed()),
                Ok(count) => count,
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(cause) => return Err(self.lost(cause)),
            };
            self.unread.end += count;
            while let Some(frame) = self.next_frame()? {
                let mut body = &self.inbox[frame];
                if let Some(logins) = &mut self.logins
                    && logins.take(body)?
                {
                    continue;
                }
                let unasked = self.answered_count == self.sent_count;
                self.answered_count = self.answered_count.wrapping_add(1);
                if unasked || body.try_get_i32()? != self.answered_count {
                    return Err(Error::Malformed("it is out of order"));
                }
                self.established = true;
                handle(body)?;
            }
        }
        Ok(())
    }

    /// Takes the next whole frame from the inbox, or else makes room for the rest of it.
    fn next_frame(&mut self) -> Result<Option<Range<usize>>> {
        let length = self.inbox[self.unread.clone()].first_chunk();
        let frame_bytes = 4 + length.map_or(0, |length| u32::from_be_bytes(*length) as usize);
        if frame_bytes > MAX_REPLY_BYTES {
            return Err(Error::Malformed("it is far larger than was asked for"));
        }
        if frame_bytes <= self.unread.len() {
            let start = self.unread.start;
            self.unread.start += frame_bytes;
            return Ok(Some(start + 4..start + frame_bytes));
        }
        if self.unread.start > 0 {
            self.inbox.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if frame_bytes >= self.inbox.len() {
            self.inbox.resize((frame_bytes + 1).next_power_of_two(), 0);
        }
        Ok(None)
    }

    pub fn closed(&self) -> Error {
        self.lost(io::Error::other("the broker closed it"))
    }

    fn lost(&self, cause: io::Error) -> Error {
        millrace_client::Error::of_stream(&self.address, cause).into()
    }
}

/// A request's bytes: `own`, with parts of the pool set in between.
#[derive(Default)]
pub struct Outbox {
    pub own: Vec<u8>,
    /// A place in `own`, and the part of the pool that goes there.
    shared: Vec<(usize, Range<usize>)>,
    shared_bytes: usize,
    written_bytes: usize,
}

/// A point in an outbox.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub own: usize,
    shared: usize,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.own.is_empty()
    }

    pub fn len(&self) -> usize {
        self.own.len() + self.shared_bytes
    }

    pub fn mark(&self) -> Mark {
        Mark {
            own: self.own.len(),
            shared: self.shared.len(),
        }
    }

    pub fn put_from_pool(&mut self, pool: &[u8], part: Range<usize>) {
        if part.len() < LEAST_SHARED_BYTES {
            self.own.extend_from_slice(&pool[part]);
        } else {
            self.shared_bytes += part.len();
            self.shared.push((self.own.len(), part));
        }
    }

    /// Fills in four bytes of `own` that were left for later.
    pub fn patch(&mut self, at: usize, value: u32) {
        self.own[at..at + 4].copy_from_slice(&value.to_be_bytes());
    }

    /// Visits the bytes from `from` to the end, in order.
    pub fn for_each_slice<'a>(
        &'a self,
        from: Mark,
        pool: &'a [u8],
        mut visit: impl FnMut(&'a [u8]),
    ) {
        let mut own_at = from.own;
        for (place, part) in &self.shared[from.shared..] {
            visit(&self.own[own_at..*place]);
            visit(&pool[part.clone()]);
            own_at = *place;
        }
        visit(&self.own[own_at..]);
    }

    fn write_to(&mut self, stream: &mut Socket, pool: &[u8]) -> io::Result<()> {
        self.written_bytes += if self.shared.is_empty() {
            stream.write(&self.own[self.written_bytes..])?
        } else {
            let mut slices = Vec::with_capacity(2 * self.shared.len() + 1);
            self.for_each_slice(Mark::default(), pool, |slice| {
                slices.push(IoSlice::new(slice))
            });
            let mut rest = &mut slices[..];
            IoSlice::advance_slices(&mut rest, self.written_bytes);
            stream.write_vectored(rest)?
        };
        if self.written_bytes == self.len() {
            self.own.clear();
            self.shared.clear();
            (self.shared_bytes, self.written_bytes) = (0, 0);
        }
        Ok(())
    }
}

pub fn decode<R: Request>(mut reply: &[u8], version: i16) -> Result<R::Response> {
    if R::Response::header_version(version) >= 1 && reply.try_get_u8()? != 0 {
        return Err(Error::Malformed("its header has tagged fields"));
    }
    R::Response::decode(&mut reply, version).map_err(|_| Error::Malformed("it cannot be decoded"))
}

pub fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

/// Splits `count` bytes off the front of a reply.
pub fn take<'a>(reply: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    reply
        .split_off(..count)
        .ok_or(Error::Malformed("it ends too soon"))
}

pub fn skip_string(reply: &mut &[u8]) -> Result<()> {
    let length = reply.try_get_u16()?;
    take(reply, length.into()).map(drop)
}
