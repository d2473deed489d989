//! Plots as standalone SVG, which read the same on a light page and a dark one.
//!
//! A series takes its colour and its mark from its position. One with no points keeps its position
//! and is not drawn. Every name is text, whatever it holds.

mod axis;
mod bars;
mod canvas;
mod lines;

pub use axis::{duration, figure};
pub use bars::Bars;
pub use lines::Figure;

#[derive(Clone, Debug)]
pub struct Plot {
    title: String,
    note: String,
    width: i32,
}

impl Plot {
    pub fn new(title: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            note: String::new(),
            width: 760,
        }
    }

    /// Smaller text under the title.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.note = note.into();
        self
    }

    /// From 320 to 2,000 pixels. The height follows from the content.
    pub fn width(mut self, pixels: u32) -> Self {
        self.width = pixels.clamp(320, 2_000) as i32;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Curve, Interval, Point};

    fn every_plot(name: &str, number: u64) -> [String; 4] {
        let plot = Plot::new(name).note(name).width(0);
        let points = [-1.0, 50.0, 100.0, 200.0].map(|percentile| Point {
            percentile,
            us: number,
        });
        let curve = Curve {
            count: number,
            points: points.into(),
        };
        let interval = Interval {
            start_ms: number,
            length_ms: number,
            count: number,
            p50_us: number,
            p99_us: number,
            max_us: number,
        };
        let bars = Bars {
            name: name.into(),
            unit: name.into(),
            values: vec![Some(number as f64), Some(f64::NAN), None],
        };
        [
            plot.by_percentile(&[(name, &curve), ("undrawn", &Curve::default())]),
            plot.over_time(&[(name, &[interval]), ("undrawn", &[])], Figure::Max),
            plot.against_rate(&[(name, vec![(number, number)])], Some(number)),
            plot.bars(&[name, "undrawn"], &[bars]),
        ]
    }

    #[test]
    fn names_stay_text() {
        for svg in every_plot("<b>&\0", 1_000) {
            assert!(svg.contains("&lt;b&gt;&amp;"), "{svg}");
            assert!(!svg.contains("<b>") && !svg.contains('\0'), "{svg}");
        }
    }

    #[test]
    fn extreme_numbers_and_long_names_give_a_small_plot() {
        for number in [0, 1, u64::MAX] {
            for svg in every_plot(&"x".repeat(500), number) {
                assert!(svg.contains("x…x") && svg.len() < 20_000, "{svg}");
                assert!(!svg.contains("undrawn") && !svg.contains("NaN"), "{svg}");
            }
        }
    }

    #[test]
    fn a_bar_is_as_long_as_its_value() {
        let bars = Bars {
            name: "speed".into(),
            unit: "MiB/s".into(),
            values: vec![Some(1_200.0), Some(300.0)],
        };
        let svg = Plot::new("").bars(&["a", "b"], &[bars]);
        let width = |rect: &str| rect.split('"').nth(5).unwrap().parse().unwrap();
        // The first is the background.
        let widths: Vec<u32> = svg.split("<rect").skip(2).map(width).collect();
        assert_eq!(widths[0] / 4, widths[1]);
        assert!(widths[1] > 100 && svg.contains("1,200 MiB/s"), "{svg}");
    }
}
