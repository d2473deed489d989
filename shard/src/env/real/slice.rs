//! Letting the kernel's own threads onto a shard's core at once.
//!
//! A durable write is finished by kernel threads, on the core that takes the disk's interrupts.
//! Behind a busy shard they would wait for the next scheduler tick, which is up to 10 ms away, and
//! every acknowledgement with them. From Linux 6.12, a thread that wakes may preempt one with a
//! longer time slice. So shards take a long one, which leaves their share of the core as it was.
//! Earlier kernels ignore the request.

use std::time::Duration;
use std::{io, mem};

/// Well above the default, which is 3 ms at most. A thread that may not preempt can wait this long.
const SLICE: Duration = Duration::from_millis(8);

/// Gives this thread the long slice, and keeps its policy and its niceness.
pub(super) fn lengthen() -> io::Result<()> {
    let check = |result| match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    };
    // SAFETY: it is a struct of integers.
    let mut wanted: libc::sched_attr = unsafe { mem::zeroed() };
    let bytes = size_of_val(&wanted);
    // SAFETY: the kernel writes at most `bytes`, which is the size of `wanted`.
    check(unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut wanted, bytes, 0) })?;
    if wanted.sched_policy != libc::SCHED_OTHER as u32 {
        return Ok(());
    }
    wanted.sched_runtime = SLICE.as_nanos() as u64;
    // io_uring's workers are this thread's children, and must be able to preempt it too.
    wanted.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
    // SAFETY: the kernel reads `wanted`, whose size it has itself filled in.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const wanted, 0) })
}
