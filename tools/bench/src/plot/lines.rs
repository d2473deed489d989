//! Plots of latency, on a log scale, against something else.

use plotters::prelude::*;

use super::Plot;
use super::axis::{Axis, count, duration};
use super::canvas::{FAINT_INK, GRID, INK, MARGIN, TEXT_SIZE, colour, font, mark, write};
use crate::{Curve, Interval};

const MOST_LATENCY_TICKS: usize = 11;
/// The room that a label on the horizontal axis needs.
const TICK_WIDTH: i32 = 68;
const MARKS_ON_A_CURVE: usize = 5;

/// Which of an interval's latencies to plot.
#[derive(Clone, Copy, Debug)]
pub enum Figure {
    P50,
    P99,
    Max,
}

struct Line<'a> {
    name: &'a str,
    path: Vec<(f64, f64)>,
    marks: Vec<(f64, f64)>,
}

impl<'a> Line<'a> {
    /// A line with a mark at its end and a few before.
    fn curve(name: &'a str, points: impl Iterator<Item = (f64, u64)>) -> Self {
        let path: Vec<_> = points.map(|(x, us)| (x, us.max(1) as f64)).collect();
        let step = (path.len() / MARKS_ON_A_CURVE).max(1);
        let marks = path.iter().rev().step_by(step).copied().collect();
        Self { name, path, marks }
    }
}

impl Plot {
    /// Each curve ends at its maximum, placed at the last percentile that its count can resolve.
    pub fn by_percentile(&self, series: &[(&str, &Curve)]) -> String {
        let lines: Vec<_> = (series.iter())
            .map(|(name, curve)| {
                let last = (curve.count.max(1) as f64).log10();
                let nines = |percentile: f64| 2.0 - (100.0 - percentile).clamp(0.0, 100.0).log10();
                let points = curve.points.iter();
                Line::curve(
                    name,
                    points.map(|at| (nines(at.percentile).min(last), at.us)),
                )
            })
            .collect();
        let end = xs(&lines).fold(0.0, f64::max);
        self.lines(Axis::percentiles(end, self.most_ticks()), &lines, None)
    }

    pub fn over_time(&self, series: &[(&str, &[Interval])], figure: Figure) -> String {
        let point = |interval: &Interval| {
            let us = match figure {
                Figure::P50 => interval.p50_us,
                Figure::P99 => interval.p99_us,
                Figure::Max => interval.max_us,
            };
            (
                (interval.start_ms as f64 + interval.length_ms as f64) / 1e3,
                us,
            )
        };
        let lines: Vec<_> = (series.iter())
            .map(|(name, intervals)| Line::curve(name, intervals.iter().map(point)))
            .collect();
        let end = xs(&lines).fold(0.0, f64::max);
        self.lines(Axis::seconds(end, self.most_ticks() + 2), &lines, None)
    }

    /// Points are records a second and microseconds, in any order. Where a rate was tried more than
    /// once, every try has a mark, and the line goes through the best.
    pub fn against_rate(
        &self,
        series: &[(&str, Vec<(u64, u64)>)],
        limit_us: Option<u64>,
    ) -> String {
        let lines: Vec<_> = (series.iter())
            .map(|(name, points)| {
                let mut points = points.clone();
                points.sort_unstable();
                let marks = points
                    .iter()
                    .map(|&(rate, us)| (rate.max(1) as f64, us.max(1) as f64));
                let marks: Vec<_> = marks.collect();
                let mut path = marks.clone();
                path.dedup_by_key(|(rate, _)| *rate);
                Line { name, path, marks }
            })
            .collect();
        let rates: Vec<_> = xs(&lines).collect();
        let axis = Axis::log("Records a second", &rates, self.most_ticks() + 1, count);
        self.lines(axis, &lines, limit_us.map(|us| us.max(1) as f64))
    }

    fn most_ticks(&self) -> usize {
        (self.width / TICK_WIDTH) as usize - 1
    }

    fn lines(&self, across: Axis, lines: &[Line], limit_us: Option<f64>) -> String {
        let points = lines
            .iter()
            .flat_map(|line| line.path.iter().chain(&line.marks));
        let latencies: Vec<_> = points.map(|(_, us)| *us).chain(limit_us).collect();
        let up = Axis::log("Latency", &latencies, MOST_LATENCY_TICKS, duration);
        let drawn = || {
            lines
                .iter()
                .enumerate()
                .filter(|(_, line)| !line.path.is_empty())
        };
        let legend: Vec<_> = drawn().map(|(series, line)| (series, line.name)).collect();
        self.render(&legend, (self.width / 2).clamp(280, 360), |area| {
            let mut chart = ChartBuilder::on(area)
                .margin(8)
                .margin_right(2 * MARGIN)
                .x_label_area_size(44)
                .y_label_area_size(60)
                .build_cartesian_2d(across.clone(), up)?;
            (chart.configure_mesh())
                .x_desc(across.name)
                .bold_line_style(GRID)
                .axis_style(FAINT_INK)
                .label_style(font(TEXT_SIZE, FAINT_INK))
                .axis_desc_style(font(TEXT_SIZE, INK))
                .draw()?;
            let (left, top) = area.get_base_pixel();
            let place = |point: &(f64, f64)| {
                let (x, y) = chart.backend_coord(point);
                (x - left, y - top)
            };
            if let Some(us) = limit_us {
                let range = chart.x_range();
                let ((start, y), (end, _)) = (place(&(range.start, us)), place(&(range.end, us)));
                for x in (start..end - 5).step_by(10) {
                    area.draw(&PathElement::new([(x, y), (x + 5, y)], INK))?;
                }
                let label = format!("limit: {}", duration(us));
                write(area, &label, font(TEXT_SIZE, INK), (start + 6, y - 10))?;
            }
            // The first series is drawn last, on top.
            for (series, line) in drawn().rev() {
                let path: Vec<_> = line.path.iter().map(place).collect();
                area.draw(&PathElement::new(path, colour(series).stroke_width(2)))?;
                for point in &line.marks {
                    mark(area, series, place(point))?;
                }
            }
            Ok(())
        })
    }
}

fn xs(lines: &[Line]) -> impl Iterator<Item = f64> {
    lines.iter().flat_map(|line| &line.path).map(|(x, _)| *x)
}
