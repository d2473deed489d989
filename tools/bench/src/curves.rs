//! A turn's latency by percentile and over time, and the recorder that gathers them.
//!
//! The recorder runs on the generator's thread, so while a turn lasts it only counts. Intervals get
//! longer as the turn goes on, which bounds their number, and the early ones are merged to the
//! length of the last only when the turn is over.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::Latency;

/// Longer latencies are recorded as this one.
const HIGHEST_LATENCY_US: u64 = 3_600_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;
/// Finer than a plot can show, and about 10 KiB for each interval.
const INTERVAL_DIGITS: u8 = 2;
const SHORTEST_INTERVAL_MS: u64 = 100;
/// Even, so that intervals of one length end where one of twice the length would.
const MAX_INTERVALS: u64 = 300;
/// The shares of the records that lie beyond a curve's points, in percent, in each decade.
const TAILS: [u64; 10] = [100, 80, 60, 50, 40, 30, 25, 20, 15, 12];
const DECADES: u32 = 12;

#[derive(Clone, Debug, Default, Serialize)]
pub struct TurnCurves {
    pub ack: Curves,
    /// If the consumers were live.
    pub end_to_end: Option<Curves>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Curves {
    pub by_percentile: Curve,
    /// Intervals of one length, without those that have no record.
    pub over_time: Vec<Interval>,
    #[serde(skip)]
    histogram: Option<Histogram<u64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    pub count: u64,
    /// From the minimum, at 0, to the maximum, at 100.
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub percentile: f64,
    pub us: u64,
}

/// The records whose wait ended within a stretch of a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    pub start_ms: u64,
    pub length_ms: u64,
    pub count: u64,
    pub p50_us: u64,
    pub p99_us: u64,
    pub max_us: u64,
}

impl TurnCurves {
    /// To a consumer's receipt, or to the acknowledgement if no consumer was live.
    pub fn main(&self) -> &Curves {
        self.end_to_end.as_ref().unwrap_or(&self.ack)
    }

    pub fn is_empty(&self) -> bool {
        self.ack.by_percentile.count == 0
    }
}

impl Curve {
    /// The curve of all the records of several turns. Curves that were read from JSON add nothing,
    /// as they have no histogram.
    pub fn merged<'a>(turns: impl IntoIterator<Item = &'a Curves>) -> Self {
        let mut sum = new_histogram();
        for histogram in turns.into_iter().flat_map(|turn| &turn.histogram) {
            sum.add(histogram).expect("they have the same bounds");
        }
        Self::of(&sum)
    }

    fn of(histogram: &Histogram<u64>) -> Self {
        if histogram.is_empty() {
            return Self::default();
        }
        // Whole numbers, so that a percentile prints as 99.9 and not as its neighbour.
        let all = 100 * 10_u64.pow(DECADES);
        let tails = (0..DECADES).flat_map(|n| TAILS.map(|tail| tail * 10_u64.pow(DECADES - n)));
        let points = tails
            .take_while(|&tail| tail > all / histogram.len())
            .chain([0])
            .map(|tail| Point {
                percentile: (all - tail) as f64 / (all / 100) as f64,
                us: histogram.value_at_quantile((all - tail) as f64 / all as f64),
            });
        Self {
            count: histogram.len(),
            points: points.collect(),
        }
    }
}

pub(crate) fn new_histogram() -> Histogram<u64> {
    Histogram::new_with_max(HIGHEST_LATENCY_US, SIGNIFICANT_DIGITS).expect("the bounds are valid")
}

pub(crate) fn summary(histogram: &Histogram<u64>) -> Latency {
    Latency {
        p50_us: histogram.value_at_quantile(0.5),
        p90_us: histogram.value_at_quantile(0.9),
        p99_us: histogram.value_at_quantile(0.99),
        p999_us: histogram.value_at_quantile(0.999),
        max_us: histogram.max(),
    }
}

/// One kind of latency, through one turn.
pub(crate) struct Recorder {
    whole: Histogram<u64>,
    stretches: Vec<Stretch>,
    /// What has come since [`Self::take_recent`], once that has been called.
    recent: Option<Histogram<u64>>,
}

