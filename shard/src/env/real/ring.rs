//! A shard's io_uring: operations on files, and the readiness of sockets.
//!
//! The kernel may use an operation's memory and descriptor until it reports the operation's end.
//! So whatever an operation holds outlives its future, if that is dropped early.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;

/// Operations are submitted as they come, so few ever wait here.
const SUBMISSIONS: u32 = 64;
/// The kernel keeps what does not fit, but ends the watch that it came from, which is then renewed.
const COMPLETIONS: u32 = 1024;
/// A renewed watch reports at once, so more at a time would fill the queue again.
const RENEWALS: usize = 256;
/// Marks an operation whose end nobody waits for.
const UNHEEDED: u64 = u64::MAX;

const ENDED: i32 = (libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR) as i32;
const READABLE: i32 = libc::POLLIN as i32;
const WRITABLE: i32 = libc::POLLOUT as i32;

pub(super) struct Ring {
    ring: RefCell<IoUring>,
    slots: RefCell<Slab<Slot>>,
    /// Watches that the kernel has ended, oldest first.
    lapsed: RefCell<VecDeque<usize>>,
}

enum Slot {
    Running(Option<Waker>),
    Done(i32),
    Abandoned { _holds: Box<dyn Any> },
    Watching(Rc<Readiness>),
}

impl Ring {
    /// Only the thread that makes a ring may use it.
    pub fn new() -> io::Result<Rc<Self>> {
        let mut plain = IoUring::builder();
        plain.setup_cqsize(COMPLETIONS);
        // From Linux 6.1, completions can wait until the shard asks, in place of interrupting it.
        let mut deferred = plain.clone();
        (deferred.setup_single_issuer())
            .setup_defer_taskrun()
            .setup_taskrun_flag();
        let ring = match deferred.build(SUBMISSIONS) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => plain.build(SUBMISSIONS),
            other => other,
        }?;
        // This feature came with lasting watches, in Linux 5.13.
        if !ring.params().is_feature_resource_tagging() {
            let message = "this kernel's io_uring is too old";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        // A filter may allow making a ring and forbid entering it.
        ring.submit()?;
        Ok(Rc::new(Self {
            ring: RefCell::new(ring),
            slots: RefCell::default(),
            lapsed: RefCell::default(),
        }))
    }

    /// Starts an operation now, so that the disk works while the shard does.
    ///
    /// # Safety
    /// `holds` must own the memory and the descriptor that `entry` names, and moving it must not
    /// move that memory.
    pub unsafe fn start<T: 'static>(&self, entry: squeue::Entry, holds: T) -> Operation<'_, T> {
        let key = self.slots.borrow_mut().insert(Slot::Running(None));
        // SAFETY: the operation, or else its slot, keeps `holds` until the completion.
        unsafe { self.push(entry, key as u64) };
        self.submit();
        Operation {
            ring: self,
            key,
            holds: Some(holds),
        }
    }

    /// Closes a file on a kernel thread: the last close of a deleted one frees all its blocks.
    pub fn close(&self, file: OwnedFd) {
        let close = opcode::Close::new(Fd(file.into_raw_fd())).build();
        // SAFETY: it names no memory, and the descriptor has no other owner.
        unsafe { self.push(close.flags(squeue::Flags::ASYNC), UNHEEDED) };
    }

    /// Reports every change in a descriptor's readiness, with no further system call.
    pub fn watch(self: &Rc<Self>, descriptor: OwnedFd) -> Watched {
        let readiness = Rc::new(Readiness {
            descriptor,
            events: Cell::new(0),
            reader: Cell::new(None),
            writer: Cell::new(None),
            is_wanted: Cell::new(true),
        });
        let key = (self.slots.borrow_mut()).insert(Slot::Watching(readiness.clone()));
        self.arm(key, &readiness);
        Watched {
            ring: self.clone(),
            key,
            readiness,
        }
    }

