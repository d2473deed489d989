//! Groups of horizontal bars, each with its name and its value beside it.

use plotters::prelude::*;

use super::Plot;
use super::axis::figure;
use super::canvas::{FAINT_INK, INK, MARGIN, TEXT_SIZE, colour, fit, font, text_width, write};

const ROW_HEIGHT: i32 = 22;
const GAP: i32 = 8;

/// A group has a linear scale of its own, from 0.
#[derive(Clone, Debug)]
pub struct Bars {
    pub name: String,
    pub unit: String,
    /// One for each series. `None` has no bar.
    pub values: Vec<Option<f64>>,
}

impl Bars {
    fn rows(&self, series: usize) -> impl Iterator<Item = (usize, f64, String)> {
        let values = self.values.iter().take(series).enumerate();
        values.filter_map(|(number, value)| {
            let value = value.filter(|value| value.is_finite() && *value >= 0.0)?;
            Some((number, value, format!("{} {}", figure(value), self.unit)))
        })
    }
}

impl Plot {
    pub fn bars(&self, series: &[&str], groups: &[Bars]) -> String {
        let room = self.width - 2 * MARGIN;
        let rows = || groups.iter().flat_map(|group| group.rows(series.len()));
        let column = |widest: Option<i32>| widest.unwrap_or(0).min(room / 3);
        let names = column(series.iter().map(|name| text_width(name, TEXT_SIZE)).max());
        let labels = column(
            rows()
                .map(|(.., label)| text_width(&label, TEXT_SIZE))
                .max(),
        );
        let (left, longest) = (MARGIN + names + GAP, room - names - labels - 2 * GAP);
        let (groups_count, rows_count) = (groups.len() as i32, rows().count() as i32);
        let height = rows_count * ROW_HEIGHT + groups_count * (ROW_HEIGHT + GAP) + GAP;
        self.render(&[], height, |area| {
            let text = |text: &str, width, ink, at| {
                write(area, &fit(text, TEXT_SIZE, width), font(TEXT_SIZE, ink), at)
            };
            let mut y = ROW_HEIGHT / 2;
            for group in groups {
                text(&group.name, room, INK, (MARGIN, y))?;
                let values = group.rows(series.len()).map(|(_, value, _)| value);
                let highest = values.fold(f64::MIN_POSITIVE, f64::max);
                for (number, value, label) in group.rows(series.len()) {
                    y += ROW_HEIGHT;
                    let end = left + ((value / highest * f64::from(longest)) as i32).max(1);
                    text(series[number], names, FAINT_INK, (MARGIN, y))?;
                    let corners = [(left, y - 8), (end, y + 8)];
                    area.draw(&Rectangle::new(corners, colour(number).filled()))?;
                    text(&label, labels, INK, (end + GAP, y))?;
                }
                y += ROW_HEIGHT + GAP;
            }
            Ok(())
        })
    }
}