#[derive(Clone)]
struct Stretch {
    start_ms: u64,
    length_ms: u64,
    max_us: u64,
    histogram: Histogram<u64>,
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            whole: new_histogram(),
            stretches: Vec::new(),
            recent: None,
        }
    }

    /// `count` records waited for `us`, until `at_ms` into the turn.
    pub fn record(&mut self, us: u64, count: u64, at_ms: u64) {
        let us = us.min(HIGHEST_LATENCY_US);
        self.whole.saturating_record_n(us, count);
        let stretch = match self.stretches.last_mut() {
            Some(last) if at_ms < last.start_ms + last.length_ms => last,
            _ => self.stretches.push_mut(Stretch::around(at_ms)),
        };
        stretch.max_us = stretch.max_us.max(us);
        for histogram in self.recent.iter_mut().chain([&mut stretch.histogram]) {
            histogram.record_n(us, count).expect("it grows to fit");
        }
    }

    pub fn take_recent(&mut self) -> Option<Histogram<u64>> {
        self.recent.replace(growing(SIGNIFICANT_DIGITS))
    }

    pub fn summary(&self) -> Latency {
        summary(&self.whole)
    }

    pub fn curves(&self) -> Curves {
        let length_ms = self.stretches.last().map_or(1, |last| last.length_ms);
        let together = |a: &Stretch, b: &Stretch| a.start_ms / length_ms == b.start_ms / length_ms;
        let intervals = self.stretches.chunk_by(together).map(|parts| {
            let mut sum = parts[0].clone();
            for part in &parts[1..] {
                sum.histogram.add(&part.histogram).expect("it grows to fit");
                sum.max_us = sum.max_us.max(part.max_us);
            }
            Interval {
                start_ms: sum.start_ms / length_ms * length_ms,
                length_ms,
                count: sum.histogram.len(),
                p50_us: sum.histogram.value_at_quantile(0.5).min(sum.max_us),
                p99_us: sum.histogram.value_at_quantile(0.99).min(sum.max_us),
                max_us: sum.max_us,
            }
        });
        Curves {
            by_percentile: Curve::of(&self.whole),
            over_time: intervals.collect(),
            histogram: Some(self.whole.clone()),
        }
    }
}

impl Stretch {
    fn around(at_ms: u64) -> Self {
        let factor = (at_ms / (SHORTEST_INTERVAL_MS * MAX_INTERVALS) + 1).next_power_of_two();
        let length_ms = SHORTEST_INTERVAL_MS * factor;
        Self {
            start_ms: at_ms / length_ms * length_ms,
            length_ms,
            max_us: 0,
            histogram: growing(INTERVAL_DIGITS),
        }
    }
}

/// It takes only the memory that its highest value needs.
fn growing(digits: u8) -> Histogram<u64> {
    Histogram::new(digits).expect("the digits are valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curves(latencies_us: impl Iterator<Item = u64>) -> Curves {
        let mut recorder = Recorder::new();
        latencies_us.for_each(|us| recorder.record(us, 1, 0));
        recorder.curves()
    }

    #[test]
    fn a_curve_goes_as_far_as_its_records_and_ends_at_the_maximum() {
        let curve = curves(1..=2_000).by_percentile;
        let points: Vec<_> = curve.points.iter().map(|p| (p.percentile, p.us)).collect();
        for point in [(0.0, 1), (50.0, 1_000), (99.0, 1_980), (99.9, 1_998)] {
            assert!(points.contains(&point), "{point:?} in {points:?}");
        }
        assert_eq!(points[points.len() - 2..], [(99.94, 1_999), (100.0, 2_000)]);
        assert_eq!(curves(0..0).by_percentile, Curve::default());
        assert_eq!(curves(7..8).by_percentile.points.len(), 1);
    }

    #[test]
    fn merged_turns_give_the_curve_of_all_their_records() {
        let merged = Curve::merged(&[curves(1..100), curves(100..50_000)]);
        assert_eq!(merged, curves(1..50_000).by_percentile);
    }

    #[test]
    fn a_day_has_few_intervals_and_keeps_its_counts_and_an_early_spike() {
        let mut recorder = Recorder::new();
        for second in 0..86_400 {
            let us = if second == 3 { 900_000 } else { 200 };
            recorder.record(us, 2, second * 1_000);
        }
        assert!(recorder.stretches.len() < 2_000);
        let intervals = recorder.curves().over_time;
        assert!((150..=300).contains(&intervals.len()));
        assert_eq!(intervals.iter().map(|i| i.count).sum::<u64>(), 172_800);
        for (number, interval) in (0..).zip(&intervals) {
            assert_eq!(interval.start_ms, number * intervals[0].length_ms);
            assert_eq!(interval.p99_us, 200);
            assert_eq!(interval.max_us, if number == 0 { 900_000 } else { 200 });
        }
    }
}
