//! Responses on their way into the socket. They are charged until they are in it.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use millrace_proto::wire::Response;
use millrace_shard::budget::Charge;
use millrace_shard::env::Stream;
use smallvec::SmallVec;

use super::memory::Memory;

/// The most that Linux takes in one vectored write.
const MAX_SLICES: usize = 1024;

pub(super) struct Outbox {
    chunks: VecDeque<Bytes>,
    /// Chunks share buffers, so the charge is given back only when all are written.
    charge: Charge,
}

impl Outbox {
    pub fn new(memory: &Memory) -> Self {
        Self {
            chunks: VecDeque::new(),
            charge: memory.replies.force(0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn push(&mut self, response: Response) {
        self.charge.resize(self.charge.bytes() + response.size());
        response.into_chunks(|chunk| self.chunks.push_back(chunk));
    }

    pub fn clear(&mut self) {
        self.chunks.clear();
        self.chunks.shrink_to(8);
        self.charge.resize(0);
    }

    /// Writes once, and returns how many bytes went.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
    ) -> Poll<io::Result<usize>> {
        let count = {
            let slices = self
                .chunks
                .iter()
                .take(MAX_SLICES)
                .map(|chunk| IoSlice::new(chunk));
            ready!(stream.poll_write(cx, &slices.collect::<SmallVec<[_; 16]>>()))?
        };
        let mut left = count;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= left) {
            left -= chunk.len();
        }
        match self.chunks.front_mut() {
            Some(chunk) => chunk.advance(left),
            None => self.clear(),
        }
        Poll::Ready(Ok(count))
    }
}
