//! An `Env`'s stream as hyper wants it.

use std::cell::OnceCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use futures::io::{AsyncRead, AsyncWrite};
use millrace_shard::env::Stream;

use crate::security::tls::Fault;

/// One call for a whole page of metrics would hold the shard for as long as it takes to copy.
const WRITE_BYTES: usize = 32 << 10;

pub(super) struct Socket<S> {
    /// Boxed, so that the socket is `Unpin` whatever the stream is.
    stream: Box<S>,
    scratch: BytesMut,
    /// Whether other tasks get a turn before the next write.
    must_yield: bool,
    /// hyper takes an error before a request for the connection's end, and does not pass it on.
    fault: Rc<OnceCell<Fault>>,
}

impl<S> Socket<S> {
    pub fn new(stream: S, fault: Rc<OnceCell<Fault>>) -> Self {
        Self {
            stream: Box::new(stream),
            scratch: BytesMut::new(),
            must_yield: false,
            fault,
        }
    }
}

impl<S: Stream> AsyncRead for Socket<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self {
            stream,
            scratch,
            fault,
            ..
        } = self.get_mut();
        scratch.clear();
        scratch.reserve(buffer.len());
        let bytes = ready!(stream.poll_read(cx, scratch, buffer.len())).inspect_err(|error| {
            if let Some(found) = Fault::of(error) {
                fault.get_or_init(|| found.clone());
            }
        })?;
        buffer[..bytes].copy_from_slice(scratch);
        Poll::Ready(Ok(bytes))
    }
}

impl<S: Stream> AsyncWrite for Socket<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if std::mem::take(&mut this.must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let piece = &bytes[..bytes.len().min(WRITE_BYTES)];
        let written = ready!(this.stream.poll_write(cx, &[IoSlice::new(piece)]))?;
        this.must_yield = written < bytes.len();
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Dropping the stream closes it.
    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
