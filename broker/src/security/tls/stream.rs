//! TLS over a `Stream`, with one system call for each read and each write, and no task or timer.
//!
//! Records are decrypted and encrypted in buffers that belong to the shard. A connection keeps only
//! what is left over: part of a record, plain text that its reader had no room for, and what the
//! socket did not take. So an idle one has no buffer.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use millrace_shard::env::Stream;

use super::Fault;
use super::session::{Job, Session};

/// The most plain text in a record, and the most that any of the suites adds to it.
const RECORD_BYTES: usize = 16 << 10;
const OVERHEAD_BYTES: usize = 29;
const HEADER_BYTES: usize = 5;
/// The most that is kept for rustls between reads. Only a handshake message is more than a record.
const MAX_HELD_BYTES: usize = 32 << 10;
const MAX_READ_BYTES: usize = 128 << 10;
/// A record takes two at most: one for its length, and one for the rest.
const MAX_READS_AT_ONCE: usize = 4;
/// The plain text of one write. A client decrypts it while the next is encrypted.
const MAX_WRITE_BYTES: usize = 4 * RECORD_BYTES;
/// Room for the overhead of a write's records, and for new keys among them.
const SLACK_BYTES: usize = 1 << 10;

struct Scratch {
    incoming: BytesMut,
    /// Small slices are joined here, so that they share a record.
    joined: Vec<u8>,
    sealed: Vec<u8>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::new(Scratch {
        incoming: BytesMut::with_capacity(MAX_HELD_BYTES + MAX_READ_BYTES),
        joined: Vec::with_capacity(RECORD_BYTES),
        sealed: vec![0; MAX_WRITE_BYTES + SLACK_BYTES],
    });
}

pub(super) struct Encrypted {
    pub session: Session,
    /// From the socket, and not yet used up by rustls.
    pub held: Vec<u8>,
    /// Decrypted, and not yet read.
    plain: BytesMut,
    /// Encrypted, and not yet taken by the socket.
    pub unsent: Vec<u8>,
    /// The plain text that is in `unsent`. A `Stream` has no flush, so it counts as written only
    /// when that is empty, and the writer offers the same bytes until then.
    owed_bytes: usize,
    has_ended: bool,
    fault: Option<Fault>,
}

