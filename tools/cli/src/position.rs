//! A place in each of a topic's partitions, as `consume`, `trim` and `seek` take it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use millrace_client::{Client, Edge};
use millrace_proto::{Offset, Timestamp};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

/// For the long help of each flag that takes one.
pub const FORMS: &str = "A POSITION is one of:
  start, end             an end of the log
  42                     an offset
  -10                    that many offsets before the end
  2h, 1d12h              that long ago
  2026-03-01T09:30:00Z   a time, with Z or an offset such as +02:00
  2026-03-01             midnight, UTC
  @1772357400000         milliseconds since 1970
A time stands for the first record that is no older, or else the end.";

/// The last millisecond that RFC 3339 can name.
const LATEST_MS: i64 = 253_402_300_799_999;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    At(Offset),
    BeforeEnd(i64),
    Time(Timestamp),
}

/// A partition's ends, and a position between them.
#[derive(Clone, Copy)]
pub struct Place {
    pub start: Offset,
    pub at: Offset,
    pub end: Offset,
}

impl Position {
    /// `flag` is the one that gave it.
    pub fn find(
        self,
        client: &mut Client,
        topic: &str,
        partitions: &[i32],
        flag: &str,
    ) -> Result<BTreeMap<i32, Place>> {
        let starts = client.offsets_of(topic, partitions, Edge::Start)?;
        // The ends come first, so that no record which arrives meanwhile is taken for an older one.
        let ends = client.offsets_of(topic, partitions, Edge::End)?;
        let timed = match self {
            Self::Time(time) => client.offsets_at(topic, partitions, time)?,
            _ => BTreeMap::new(),
        };
        let place = |&partition: &i32| {
            let start = starts[&partition];
            let end = ends[&partition].max(start);
            let at = match self {
                Self::Start => start,
                Self::End => end,
                Self::BeforeEnd(count) => Offset(end.0 - count).max(start),
                Self::Time(_) => timed
                    .get(&partition)
                    .map_or(end, |&at| at.clamp(start, end)),
                Self::At(offset) => offset,
            };
            ensure!(
                (start..=end).contains(&at),
                "partition {partition} of topic {topic:?} starts at {start} and ends at {end}, so \
                 it has no offset {at}; change {flag}, or choose another with --partition"
            );
            Ok((partition, Place { start, at, end }))
        };
        partitions.iter().map(place).collect()
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim(), now())
    }
}

fn parse(text: &str, now: Timestamp) -> Result<Position, &'static str> {
    let number = |digits: &str| {
        i64::try_from(
            digits
                .parse::<u64>()
                .ok()
                .filter(|_| !digits.starts_with('+'))?,
        )
        .ok()
    };
    let time = |ms: i64| Ok(Position::Time(Timestamp(ms.clamp(0, LATEST_MS))));
    let date = |rest: &str| OffsetDateTime::parse(&format!("{text}{rest}"), &Rfc3339).ok();
    let ago = text.strip_prefix('-').or(text.strip_suffix(" ago"));
    if text.eq_ignore_ascii_case("start") {
        Ok(Position::Start)
    } else if text.eq_ignore_ascii_case("end") {
        Ok(Position::End)
    } else if let Some(offset) = number(text) {
        Ok(Position::At(Offset(offset)))
    } else if let Some(count) = text.strip_prefix('-').and_then(number) {
        Ok(Position::BeforeEnd(count))
    } else if let Some(ms) = text.strip_prefix('@').and_then(number) {
        match ms {
            1_000_000_000..10_000_000_000 => {
                Err("@ takes milliseconds, and these look like seconds; add 000")
            }
            ..=LATEST_MS => time(ms),
            _ => Err("@ takes milliseconds, and this is after the year 9999"),
        }
    } else if let Some(date) = date("").or_else(|| date("T00:00:00Z")) {
        time((date.unix_timestamp_nanos() / 1_000_000) as i64)
    } else if date("Z").or_else(|| date(":00Z")).is_some() {
        Err(
            "give the seconds and the time zone, as in 2026-03-01T09:30:00Z or 2026-03-01T09:30:00+02:00",
        )
    } else if let Ok(span) = humantime::parse_duration(ago.unwrap_or(text)) {
        time(
            now.0
                .saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)),
        )
    } else {
        Err(
            "give start, end, an offset, -N for N before the end, a time ago such as 2h, a time such as 2026-03-01T09:30:00Z, or @MILLISECONDS",
        )
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => write!(f, "the start"),
            Self::End => write!(f, "the end"),
            Self::At(offset) => write!(f, "offset {offset}"),
            Self::BeforeEnd(count) => write!(f, "the last {count} offsets"),
            Self::Time(time) => write!(f, "{}", date(time.0)),
        }
    }
}

pub fn now() -> Timestamp {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    Timestamp(since.unwrap_or_default().as_millis() as i64)
}

/// In UTC. A time that RFC 3339 cannot write stays a number.
pub fn date(ms: i64) -> String {
    if !(0..=LATEST_MS).contains(&ms) {
        return format!("@{ms}");
    }
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms as u64)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: i64 = 1_772_366_400_000;

    #[test]
    fn each_form_gives_its_position() {
        let time = |ms| Position::Time(Timestamp(ms));
        for (text, position) in [
            ("start", Position::Start),
            ("0", Position::At(Offset(0))),
            ("-10", Position::BeforeEnd(10)),
            ("2h", time(NOON - 7_200_000)),
            ("-1h30m", time(NOON - 5_400_000)),
            ("10 min ago", time(NOON - 600_000)),
            ("100years", time(0)),
            ("2026-03-01", time(NOON - 43_200_000)),
            ("2026-03-01T12:00:00.250Z", time(NOON + 250)),
            ("2026-03-01 14:00:00+02:00", time(NOON)),
            ("@1772366400000", time(NOON)),
        ] {
            assert_eq!(parse(text, Timestamp(NOON)), Ok(position), "{text}");
        }
        assert_eq!(date(NOON), "2026-03-01T12:00:00.000Z");
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for (text, advice) in [
            ("2026-03-01T12:00:00", "time zone"),
            ("2026-03-01 12:00", "time zone"),
            ("@1772366400", "seconds"),
            ("@1772366400000000", "9999"),
            ("01/03/2026", "give start"),
            ("2026-02-30", "give start"),
            ("+5", "give start"),
            ("", "give start"),
        ] {
            let error = parse(text, Timestamp(NOON)).unwrap_err();
            assert!(error.contains(advice), "{text}: {error}");
        }
    }
}
