//! A connection with TLS or without.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::task::{Context, Poll, Waker, ready};

use bytes::BytesMut;
use millrace_shard::env::Stream;

use super::Fault;
use super::stream::Encrypted;

pub(crate) struct Socket<S: Stream> {
    pub(super) stream: S,
    pub(super) tls: Option<Box<RefCell<Encrypted>>>,
    /// Whether it is plain, and nothing has been read.
    is_new: Cell<bool>,
}

impl<S: Stream> Socket<S> {
    pub(super) fn new(stream: S, tls: Option<Encrypted>) -> Self {
        Self {
            stream,
            is_new: Cell::new(tls.is_none()),
            tls: tls.map(|tls| Box::new(RefCell::new(tls))),
        }
    }
}

impl<S: Stream> Stream for Socket<S> {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        if let Some(tls) = &self.tls {
            return tls.borrow_mut().poll_read(cx, &self.stream, buffer, limit);
        }
        let count = ready!(self.stream.poll_read(cx, buffer, limit))?;
        // A TLS alert or handshake. As a length it is over 300 MB to Kafka, and 64 KiB to a peer.
        if self.is_new.replace(false)
            && matches!(buffer[buffer.len() - count..], [21 | 22, 3, 1..=4, ..])
        {
            return Poll::Ready(Err(Fault::UnwantedTls.into()));
        }
        Poll::Ready(Ok(count))
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        match &self.tls {
            Some(tls) => tls.borrow_mut().poll_write(cx, &self.stream, slices),
            None => self.stream.poll_write(cx, slices),
        }
    }

    fn held_bytes(&self) -> usize {
        (self.tls.as_ref()).map_or(0, |tls| tls.borrow().unread_bytes())
    }

    fn poll_record_bytes(&self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        match &self.tls {
            Some(tls) => tls.borrow_mut().poll_record_bytes(cx, &self.stream),
            None => Poll::Ready(Ok(0)),
        }
    }
}

impl<S: Stream> Drop for Socket<S> {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            (tls.get_mut()).close(&mut Context::from_waker(Waker::noop()), &self.stream);
        }
    }
}
