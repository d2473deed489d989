//! How often one place in the code may log on one thread.
//!
//! Clients can cause many kinds of line at will. Each kind has its own allowance, so a flood of
//! one hides no other. Whoever asks for `debug` or `trace` gets all of that.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use millrace_proto::IdMap;
use tracing::callsite::Identifier;
use tracing::{Level, Metadata};

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u32 = 100;
/// After damage, each partition's error names its own files.
const ERRORS_PER_WINDOW: u32 = 1000;

static DROPPED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static PLACES: RefCell<IdMap<Identifier, Allowance>> = RefCell::default();
}

#[derive(Default)]
struct Allowance {
    window_end: Option<Instant>,
    lines: u32,
    left_out: u64,
}

impl Allowance {
    fn take(&mut self, now: Instant, limit: u32) -> Option<u64> {
        if Some(now) >= self.window_end {
            (self.window_end, self.lines) = (Some(now + WINDOW), 0);
        }
        if self.lines == limit {
            self.left_out += 1;
            DROPPED.fetch_add(1, Ordering::Relaxed);
            return None;
        }
        self.lines += 1;
        Some(std::mem::take(&mut self.left_out))
    }
}

/// If the event may have a line: how many of its kind had none since the last that did.
pub(super) fn admit(event: &Metadata<'_>, now: Instant) -> Option<u64> {
    let limit = match *event.level() {
        Level::DEBUG | Level::TRACE => return Some(0),
        // The log of refusals has a limit of its own, which also holds in the simulator.
        _ if event.fields().field("left_out").is_some() => return Some(0),
        Level::ERROR => ERRORS_PER_WINDOW,
        _ => LINES_PER_WINDOW,
    };
    let taken = PLACES.try_with(|places| {
        let mut places = places.borrow_mut();
        places.entry(event.callsite()).or_default().take(now, limit)
    });
    // It fails only on a thread that is ending.
    taken.unwrap_or(Some(0))
}

pub(super) fn dropped() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_window_starts_with_the_count_of_what_the_last_left_out() {
        let (mut allowance, start) = (Allowance::default(), Instant::now());
        let mut take = |at| allowance.take(at, 2);
        let flood = [start; 5].map(&mut take);
        assert_eq!(flood, [Some(0), Some(0), None, None, None]);
        assert_eq!([start + WINDOW; 3].map(take), [Some(3), Some(0), None]);
    }
}
