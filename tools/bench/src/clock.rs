//! Clocks as plain nanoseconds, and an alarm that is finer than epoll's milliseconds.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};

pub const SECOND_NS: u64 = 1_000_000_000;

pub fn now_ns() -> u64 {
    read_ns(ClockId::Monotonic)
}

pub fn thread_cpu_ns() -> u64 {
    read_ns(ClockId::ThreadCPUTime)
}

pub fn wall_ms() -> i64 {
    (read_ns(ClockId::Realtime) / 1_000_000) as i64
}

pub fn as_ns(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

pub fn as_us(duration: Duration) -> u64 {
    as_ns(duration).div_ceil(1_000)
}

fn read_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

/// Wakes the poll at a time on the monotonic clock. Setting it clears it, so it is never read.
pub struct Alarm {
    timer: OwnedFd,
    set_for_ns: u64,
}

impl Alarm {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        registry.register(&mut SourceFd(&timer.as_raw_fd()), token, Interest::READABLE)?;
        Ok(Self {
            timer,
            set_for_ns: 0,
        })
    }

    pub fn set(&mut self, at_ns: u64) -> io::Result<()> {
        if at_ns != self.set_for_ns {
            let it_value = Timespec {
                tv_sec: (at_ns / SECOND_NS) as _,
                tv_nsec: (at_ns % SECOND_NS) as _,
            };
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value,
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &once)?;
            self.set_for_ns = at_ns;
        }
        Ok(())
    }
}
