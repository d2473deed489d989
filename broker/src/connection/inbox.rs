//! From a socket's bytes to frames, each in an allocation of its own.
//!
//! Small frames are read many at a time into the shard's scratch buffer and copied out. A large
//! one is read straight into its buffer. A claimed length alone takes no memory from other
//! requests, and reserves address space only within a budget. While memory is short a small frame
//! takes from a reserve, and when that is spent too it counts as large.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use millrace_proto::Instant;
use millrace_shard::budget::Charge;
use millrace_shard::env::Stream;
use smallvec::SmallVec;

use super::memory::{Lease, Memory, Queued};
use super::record::{self, Leave, Record};
use super::{Clients, Close};

/// The largest small frame, and the most that one read into the scratch buffer takes.
pub(super) const SMALL_BYTES: usize = 32 << 10;
/// A read that finds out what is there: after a large frame, which is likely to be followed by
/// another of which little should be copied, and while memory is short.
pub(super) const PEEK_BYTES: usize = 1 << 10;
/// The most that one read takes, and so the most by which it overdraws the budget.
const MAX_READ_BYTES: usize = 1 << 20;
/// A buffer for more than this grows as its bytes arrive. Clients' defaults stay below it.
const MAX_AHEAD_BYTES: usize = 4 << 20;
/// It holds a peek and a proof, which is all that a frame has while it first waits for memory.
const MIN_GROWN_BYTES: usize = 2 * PEEK_BYTES;
const LENGTH_BYTES: usize = 4;

/// A request's bytes, without the length before them.
pub(crate) struct Frame {
    pub bytes: Bytes,
    /// When its last byte was read.
    pub arrived: Instant,
    pub lease: Lease,
}

/// A frame whose length is known.
struct Partial {
    length: usize,
    buffer: BytesMut,
    lease: Lease,
    ahead: Option<Charge>,
    /// What it must still read before it may queue for memory. A client in the queue is not
    /// blamed for being slow, so one that has stopped sending must stay out of it.
    proof_bytes: usize,
    is_large: bool,
    /// Its place in the queue for memory, once it has had to wait.
    place: Option<u64>,
}

pub(super) struct Inbox {
    /// The largest frame, and the setting that says so.
    pub frame_limit: (usize, &'static str),
    frames: VecDeque<Frame>,
    /// In `frames`, lengths included.
    whole_bytes: usize,
    /// The start of the next frame's length.
    length: SmallVec<[u8; LENGTH_BYTES]>,
    partial: Option<Partial>,
    record: Record,
    queued: Option<Queued>,
    last_was_large: bool,
    /// Whether a frame of more than a peek has come whole.
    is_regular: bool,
}

impl Inbox {
    pub fn new(frame_limit: (usize, &'static str)) -> Self {
        Self {
            frame_limit,
            frames: VecDeque::new(),
            whole_bytes: 0,
            length: SmallVec::new(),
            partial: None,
            record: Record::default(),
            queued: None,
            last_was_large: false,
            is_regular: false,
        }
    }

    pub fn front(&self) -> Option<&Frame> {
        self.frames.front()
    }

    pub fn pop(&mut self) -> Option<Frame> {
        let frame = self.frames.pop_front()?;
        self.whole_bytes -= LENGTH_BYTES + frame.bytes.len();
        if self.frames.is_empty() {
            self.frames.shrink_to(8);
        }
        Some(frame)
    }

    /// The bytes of the frames that wait for their turn.
    pub fn whole_bytes(&self) -> usize {
        self.whole_bytes
    }

    /// The bytes that have come of a frame that is half sent, or have been set aside for it.
    pub fn partial_bytes(&self) -> usize {
        let partial = self.partial.as_ref();
        let read_bytes = partial.map_or(self.length.len(), |partial| {
            LENGTH_BYTES + partial.buffer.len()
        });
        read_bytes + self.record.given_bytes()
    }

    pub fn is_in_large_frame(&self) -> bool {
        (self.partial.as_ref()).is_some_and(|partial| partial.is_large)
    }

    /// Whether a frame that has not started holds memory that others would miss.
    pub fn holds_much(&self) -> bool {
        let is_much =
            |lease: &Lease| lease.overdraft.is_some() || lease.frame_bytes() > SMALL_BYTES;
        self.record.overdraft.is_some()
            || (self.partial.as_ref()).is_some_and(|partial| is_much(&partial.lease))
            || self.front().is_some_and(|frame| is_much(&frame.lease))
    }

    /// Whether reading on may take an overdraft, which must not be held by a frame that cannot start.
    pub fn may_overdraw(&self) -> bool {
        self.is_in_large_frame() || matches!(self.record.leave, Leave::Wanted(_))
    }

    /// Whether the frame that is half sent has waited for memory, and so had time to arrive.
    pub fn has_waited(&self) -> bool {
        (self
            .partial
            .as_ref()
            .map_or(self.record.place, |partial| partial.place))
        .is_some()
    }

    pub fn waits_for_memory(&self) -> bool {
        self.queued.is_some()
    }

    /// Gives up its place in the queue for memory, which it would block by not being polled.
    pub fn pause(&mut self) {
        self.queued = None;
    }

    /// Drops a frame that will never be whole.
    pub fn end(&mut self) {
        (self.partial, self.queued) = (None, None);
        self.record = Record::default();
        self.length.clear();
    }

    /// Reads once, and returns how many bytes came. Frames before an error are kept.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
        clients: &Clients,
        now: impl Fn() -> Instant,
    ) -> Poll<Result<usize, Close>> {
        if !ready!(self.poll_leave(cx, stream, &clients.memory))? {
            return Poll::Ready(Ok(0));
        }
        let outcome = self.poll_read_frames(cx, stream, clients, now);
        if matches!(outcome, Poll::Ready(Ok(1..))) {
            self.record.finish();
        }
        self.record.charge(stream.held_bytes(), &clients.memory);
        outcome
    }

