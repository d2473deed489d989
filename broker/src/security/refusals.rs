//! The log of refused handshakes, logins and requests, which no client can flood.

use std::cell::Cell;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use millrace_proto::Instant;

use super::Principal;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u32 = 100;

/// One shard's.
#[derive(Default)]
pub(crate) struct RefusalLog {
    window_end: Cell<Instant>,
    lines: Cell<u32>,
    left_out: Cell<u64>,
    count: Cell<u64>,
}

impl RefusalLog {
    /// `what` is the kind of thing refused. A client's text in `reason` must be escaped.
    pub fn record(
        &self,
        now: Instant,
        what: &str,
        (principal, peer): (&Principal, SocketAddr),
        reason: impl Display,
    ) {
        self.count.update(|count| count + 1);
        if let Some(left_out) = self.take_line(now) {
            let left_out = (left_out > 0).then_some(left_out);
            tracing::warn!(%principal, %peer, left_out, "refused {what}: {reason}");
        }
    }

    /// Of all its refusals, with a line or not.
    pub fn count(&self) -> u64 {
        self.count.get()
    }

    /// How many refusals have had no line since the last that had one, if this one may.
    fn take_line(&self, now: Instant) -> Option<u64> {
        if now >= self.window_end.get() {
            self.window_end.set(now + WINDOW);
            self.lines.set(0);
        }
        if self.lines.get() == LINES_PER_WINDOW {
            self.left_out.update(|count| count + 1);
            return None;
        }
        self.lines.update(|count| count + 1);
        Some(self.left_out.take())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_after_a_flood_counts_what_was_left_out() {
        let (log, start) = (RefusalLog::default(), Instant::default());
        let lines = (0..130).filter_map(|_| log.take_line(start));
        assert_eq!(Vec::from_iter(lines), [0; 100]);
        assert_eq!(log.take_line(start + WINDOW), Some(30));
        assert_eq!(log.take_line(start + WINDOW), Some(0));
    }
}
