//! Results that are a table: several figures for each broker or case, and their targets.

use std::fmt;

use millrace_bench::Curves;
use serde::Serialize;

use super::field::Kind;
use super::figures::{Range, round_off};

pub const CPU: Figure = ("Broker CPU, µs a record", None);
pub const MEMORY: Figure = ("Peak memory, MiB", None);

/// A bound on the median of each of Millrace's columns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// On the median of the rounds' ratios to Kafka's figure.
    OfKafkas(f64),
}

/// A figure's title and its target.
pub type Figure = (&'static str, Option<Target>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Column {
    Broker(Kind),
    /// One of several Millraces.
    Case(&'static str),
}

impl Column {
    pub fn is_millrace(self) -> bool {
        matches!(self, Self::Broker(Kind::Millrace) | Self::Case(_))
    }
}

impl From<Kind> for Column {
    fn from(kind: Kind) -> Self {
        Self::Broker(kind)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broker(kind) => kind.fmt(f),
            Self::Case(name) => f.pad(name),
        }
    }
}

#[derive(Serialize)]
pub struct Row {
    pub title: &'static str,
    pub target: Option<Target>,
    pub met: Option<bool>,
    /// Whether the summary shows it, as it does every figure that has a target in a standard run.
    #[serde(skip)]
    pub is_key: bool,
    pub over_kafkas: Option<Range>,
    /// In the order in which they were taken.
    pub readings: Vec<(Column, f64)>,
}

#[derive(Serialize)]
pub struct Sheet {
    /// Empty if the workload has no other.
    pub name: String,
    pub rows: Vec<Row>,
    pub note: String,
    /// Millrace's quiet and busy turns, for a plot.
    #[serde(skip)]
    pub turns: Vec<[Curves; 2]>,
    /// False once a flag has changed the workload, so that its targets do not apply.
    standard: bool,
}

impl Sheet {
    /// The list has it from the start, and so keeps its figures if the workload fails.
    pub fn add<'a>(sheets: &'a mut Vec<Self>, name: &str, standard: bool) -> &'a mut Self {
        sheets.push_mut(Self {
            name: name.to_owned(),
            rows: Vec::new(),
            note: String::new(),
            turns: Vec::new(),
            standard,
        })
    }

    pub fn record(&mut self, (title, target): Figure, column: impl Into<Column>, value: f64) {
        let column = column.into();
        eprintln!("{column:16} {}: {}", self.qualify(title), round_off(value));
        let place = self.rows.iter().position(|row| row.title == title);
        let place = place.unwrap_or_else(|| {
            self.rows.push(Row {
                title,
                target: target.filter(|_| self.standard),
                met: None,
                is_key: target.is_some(),
                over_kafkas: None,
                readings: Vec::new(),
            });
            self.rows.len() - 1
        });
        let row = &mut self.rows[place];
        row.readings.push((column, value));
        let pairs = row.values(Kind::Millrace).zip(row.values(Kind::Kafka));
        row.over_kafkas = Range::of(pairs.map(|(ours, theirs)| ours / theirs));
        let verdicts = row
            .readings
            .iter()
            .filter_map(|&(column, _)| row.verdict(column));
        row.met = verdicts.reduce(|one, other| one && other);
    }

    /// Puts a row that has no target in the summary.
    pub fn highlight(&mut self, (title, _): Figure) {
        let rows = self.rows.iter_mut().filter(|row| row.title == title);
        rows.for_each(|row| row.is_key = true);
    }

    /// In the order of their first readings.
    pub fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        for &(column, _) in self.rows.iter().flat_map(|row| &row.readings) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        columns
    }

    pub fn qualify(&self, title: &str) -> String {
        match &*self.name {
            "" => title.to_owned(),
            name => format!("{title} ({name})"),
        }
    }
}

impl Row {
    pub fn values(&self, column: impl Into<Column>) -> impl Iterator<Item = f64> {
        let (readings, wanted) = (self.readings.iter(), column.into());
        readings.filter_map(move |&(column, value)| (column == wanted).then_some(value))
    }

    /// What the target bounds, in one of Millrace's columns.
    pub fn judged(&self, column: Column) -> Option<Range> {
        match self.target {
            _ if !column.is_millrace() => None,
            Some(Target::OfKafkas(_)) => self.over_kafkas,
            _ => Range::of(self.values(column)),
        }
    }

    pub fn verdict(&self, column: Column) -> Option<bool> {
        let median = self.judged(column)?.median;
        self.target.map(|target| match target {
            Target::AtMost(bound) | Target::OfKafkas(bound) => median <= bound,
            Target::AtLeast(bound) => median >= bound,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::{Kafka, Millrace};
    use super::Target::{AtLeast, AtMost, OfKafkas};
    use super::*;

    fn met(target: Target, readings: &[(impl Into<Column> + Copy, f64)]) -> Option<bool> {
        let mut sheets = Vec::new();
        let sheet = Sheet::add(&mut sheets, "test", true);
        for &(broker, value) in readings {
            sheet.record(("figure", Some(target)), broker, value);
        }
        sheet.rows[0].met
    }

    #[test]
    fn a_target_is_judged_only_when_its_figures_are_there() {
        let both = [(Kafka, 40.0), (Millrace, 4.0)];
        assert_eq!(met(AtMost(4.0), &both), Some(true));
        assert_eq!(met(AtMost(3.0), &both), Some(false));
        assert_eq!(met(AtMost(4.0), &both[..1]), None);
        assert_eq!(met(OfKafkas(0.125), &both), Some(true));
        assert_eq!(met(OfKafkas(0.05), &both), Some(false));
        assert_eq!(met(OfKafkas(0.125), &both[1..]), None);
    }

    #[test]
    fn every_case_must_meet_the_target() {
        let cases = [(Column::Case("a"), 1.0), (Column::Case("b"), 3.0)];
        assert_eq!(met(AtMost(2.0), &cases), Some(false));
        assert_eq!(met(AtLeast(2.0), &cases), Some(false));
        assert_eq!(met(AtLeast(1.0), &cases), Some(true));
    }
}
