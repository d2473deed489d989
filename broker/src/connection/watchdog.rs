//! Closing connections whose clients have gone quiet, with one timer that is seldom set.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use millrace_proto::Instant;
use millrace_shard::env::Env;

use super::Close;

/// How long a client may move nothing of a half-sent request or an unread response.
/// It is twice the time after which clients give up on a request themselves.
const MAX_STALL: Duration = Duration::from_secs(60);
/// While others need the memory that it holds, a client must move this much in each window.
const MIN_WINDOW_BYTES: usize = 64 << 10;
const WINDOW: Duration = Duration::from_secs(2);
/// Clients stop in crowds, as when a network fails, and a window for each in turn would take
/// minutes. This is long enough for a round trip.
const MAX_SUSPECT_PAUSE: Duration = Duration::from_millis(250);

/// What a connection that can do no more is waiting for.
#[derive(Clone, Copy)]
pub(super) enum Waiting {
    /// The broker, which is no fault of the client's.
    Broker,
    NextRequest,
    /// The client, to send the rest of a request or to read a response.
    Transfer {
        /// Whether other clients are short of the memory that it holds.
        is_needed: bool,
        /// Whether it has queued for that memory among clients that turned out to have stopped.
        is_suspect: bool,
    },
}

pub(super) struct Watchdog<E: Env> {
    env: E,
    max_idle: Duration,
    last_active: Instant,
    /// The last wait was for the broker, so the client's time starts again.
    was_waiting: bool,
    /// When the current window of a transfer began, and the bytes moved since.
    window: Option<(Instant, usize)>,
    /// It may be set for earlier than is needed, but never for later.
    timer: Option<(Instant, E::Sleep)>,
}

impl<E: Env> Watchdog<E> {
    pub fn new(env: E, max_idle: Duration) -> Self {
        Self {
            last_active: env.now(),
            env,
            max_idle,
            was_waiting: false,
            window: None,
            timer: None,
        }
    }

    pub fn moved(&mut self, bytes: usize) {
        self.last_active = self.env.now();
        if let Some((_, moved_bytes)) = &mut self.window {
            *moved_bytes += bytes;
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, waiting: Waiting) -> Poll<Close> {
        if !matches!(waiting, Waiting::Transfer { .. }) {
            self.window = None;
        }
        loop {
            let now = self.env.now();
            let due = match self.next_check(now, waiting) {
                Ok(Some(due)) => due,
                Ok(None) => return Poll::Pending,
                Err(reason) => return Poll::Ready(reason),
            };
            self.timer.take_if(|(set_for, _)| *set_for > due);
            let (_, sleep) = self
                .timer
                .get_or_insert_with(|| (due, self.env.sleep_until(due)));
            ready!(sleep.poll_unpin(cx));
            self.timer = None;
        }
    }

    fn next_check(&mut self, now: Instant, waiting: Waiting) -> Result<Option<Instant>, Close> {
        match waiting {
            Waiting::Broker => {
                self.was_waiting = true;
                Ok(None)
            }
            _ if std::mem::take(&mut self.was_waiting) => {
                self.last_active = now;
                self.next_check(now, waiting)
            }
            Waiting::NextRequest if self.max_idle == Duration::MAX => Ok(None),
            Waiting::NextRequest if now.since(self.last_active) >= self.max_idle => {
                Err(Close::Idle)
            }
            Waiting::NextRequest => Ok(Some(self.last_active + self.max_idle)),
            Waiting::Transfer {
                is_needed,
                is_suspect,
            } => {
                let (pause, reason) = match is_needed && is_suspect {
                    true => (MAX_SUSPECT_PAUSE, Close::Hoarding),
                    false => (self.max_idle.min(MAX_STALL), Close::Stalled),
                };
                let stalled_at = self.last_active + pause;
                if now >= stalled_at {
                    return Err(reason);
                }
                let (start, moved_bytes) = self.window.get_or_insert((now, 0));
                if now.since(*start) >= WINDOW {
                    if is_needed && *moved_bytes < MIN_WINDOW_BYTES {
                        return Err(Close::Hoarding);
                    }
                    (*start, *moved_bytes) = (now, 0);
                }
                Ok(Some(stalled_at.min(*start + WINDOW)))
            }
        }
    }
}