    /// Waits until the stream's next record may be read. False asks the caller to decide anew.
    fn poll_leave(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
        memory: &Memory,
    ) -> Poll<Result<bool, Close>> {
        let is_paid =
            |frame: &Partial| frame.lease.overdraft.is_some() || frame.lease.reserve.is_some();
        let is_paid = self.partial.as_ref().is_some_and(is_paid);
        let record = &mut self.record;
        let (place, overdraft, length) = match &mut self.partial {
            Some(frame) => (&mut frame.place, &mut frame.lease.overdraft, frame.length),
            None => (&mut record.place, &mut record.overdraft, 0),
        };
        match record.leave {
            Leave::Given(_) => {}
            Leave::Wanted(bytes) => {
                let is_regular = self.is_regular && length <= MAX_AHEAD_BYTES;
                let join = || memory.queue(place, is_regular);
                *overdraft = ready!(self.queued.get_or_insert_with(join).poll_unpin(cx));
                (self.queued, record.leave) = (None, Leave::Given(bytes));
                if let Some(partial) = &mut self.partial {
                    partial.proof_bytes = bytes;
                }
            }
            _ if self.queued.is_some() || is_paid || memory.has_room_for_requests() => {}
            Leave::NotNeeded => {
                let bytes = ready!(stream.poll_record_bytes(cx))?;
                if bytes > record::MAX_FREE_BYTES {
                    record.leave = Leave::Wanted(bytes);
                    return Poll::Ready(Ok(false));
                }
            }
        }
        Poll::Ready(Ok(true))
    }

    fn poll_read_frames(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
        clients: &Clients,
        now: impl Fn() -> Instant,
    ) -> Poll<Result<usize, Close>> {
        let count = if self.is_in_large_frame() {
            let count = ready!(self.poll_read_large(cx, stream, &clients.memory))?;
            self.settle(now());
            count
        } else {
            let scratch = &mut *clients.scratch.borrow_mut();
            scratch.clear();
            let limit = match &mut self.partial {
                _ if clients.memory.has_room_for_requests() => match self.last_was_large {
                    true => PEEK_BYTES,
                    false => SMALL_BYTES,
                },
                None => PEEK_BYTES,
                Some(partial) => match partial.draw_on_reserve(&clients.memory) {
                    Some(missing_bytes) => missing_bytes,
                    // The caller decides anew whether a frame that is now large may be read.
                    None => return Poll::Ready(Ok(0)),
                },
            };
            ready!(stream.poll_read(cx, scratch, limit))?;
            self.take_in(scratch, &clients.memory, now())?;
            scratch.len()
        };
        Poll::Ready(if count == 0 {
            Err(Close::Ended)
        } else {
            Ok(count)
        })
    }

    fn poll_read_large(
        &mut self,
        cx: &mut Context<'_>,
        stream: &impl Stream,
        memory: &Memory,
    ) -> Poll<Result<usize, Close>> {
        let partial = self.partial.as_mut().expect("it is in a large frame");
        let mut is_short = partial.lease.overdraft.is_none() && !memory.has_room_for_requests();
        if self.queued.is_some() || (is_short && partial.proof_bytes == 0) {
            let is_regular = self.is_regular && partial.length <= MAX_AHEAD_BYTES;
            let join = || memory.queue(&mut partial.place, is_regular);
            let queued = self.queued.get_or_insert_with(join);
            partial.lease.overdraft = ready!(queued.poll_unpin(cx));
            (self.queued, partial.proof_bytes, is_short) = (None, PEEK_BYTES, false);
        }
        partial.make_room(1)?;
        let most = match is_short {
            true => partial.proof_bytes,
            false => MAX_READ_BYTES,
        };
        let buffer = &mut partial.buffer;
        let limit = (buffer.capacity().min(partial.length) - buffer.len()).min(most);
        let count = ready!(stream.poll_read(cx, buffer, limit))?;
        if is_short {
            partial.proof_bytes -= count;
        }
        Poll::Ready(Ok(count))
    }

