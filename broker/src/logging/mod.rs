//! The process's log, on standard error. docs/monitoring.md describes it.
//!
//! The thread that has something to say makes the `line`, if the `limit` of that place in the code
//! allows. Another thread does the `output`, so no shard ever waits for it.

// The simulator has a subscriber of its own, so this may read the real clock and start a thread.
#![allow(clippy::disallowed_methods)]

mod limit;
mod line;
mod output;

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub(crate) use self::line::is_unprintable;
use self::line::{Line, Style};
use self::output::Output;
use crate::config::Config;

const LEVELS: [(Level, &str); 5] = [
    (Level::ERROR, "error"),
    (Level::WARN, "warn"),
    (Level::INFO, "info"),
    (Level::DEBUG, "debug"),
    (Level::TRACE, "trace"),
];

/// The level's place in `LEVELS`, once the log has started.
static LEVEL: AtomicUsize = AtomicUsize::new(usize::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

/// The log of a process.
#[derive(Clone)]
pub struct Log {
    style: Style,
    output: Output,
}

impl Log {
    /// Takes every event of the process from now on, and its panics.
    pub fn start(config: &Config) -> io::Result<Self> {
        let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let style = match config.log_format {
            Format::Json => Style::Json,
            Format::Text if has_colour => Style::Coloured,
            Format::Text => Style::Plain,
        };
        let log = Self {
            style,
            output: Output::start(style)?,
        };
        LEVEL.store(place_of(config.log_level), Ordering::Relaxed);
        let subscriber = tracing_subscriber::registry().with(log.clone());
        tracing::subscriber::set_global_default(subscriber).map_err(io::Error::other)?;
        log.clone().report_panics();
        Ok(log)
    }

    /// Waits for what has been logged to be written, but for a second at most. Call it before
    /// the process exits.
    pub fn flush(&self) {
        self.output.flush();
    }

    /// Writes the error that ends the process, as any command would if the log is text.
    pub fn last_words(&self, error: &str) {
        self.output.send_last(match self.style {
            Style::Json => Line::new(Level::ERROR, error).render(self.style),
            _ => format!("error: {}\n", line::escaped(error, self.style)),
        });
    }

    /// Rust's own report is no JSON, and would wait for ever on an output that is stuck.
    fn report_panics(self) {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if self.style != Style::Json && self.output.flush() {
                return report(panic);
            }
            self.last_words(&panic.to_string());
            self.flush();
        }));
    }
}

impl<S: Subscriber> Layer<S> for Log {
    /// The level is in the hint, which every event is checked against first.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::always()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        current().map(LevelFilter::from_level)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if let Some(left_out) = limit::admit(event.metadata(), Instant::now()) {
            let line = Line::of(event).counting("left_out", left_out);
            self.output.send(line.render(self.style));
        }
    }
}

fn place_of(level: Level) -> usize {
    let place = LEVELS.iter().position(|(each, _)| *each == level);
    place.expect("the table has every level")
}

fn current() -> Option<Level> {
    Some(LEVELS.get(LEVEL.load(Ordering::Relaxed))?.0)
}

pub(crate) fn level(config: &Config) -> Level {
    current().unwrap_or(config.log_level)
}

/// It lasts until the process ends. The change is logged, under the wordier of the two levels.
pub(crate) fn set_level(level: Level) {
    let Some(old) = current().filter(|&old| old != level) else {
        return;
    };
    let set = |level| {
        LEVEL.store(place_of(level), Ordering::Relaxed);
        tracing::callsite::rebuild_interest_cache();
    };
    set(old.max(level));
    tracing::warn!(from = %name_of(old), to = %name_of(level), "the log level has changed");
    set(level);
}

pub(crate) fn name_of(level: Level) -> &'static str {
    LEVELS[place_of(level)].1
}

pub(crate) fn parse_level(text: &str) -> Result<Level, String> {
    let is_named = |(_, name): &&(Level, &str)| name.eq_ignore_ascii_case(text.trim());
    let level = LEVELS.iter().find(is_named).map(|(level, _)| *level);
    level.ok_or_else(|| "it must be one of error, warn, info, debug, trace".to_owned())
}

pub(crate) fn parse_format(text: &str) -> Result<Format, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "text" => Ok(Format::Text),
        "json" => Ok(Format::Json),
        _ => Err("it must be text or json".to_owned()),
    }
}

/// How many lines have been left out, by reason.
pub(crate) fn dropped() -> [(&'static str, u64); 2] {
    [("rate", limit::dropped()), ("output", output::dropped())]
}
