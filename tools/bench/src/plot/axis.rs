//! Axes whose ends and labels are round numbers, and how figures are written.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

#[derive(Clone)]
pub struct Axis {
    pub name: &'static str,
    range: Range<f64>,
    is_log: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Holds all the `values`, which must be 1 or more.
    pub fn log(
        name: &'static str,
        values: &[f64],
        most_ticks: usize,
        unit: fn(f64) -> String,
    ) -> Self {
        let low = values.iter().copied().reduce(f64::min).unwrap_or(1e3);
        let high = values.iter().copied().fold(low, f64::max);
        let round: Vec<f64> = (-1..=20)
            .flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)))
            .collect();
        let first = round.partition_point(|&tick| tick < low) - 1;
        let last = round.partition_point(|&tick| tick <= high);
        // Every third round number is a power of ten.
        let step = match last - first + 1 {
            count if count <= most_ticks => 1,
            count => 3 * count.div_ceil(3 * most_ticks),
        };
        let ticks = (first..=last).filter(|place| place % step == 0);
        Self {
            name,
            range: round[first]..round[last],
            is_log: true,
            ticks: ticks.map(|at| (round[at], unit(round[at]))).collect(),
        }
    }

    pub fn seconds(end: f64, most_ticks: usize) -> Self {
        let end = end.max(0.1);
        let step = (-2..=20)
            .flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)))
            .find(|step| end / step < most_ticks as f64)
            .unwrap_or(end);
        let ticks = (0..).map(|number| f64::from(number) * step);
        Self {
            name: "Seconds into the turn",
            range: 0.0..end,
            is_log: false,
            ticks: (ticks
                .take_while(|&tick| tick <= end)
                .map(|tick| (tick, figure(tick))))
            .collect(),
        }
    }

    /// A position is the number of nines: 2 is the 99th percentile.
    pub fn percentiles(most_nines: f64, most_ticks: usize) -> Self {
        let end = most_nines.ceil().max(2.0) as usize;
        let label = |nines: usize| match nines {
            0 => "0".into(),
            1 => "90".into(),
            2 => "99".into(),
            _ => format!("99.{}", "9".repeat(nines - 2)),
        };
        let whole = (0..=end).step_by(end.div_ceil(most_ticks));
        let mut ticks: Vec<_> = whole.map(|nines| (nines as f64, label(nines))).collect();
        if end < most_ticks {
            ticks.insert(1, (2_f64.log10(), "50".into()));
        }
        Self {
            name: "Percentile",
            range: 0.0..end as f64,
            is_log: false,
            ticks,
        }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let scale = |value: f64| if self.is_log { value.ln() } else { value };
        let (start, end) = (scale(self.range.start), scale(self.range.end));
        let share = ((scale(*value) - start) / (end - start)).clamp(0.0, 1.0);
        from + (share * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        match hint.weight().allow_light_points() {
            true => Vec::new(),
            false => self.ticks.iter().map(|(value, _)| *value).collect(),
        }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|(tick, _)| tick == value);
        tick.map(|(_, label)| label.clone()).unwrap_or_default()
    }
}

/// Three significant digits, or all those before the point, in groups of three.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    let mut text = format!("{value:.decimals$}");
    if decimals > 0 {
        return text.trim_end_matches('0').trim_end_matches('.').into();
    }
    for place in (1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(place, ',');
    }
    text
}

pub fn duration(us: f64) -> String {
    match us {
        ..1e3 => format!("{} µs", figure(us)),
        ..1e6 => format!("{} ms", figure(us / 1e3)),
        _ => format!("{} s", figure(us / 1e6)),
    }
}

pub fn count(value: f64) -> String {
    match value {
        ..1e3 => figure(value),
        ..1e6 => format!("{}k", figure(value / 1e3)),
        _ => format!("{}M", figure(value / 1e6)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_grouped() {
        let values = [
            0.0,
            0.012_34,
            1.5,
            10.0,
            99.96,
            100.0,
            1_234.6,
            20_000_000.0,
        ];
        let texts = [
            "0",
            "0.0123",
            "1.5",
            "10",
            "100",
            "100",
            "1,235",
            "20,000,000",
        ];
        assert_eq!(values.map(figure), texts);
    }

    #[test]
    fn a_log_axis_holds_its_values_and_thins_its_labels() {
        let labels = |values: &[f64]| {
            let ticks = Axis::log("", values, 6, duration).ticks.into_iter();
            ticks.map(|(_, label)| label).collect::<Vec<_>>().join(", ")
        };
        assert_eq!(
            labels(&[300.0, 4_000.0]),
            "200 µs, 500 µs, 1 ms, 2 ms, 5 ms"
        );
        assert_eq!(labels(&[300.0, 2e6]), "1 ms, 10 ms, 100 ms, 1 s");
        assert_eq!(labels(&[1_000.0]), "500 µs, 1 ms, 2 ms");
    }
}