    fn take_in(&mut self, mut bytes: &[u8], memory: &Memory, now: Instant) -> Result<(), Close> {
        while !bytes.is_empty() {
            if let Some(partial) = &mut self.partial {
                let (own, rest) =
                    bytes.split_at(bytes.len().min(partial.length - partial.buffer.len()));
                partial.make_room(own.len())?;
                partial.buffer.extend_from_slice(own);
                bytes = rest;
                self.settle(now);
                continue;
            }
            let (own, rest) = bytes.split_at(bytes.len().min(LENGTH_BYTES - self.length.len()));
            self.length.extend_from_slice(own);
            bytes = rest;
            if let Ok(length) = self.length[..].try_into() {
                self.length.clear();
                self.partial = Some(self.begin(i32::from_be_bytes(length), memory)?);
            }
        }
        Ok(())
    }

    fn begin(&mut self, claimed: i32, memory: &Memory) -> Result<Partial, Close> {
        let (limit, setting) = match self.frame_limit {
            (limit, _) if limit > memory.max_frame_bytes => {
                (memory.max_frame_bytes, "a quarter of a shard's --memory")
            }
            given => given,
        };
        let length = usize::try_from(claimed)
            .ok()
            .filter(|length| (1..=limit).contains(length));
        let length = length.ok_or(Close::FrameLength {
            claimed,
            limit,
            setting,
        })?;
        let mut lease = Lease::new(memory);
        // Small frames have the reserve, and the largest may not have the regulars' overdraft.
        let can_use = (SMALL_BYTES + 1..=MAX_AHEAD_BYTES).contains(&length);
        lease.overdraft = self.record.overdraft.take_if(|_| can_use);
        Ok(Partial {
            length,
            buffer: BytesMut::new(),
            lease,
            ahead: (length <= MAX_AHEAD_BYTES)
                .then(|| memory.ahead.try_acquire(length))
                .flatten(),
            proof_bytes: PEEK_BYTES,
            is_large: length > SMALL_BYTES,
            place: self.record.place,
        })
    }

    /// Charges for what has come of the partial frame, and queues the frame if that is all of it.
    fn settle(&mut self, now: Instant) {
        let is_whole = |partial: &mut Partial| {
            partial.lease.set_frame_bytes(partial.buffer.len());
            partial.buffer.len() == partial.length
        };
        if let Some(Partial {
            length,
            buffer,
            lease,
            ..
        }) = self.partial.take_if(is_whole)
        {
            self.last_was_large = length > SMALL_BYTES;
            self.is_regular |= length > PEEK_BYTES;
            self.whole_bytes += LENGTH_BYTES + length;
            self.frames.push_back(Frame {
                bytes: buffer.freeze(),
                arrived: now,
                lease,
            });
        }
    }
}

impl Partial {
    /// For a small frame while memory is short. Gives the bytes that it lacks, if it may have them.
    fn draw_on_reserve(&mut self, memory: &Memory) -> Option<usize> {
        if self.length > PEEK_BYTES && self.lease.reserve.is_none() {
            self.lease.reserve = memory.request_reserve.try_acquire(self.length);
            self.is_large = self.lease.reserve.is_none();
        }
        (!self.is_large).then_some(self.length - self.buffer.len())
    }

    fn make_room(&mut self, bytes: usize) -> Result<(), Close> {
        let needed = self.buffer.len() + bytes;
        if needed <= self.buffer.capacity() {
            return Ok(());
        }
        // Growing takes room for two copies, which the largest frames should not.
        let capacity = match self.ahead.is_some() || self.lease.overdraft.is_some() {
            true => self.length,
            false => (2 * needed).max(MIN_GROWN_BYTES).min(self.length),
        };
        if capacity <= SMALL_BYTES && self.buffer.is_empty() {
            self.buffer = BytesMut::with_capacity(capacity);
            return Ok(());
        }
        // Only a `Vec` can fail to grow without aborting. Neither conversion copies.
        let mut grown = Vec::from(std::mem::take(&mut self.buffer));
        let reserved = grown.try_reserve_exact(capacity - grown.len());
        reserved.map_err(|_| Close::NoMemory(self.length))?;
        self.buffer = Bytes::from(grown).into();
        Ok(())
    }
}
