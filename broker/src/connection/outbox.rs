//! Responses on their way into the socket. They are charged until they are in it.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use millrace_proto::wire::Response;
use millrace_shard::budget::Charge;
use millrace_shard::env::Stream;
use smallvec::SmallVec;

use super::Close;
use super::memory::{Memory, SMALL_REPLY_BYTES};

/// The most that Linux takes in one vectored write.
const MAX_SLICES: usize = 1024;

pub(super) struct Outbox {
    chunks: VecDeque<Bytes>,
    /// Chunks share buffers, so the charge is given back only when all are written.
    charge: Charge,
    /// The bytes that came while the budget was spent, and are not charged to the reserve yet.
    unreserved_bytes: usize,
    reserve: Option<Charge>,
    /// Whether the chunks are a copy, which keeps no other buffer alive.
    is_detached: bool,
}

impl Outbox {
    pub fn new(memory: &Memory) -> Self {
        Self {
            chunks: VecDeque::new(),
            charge: memory.replies.force(0),
            unreserved_bytes: 0,
            reserve: None,
            is_detached: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn push(&mut self, response: Response, memory: &Memory) {
        if memory.replies_are_short() {
            self.unreserved_bytes += response.size();
        }
        self.is_detached = false;
        self.charge.resize(self.charge.bytes() + response.size());
        response.into_chunks(|chunk| self.chunks.push_back(chunk));
    }

    pub fn clear(&mut self) {
        self.chunks.clear();
        self.chunks.shrink_to(8);
        self.charge.resize(0);
        (self.unreserved_bytes, self.reserve) = (0, None);
    }

    /// Keeps what the socket has no room for, if the shard has room for it.
    pub fn hold(&mut self, memory: &Memory) -> Result<(), Close> {
        if self.unreserved_bytes > 0 {
            let reserved_bytes = self.reserve.take().map_or(0, |old| old.bytes());
            let bytes = reserved_bytes + std::mem::take(&mut self.unreserved_bytes);
            let reserve = memory.reply_reserve.try_acquire(bytes);
            self.reserve = Some(reserve.ok_or(Close::Unread)?);
        }
        // A few records may be a slice of a whole read from the disk, which nobody is charged for.
        if self.held_bytes() <= 2 * SMALL_REPLY_BYTES && !self.is_detached {
            let copy = self.chunks.make_contiguous().concat();
            (self.chunks, self.is_detached) = ([copy.into()].into(), true);
        }
        Ok(())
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