impl Encrypted {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            held: Vec::new(),
            plain: BytesMut::new(),
            unsent: Vec::new(),
            owed_bytes: 0,
            has_ended: false,
            fault: None,
        }
    }

    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let start = buffer.len();
        if !self.plain.is_empty() {
            let count = limit.min(self.plain.len());
            buffer.extend_from_slice(&self.plain[..count]);
            match count < self.plain.len() {
                true => self.plain.advance(count),
                false => self.plain = BytesMut::new(),
            }
        }
        let mut reads = 0;
        while buffer.len() == start && !self.has_ended {
            // Records with nothing in them must not keep the shard.
            if reads == MAX_READS_AT_ONCE {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            ready!(self.poll_receive(cx, stream, buffer, limit))?;
            reads += 1;
        }
        Poll::Ready(Ok(buffer.len() - start))
    }

    /// Reads the socket once, and appends up to `limit` bytes of what that completes.
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<()>> {
        self.check()?;
        SCRATCH.with_borrow_mut(|Scratch { incoming, .. }| {
            incoming.clear();
            incoming.extend_from_slice(&self.held);
            if ready!(stream.poll_read(cx, incoming, self.bytes_to_read(limit)))? == 0 {
                self.has_ended = true;
                return Poll::Ready(Ok(()));
            }
            Poll::Ready(self.open(incoming, buffer, limit))
        })
    }

    /// The size of the record that is next, once its header is held.
    fn record_bytes(&self) -> Option<usize> {
        match self.held[..] {
            [_, _, _, high, low, ..] => {
                Some(HEADER_BYTES + usize::from(u16::from_be_bytes([high, low])))
            }
            _ => None,
        }
    }

    /// Reads no further than a header. It is zero if the next read needs no new record.
    pub fn poll_record_bytes(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
    ) -> Poll<io::Result<usize>> {
        self.check()?;
        while self.plain.is_empty() && !self.has_ended {
            if let Some(bytes) = self.record_bytes() {
                return Poll::Ready(Ok(bytes));
            }
            match ready!(self.poll_hold(cx, stream, HEADER_BYTES - self.held.len())) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.has_ended = true,
                outcome => outcome?,
            }
        }
        Poll::Ready(Ok(0))
    }

    /// About what the reader has room for, so that no more than a record is ever left over.
    fn bytes_to_read(&self, limit: usize) -> usize {
        let rest_of_record = (self.record_bytes().unwrap_or(0)).saturating_sub(self.held.len());
        let wanted = limit + limit.div_ceil(RECORD_BYTES) * OVERHEAD_BYTES;
        // One more, as a read that falls short spares the one that would find nothing.
        (wanted.max(rest_of_record) + 1).min(MAX_READ_BYTES)
    }

    /// Reads the socket once, for a handshake, and decrypts nothing yet.
    pub fn poll_hold(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
        limit: usize,
    ) -> Poll<io::Result<()>> {
        SCRATCH.with_borrow_mut(|Scratch { incoming, .. }| {
            incoming.clear();
            if self.has_ended || ready!(stream.poll_read(cx, incoming, limit))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.held.extend_from_slice(incoming);
            Poll::Ready(Ok(()))
        })
    }

    pub fn open_held(&mut self) -> io::Result<()> {
        let mut held = std::mem::take(&mut self.held);
        self.open(&mut held, &mut BytesMut::new(), 0)
    }

    /// `incoming` starts with what was held.
    fn open(&mut self, incoming: &mut [u8], buffer: &mut BytesMut, limit: usize) -> io::Result<()> {
        let (end, plain) = (buffer.len() + limit, &mut self.plain);
        let mut take = |bytes: &[u8]| {
            let (now, later) = bytes.split_at(bytes.len().min(end - buffer.len()));
            buffer.extend_from_slice(now);
            plain.extend_from_slice(later);
        };
        let progress = (self.session).run(incoming, &mut self.unsent, Job::Open(&mut take));
        let progress = progress.map_err(|error| self.fail(error.into()))?;
        self.has_ended |= progress.has_ended;
        let rest = &incoming[progress.used..];
        if rest.len() > MAX_HELD_BYTES && !self.has_ended {
            return Err(self.fail(Fault::TooLarge(MAX_HELD_BYTES)));
        }
        self.held = rest[..rest.len().min(MAX_HELD_BYTES)].to_vec();
        Ok(())
    }

    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check()?;
        ready!(self.poll_flush(cx, stream))?;
        if self.owed_bytes == 0 {
            SCRATCH.with_borrow_mut(|scratch| self.send(cx, stream, slices, scratch))?;
            ready!(self.poll_flush(cx, stream))?;
        }
        Poll::Ready(Ok(std::mem::take(&mut self.owed_bytes)))
    }

    /// Encrypts a leading part of `slices`, and offers it to the socket.
    fn send(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
        slices: &[IoSlice<'_>],
        Scratch { joined, sealed, .. }: &mut Scratch,
    ) -> io::Result<()> {
        let mut length = 0;
        joined.clear();
        for slice in slices {
            let room = MAX_WRITE_BYTES - self.owed_bytes;
            let mut rest = &slice[..slice.len().min(room)];
            self.owed_bytes += rest.len();
            while !rest.is_empty() {
                let part;
                (part, rest) = rest.split_at(rest.len().min(RECORD_BYTES - joined.len()));
                if part.len() == RECORD_BYTES {
                    length += self.seal(part, &mut sealed[length..])?;
                    continue;
                }
                joined.extend_from_slice(part);
                if joined.len() == RECORD_BYTES {
                    length += self.seal(joined, &mut sealed[length..])?;
                    joined.clear();
                }
            }
        }
        if !joined.is_empty() {
            length += self.seal(joined, &mut sealed[length..])?;
        }
        let sent_bytes = match stream.poll_write(cx, &[IoSlice::new(&sealed[..length])]) {
            Poll::Ready(outcome) => outcome?,
            Poll::Pending => 0,
        };
        self.unsent = sealed[sent_bytes..length].to_vec();
        Ok(())
    }

    /// Returns how much of `sealed` it has filled. Any records of TLS's own come first there.
    fn seal(&mut self, plain: &[u8], sealed: &mut [u8]) -> io::Result<usize> {
        let mut own = Vec::new();
        let progress = (self.session).run(&mut self.held, &mut own, Job::Seal(plain, sealed));
        let progress = progress.map_err(|error| self.fail(error.into()))?;
        self.held.drain(..progress.used);
        if !own.is_empty() {
            sealed.copy_within(..progress.sealed, own.len());
            sealed[..own.len()].copy_from_slice(&own);
        }
        Ok(own.len() + progress.sealed)
    }

    pub fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
    ) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(stream.poll_write(cx, &[IoSlice::new(&self.unsent)]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent_bytes => self.unsent = self.unsent[sent_bytes..].to_vec(),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Sends the alert for a fault, or else says that the end is meant, if the socket has room.
    pub fn close(&mut self, cx: &mut Context<'_>, stream: &impl Stream) {
        let mut sealed = [0; 128];
        if self.fault.is_none()
            && !self.session.state().is_handshaking()
            && let Ok(progress) =
                (self.session).run(&mut self.held, &mut self.unsent, Job::Close(&mut sealed))
        {
            self.unsent.extend_from_slice(&sealed[..progress.sealed]);
        }
        _ = self.poll_flush(cx, stream);
    }

    /// The bytes that have come from the socket, and that the reader has not had.
    pub fn unread_bytes(&self) -> usize {
        self.held.len() + self.plain.len()
    }

    fn fail(&mut self, fault: Fault) -> io::Error {
        self.fault.insert(fault).clone().into()
    }

    fn check(&self) -> io::Result<()> {
        match &self.fault {
            Some(fault) => Err(fault.clone().into()),
            None => Ok(()),
        }
    }
}
