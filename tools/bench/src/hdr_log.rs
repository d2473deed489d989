//! A run's measured turns in HdrHistogram's interval log format.
//!
//! Values are in microseconds. The untagged lines, which tools read by default, are the latency
//! that the run is judged by: end to end, or to the acknowledgement if no consumer was live. Lines
//! tagged `ack` are always the latter.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::{Event, Pace, Phase};

const VERSION: &str = "[Histogram log format version 1.3]";
const LEGEND: &str =
    r#""StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram""#;

pub struct HdrLog {
    title: String,
    serializer: V2DeflateSerializer,
    /// When the first measured turn began.
    base: Option<SystemTime>,
    /// From then to the beginning of this turn. `None` in a warm-up.
    turn_start: Option<Duration>,
}

impl HdrLog {
    pub fn new(title: &str) -> Self {
        Self {
            // As a quoted string, it cannot pass for one of the format's own lines.
            title: format!("millrace bench {title:?}; values in microseconds"),
            serializer: V2DeflateSerializer::new(),
            base: None,
            turn_start: None,
        }
    }

    /// Writes the lines that `event` adds to the log.
    pub fn write(&mut self, event: &Event, out: &mut impl Write) -> io::Result<()> {
        let mut builder = IntervalLogWriterBuilder::new();
        match (event, self.turn_start) {
            (Event::Begin(turn), _) if turn.phase == Phase::Measured => {
                if self.base.is_none() {
                    builder.add_comment(VERSION).add_comment(&self.title);
                    builder.with_start_time(turn.time).with_base_time(turn.time);
                    builder.begin_log_with(out, &mut self.serializer)?;
                    writeln!(out, "{LEGEND}")?;
                }
                let base = *self.base.get_or_insert(turn.time);
                self.turn_start = Some(turn.time.duration_since(base).unwrap_or_default());
                match turn.pace {
                    Pace::Rate(rate) => writeln!(out, "#A turn at {rate} records/s")?,
                    Pace::FullSpeed => writeln!(out, "#A turn at full speed")?,
                }
            }
            (Event::Slice(slice), Some(turn_start)) => {
                let mut lines = builder.begin_log_with(out, &mut self.serializer)?;
                let main = slice.end_to_end.as_ref().unwrap_or(&slice.ack);
                for (histogram, tag) in [(main, None), (&slice.ack, Tag::new("ack"))] {
                    lines
                        .write_histogram(histogram, turn_start + slice.start, slice.length, tag)
                        .map_err(io::Error::other)?;
                }
            }
            (Event::End, _) => self.turn_start = None,
            _ => {}
        }
        Ok(())
    }
}