    /// While completions overflow, a new watch would only end again and add to them.
    fn renew_lapsed(&self) {
        if self.lapsed.borrow().is_empty() || self.ring.borrow_mut().submission().cq_overflow() {
            return;
        }
        for _ in 0..RENEWALS {
            let Some(key) = self.lapsed.borrow_mut().pop_front() else {
                return;
            };
            let readiness = match &self.slots.borrow()[key] {
                Slot::Watching(readiness) => readiness.clone(),
                _ => unreachable!("only a watch lapses"),
            };
            if readiness.is_wanted.get() {
                self.arm(key, &readiness);
            } else {
                self.slots.borrow_mut().remove(key);
            }
        }
    }

    /// The watch starts by reporting whatever is ready.
    fn arm(&self, key: usize, readiness: &Readiness) {
        let descriptor = Fd(readiness.descriptor.as_raw_fd());
        let poll = opcode::PollAdd::new(descriptor, (READABLE | WRITABLE | ENDED) as u32);
        // SAFETY: it names no memory, and its slot keeps the descriptor open.
        unsafe { self.push(poll.multi(true).build(), key as u64) };
    }

    /// # Safety
    /// What `entry` names must last until its completion.
    unsafe fn push(&self, entry: squeue::Entry, tag: u64) {
        let entry = entry.user_data(tag);
        // SAFETY: the caller's promise.
        while unsafe { self.ring.borrow_mut().submission().push(&entry) }.is_err() {
            self.submit();
        }
    }

    fn submit(&self) {
        let entered = self.ring.borrow().submit();
        // An older kernel takes nothing more while completions overflow.
        if is_busy(entered) {
            self.reap();
        }
    }

    /// Whether `exchange` has anything to do. It costs no system call.
    pub fn has_news(&self) -> bool {
        let ring = &mut *self.ring.borrow_mut();
        let (_, submissions, completions) = ring.split();
        submissions.taskrun()
            || submissions.cq_overflow()
            || !submissions.is_empty()
            || !completions.is_empty()
            || !self.lapsed.borrow().is_empty()
    }

    /// Submits what is queued, and wakes the tasks whose I/O is ready.
    pub fn exchange(&self) {
        if self.has_news() {
            self.renew_lapsed();
            self.submit();
            self.reap();
        }
    }

    /// Like `exchange`, but waits for a completion if there is none.
    pub fn wait(&self, longest: Duration) {
        if !self.lapsed.borrow().is_empty() {
            return self.exchange();
        }
        let longest = Timespec::from(longest);
        let arguments = SubmitArgs::new().timespec(&longest);
        is_busy((self.ring.borrow().submitter()).submit_with_args(1, &arguments));
        self.reap();
    }

    fn reap(&self) {
        loop {
            let Some(completion) = self.ring.borrow_mut().completion().next() else {
                return;
            };
            if completion.user_data() != UNHEEDED {
                self.complete(&completion);
            }
        }
    }

    fn complete(&self, completion: &cqueue::Entry) {
        let (key, result) = (completion.user_data() as usize, completion.result());
        let mut slots = self.slots.borrow_mut();
        match &mut slots[key] {
            Slot::Running(waker) => {
                waker.take().into_iter().for_each(Waker::wake);
                slots[key] = Slot::Done(result);
            }
            Slot::Watching(readiness) if cqueue::more(completion.flags()) => readiness.note(result),
            Slot::Watching(readiness) if readiness.is_wanted.get() => {
                self.lapsed.borrow_mut().push_back(key);
            }
            Slot::Watching(_) | Slot::Abandoned { .. } => {
                let ended = slots.remove(key);
                // Dropping a file uses the ring.
                drop(slots);
                drop(ended);
            }
            Slot::Done(_) => unreachable!("an operation completes once"),
        }
    }
}

