//! Progress on standard error: one live line on a terminal, and elsewhere a line now and then.

use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::remote::note;
use crate::terminal;

const POLL: Duration = Duration::from_millis(100);
/// The least time between two lines of a log.
const LINE_GAP: Duration = Duration::from_secs(5);

/// Dropping it clears the live line.
pub struct Progress {
    bar: ProgressBar,
    text: String,
    changed_at: Instant,
    /// The last line that went to a log.
    logged: Option<(String, Instant)>,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} [{elapsed}] {wide_msg}");
        let style = style.expect("the template is valid").tick_chars(r"|/-\ ");
        Self {
            bar: ProgressBar::new_spinner().with_style(style),
            text: String::new(),
            changed_at: Instant::now(),
            logged: None,
        }
    }

    /// Only on a terminal.
    pub fn show(&mut self, text: &str) {
        if text != self.text {
            (self.text, self.changed_at) = (text.to_owned(), Instant::now());
        }
        self.bar.set_message(terminal::line(text));
        self.bar.tick();
    }

    /// Shows how things stand, in a log too, and waits until it is time to look again.
    pub fn pause(&mut self, text: &str) {
        self.show(text);
        let is_due = |(last, at): &(String, Instant)| last != text && at.elapsed() >= LINE_GAP;
        if self.bar.is_hidden() && self.logged.as_ref().is_none_or(is_due) {
            note(text);
            self.logged = Some((text.to_owned(), Instant::now()));
        }
        thread::sleep(POLL);
    }

    /// A line that stays.
    pub fn note(&self, text: &str) {
        self.bar.suspend(|| note(text));
    }

    /// How long the text has been the same.
    pub fn standstill(&self) -> Duration {
        self.changed_at.elapsed()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
