//! How a run is going, on standard error: one line that is redrawn on a terminal, and a plain line
//! now and then elsewhere.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use millrace_bench::plot::{duration, figure};
use millrace_bench::{Beginning, Event, Length, Phase, Workload};

use super::text::ms;
use crate::remote::note;

const PLAIN_EVERY: Duration = Duration::from_secs(10);
/// A second's figures come with the next record, so by now they are overdue even at 1 record/s.
const SILENCE: Duration = Duration::from_secs(3);
/// The length of a turn that something else ends, such as the draining of a backlog.
const ENDLESS: Length = Length::Time(Duration::from_secs(24 * 3_600));
const BAR_WIDTH: usize = 12;

pub struct Progress {
    is_terminal: bool,
    is_sweep: bool,
    record_bytes: u64,
    started: Instant,
    printed: Instant,
    on_screen: String,
    state: State,
}

enum State {
    Untimed(&'static str),
    Timed(Beginning, Option<Latest>),
}

/// The last second of a turn that has been reported.
struct Latest {
    end: Duration,
    records_per_second: f64,
    p99_us: u64,
    acknowledged: u64,
    errors: u64,
}

impl Progress {
    pub fn new(workload: &Workload) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self {
            is_terminal: io::stderr().is_terminal() && !is_dumb,
            is_sweep: workload.sweep,
            record_bytes: workload.record_bytes as u64,
            started: Instant::now(),
            printed: Instant::now(),
            on_screen: String::new(),
            state: State::Untimed("setting up"),
        }
    }

    pub fn handle(&mut self, event: &Event) {
        match (event, &mut self.state) {
            (Event::Begin(turn), state) => *state = State::Timed(*turn, None),
            (Event::Slice(slice), State::Timed(_, latest)) => {
                let main = slice.end_to_end.as_ref().unwrap_or(&slice.ack);
                let before = latest.as_ref().map_or(0, |latest| latest.acknowledged);
                let records = (slice.acknowledged - before) as f64;
                *latest = Some(Latest {
                    end: slice.start + slice.length,
                    records_per_second: records / slice.length.as_secs_f64(),
                    p99_us: main.value_at_quantile(0.99),
                    acknowledged: slice.acknowledged,
                    errors: slice.errors,
                });
            }
            (Event::End, state) => *state = State::Untimed("checking or tidying up"),
            (
                &Event::Result {
                    offered_rate: Some(rate),
                    p99_us,
                },
                _,
            ) if self.is_sweep => {
                self.draw(String::new());
                note(&format!("{rate} records/s: p99 {} ms", ms(p99_us)));
                self.printed = Instant::now();
            }
            _ => {}
        }
    }

    pub fn show(&mut self) {
        let line = match &self.state {
            State::Untimed(work) => {
                format!("{work}; {} s in all", self.started.elapsed().as_secs())
            }
            State::Timed(turn, latest) => {
                let elapsed = turn.time.elapsed().unwrap_or_default();
                self.line(turn, latest.as_ref(), elapsed)
            }
        };
        if self.is_terminal {
            self.draw(line);
        } else if self.printed.elapsed() >= PLAIN_EVERY {
            note(&line);
            self.printed = Instant::now();
        }
    }

    fn line(&self, turn: &Beginning, latest: Option<&Latest>, elapsed: Duration) -> String {
        let share = match turn.length {
            Length::Time(time) => elapsed.div_duration_f64(time),
            Length::Bytes(bytes) => {
                let records = latest.map_or(0, |latest| latest.acknowledged);
                (records * self.record_bytes) as f64 / bytes as f64
            }
        };
        let done = match share.min(1.0) {
            _ if turn.length == ENDLESS => "for".into(),
            share if self.is_terminal => {
                let filled = "#".repeat((share * BAR_WIDTH as f64) as usize);
                format!("[{filled:-<BAR_WIDTH$}]")
            }
            share => format!("{:.0}%", 100.0 * share),
        };
        let phase = match turn.phase {
            Phase::WarmUp => "warming up",
            Phase::Measured => "measuring",
        };
        let silence = elapsed.saturating_sub(latest.map_or(Duration::ZERO, |latest| latest.end));
        let figures = match latest {
            _ if silence >= SILENCE => "  the broker is not answering".into(),
            Some(latest) => format!(
                "  {} records/s  p99 {}  errors {}",
                figure(latest.records_per_second),
                duration(latest.p99_us as f64),
                latest.errors
            ),
            None => String::new(),
        };
        format!("{phase} {done} {} s{figures}", elapsed.as_secs())
    }

    fn draw(&mut self, line: String) {
        if line != self.on_screen {
            // Wrapping is off meanwhile, so that a narrow terminal cuts the line and does not scroll.
            _ = io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{line}\x1b[?7h").as_bytes());
            self.on_screen = line;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.draw(String::new());
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use millrace_bench::{Pace, Preset};

    use super::*;

    #[test]
    fn a_line_has_the_last_seconds_figures_until_they_are_stale() {
        let mut progress = Progress::new(&Preset::Light.workload());
        let turn = Beginning {
            phase: Phase::Measured,
            time: SystemTime::now(),
            pace: Pace::FullSpeed,
            length: Length::Bytes(8_000 << 10),
        };
        let latest = Latest {
            end: Duration::from_secs(2),
            records_per_second: 1_000.0,
            p99_us: 2_500,
            acknowledged: 2_000,
            errors: 3,
        };
        let mut line = |is_terminal, seconds| {
            progress.is_terminal = is_terminal;
            progress.line(&turn, Some(&latest), Duration::from_secs(seconds))
        };
        assert_eq!(
            line(true, 2),
            "measuring [###---------] 2 s  1,000 records/s  p99 2.5 ms  errors 3"
        );
        assert_eq!(
            line(false, 5),
            "measuring 25% 5 s  the broker is not answering"
        );
    }
}