/// Whether the kernel wants completions taken first. Any error but that, a signal or a timeout
/// means that the ring is broken.
fn is_busy(entered: io::Result<usize>) -> bool {
    match entered.as_ref().map_err(io::Error::raw_os_error) {
        Ok(_) | Err(Some(libc::EINTR | libc::ETIME)) => false,
        Err(Some(libc::EBUSY | libc::EAGAIN | libc::ENOMEM)) => true,
        Err(_) => panic!("io_uring_enter failed: {entered:?}"),
    }
}

/// Gives the operation's result, and what it held.
#[must_use]
pub(super) struct Operation<'a, T: 'static> {
    ring: &'a Ring,
    key: usize,
    holds: Option<T>,
}

impl<T: Unpin> Future for Operation<'_, T> {
    type Output = (io::Result<usize>, T);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut slots = self.ring.slots.borrow_mut();
        let Slot::Done(result) = slots[self.key] else {
            slots[self.key] = Slot::Running(Some(cx.waker().clone()));
            return Poll::Pending;
        };
        slots.remove(self.key);
        let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        Poll::Ready((result, self.holds.take().expect("it ends once")))
    }
}

impl<T> Drop for Operation<'_, T> {
    fn drop(&mut self) {
        let Some(holds) = self.holds.take() else {
            return;
        };
        let mut slots = self.ring.slots.borrow_mut();
        if let Slot::Done(_) = slots[self.key] {
            slots.remove(self.key);
        } else {
            let _holds = Box::new(holds);
            slots[self.key] = Slot::Abandoned { _holds };
        }
    }
}

struct Readiness {
    descriptor: OwnedFd,
    events: Cell<i32>,
    reader: Cell<Option<Waker>>,
    writer: Cell<Option<Waker>>,
    is_wanted: Cell<bool>,
}

impl Readiness {
    fn note(&self, events: i32) {
        self.events.set(self.events.get() | events);
        for (interest, waker) in [(READABLE, &self.reader), (WRITABLE, &self.writer)] {
            if events & (interest | ENDED) != 0 {
                waker.take().into_iter().for_each(Waker::wake);
            }
        }
    }
}

/// A descriptor that never blocks. Dropping this closes it, at the ring's next exchange.
pub(super) struct Watched {
    ring: Rc<Ring>,
    key: usize,
    readiness: Rc<Readiness>,
}

impl Watched {
    pub fn ring(&self) -> &Rc<Ring> {
        &self.ring
    }

    pub fn descriptor(&self) -> &OwnedFd {
        &self.readiness.descriptor
    }

    /// Calls `read` if there may be something to read, and waits if it finds nothing.
    pub fn poll_read<T>(
        &self,
        cx: &Context<'_>,
        read: impl FnOnce(&OwnedFd) -> rustix::io::Result<T>,
    ) -> Poll<io::Result<T>> {
        if self.readiness.events.get() & (READABLE | ENDED) != 0 {
            match read(self.descriptor()) {
                Err(rustix::io::Errno::AGAIN) => self.drained(),
                other => return Poll::Ready(Ok(other?)),
            }
        }
        self.readiness.reader.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    /// Says that a read took all there was, which saves a call to find that out.
    pub fn drained(&self) {
        let events = &self.readiness.events;
        events.set(events.get() & !READABLE);
    }

    /// Calls `write`, and waits if it finds no room.
    pub fn poll_write<T>(
        &self,
        cx: &Context<'_>,
        write: impl FnOnce(&OwnedFd) -> rustix::io::Result<T>,
    ) -> Poll<io::Result<T>> {
        match write(self.descriptor()) {
            Err(rustix::io::Errno::AGAIN) => {
                self.readiness.writer.set(Some(cx.waker().clone()));
                Poll::Pending
            }
            other => Poll::Ready(Ok(other?)),
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.readiness.is_wanted.set(false);
        // Unlike a removal, a cancellation does not fail when an event is on its way.
        let cancel = opcode::AsyncCancel::new(self.key as u64).build();
        // SAFETY: it names no memory. Any later use of the key is submitted after it.
        unsafe { self.ring.push(cancel, UNHEEDED) };
    }
}
