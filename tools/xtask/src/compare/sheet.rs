//! The results of ageing, failover or footprint: several figures for each broker, and their targets.

use serde::Serialize;

use super::field::Kind;
use super::figures::{Range, round_off};

/// An upper bound on Millrace's median.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    /// On the median of the rounds' ratios to Kafka's figure.
    OfKafkas(f64),
}

/// A figure's title and its target.
pub type Figure = (&'static str, Option<Target>);

#[derive(Serialize)]
pub struct Row {
    pub title: &'static str,
    pub target: Option<Target>,
    pub met: Option<bool>,
    pub over_kafkas: Option<Range>,
    /// In the order in which they were taken.
    pub readings: Vec<(Kind, f64)>,
}

#[derive(Serialize)]
pub struct Sheet {
    pub name: &'static str,
    pub rows: Vec<Row>,
    pub note: String,
    /// False once a flag has changed the workload, so that its targets do not apply.
    standard: bool,
}

impl Sheet {
    pub fn new(name: &'static str, standard: bool) -> Self {
        Self {
            name,
            rows: Vec::new(),
            note: String::new(),
            standard,
        }
    }

    pub fn record(&mut self, (title, target): Figure, broker: Kind, value: f64) {
        eprintln!("{} {broker:11} {title}: {}", self.name, round_off(value));
        let place = self.rows.iter().position(|row| row.title == title);
        let place = place.unwrap_or_else(|| {
            self.rows.push(Row {
                title,
                target: target.filter(|_| self.standard),
                met: None,
                over_kafkas: None,
                readings: Vec::new(),
            });
            self.rows.len() - 1
        });
        let row = &mut self.rows[place];
        row.readings.push((broker, value));
        let pairs = row.values(Kind::Millrace).zip(row.values(Kind::Kafka));
        row.over_kafkas = Range::of(pairs.map(|(ours, theirs)| ours / theirs));
        row.met = row.target.and_then(|target| match target {
            Target::AtMost(bound) => Some(Range::of(row.values(Kind::Millrace))?.median <= bound),
            Target::OfKafkas(bound) => Some(row.over_kafkas?.median <= bound),
        });
    }
}

impl Row {
    pub fn values(&self, broker: Kind) -> impl Iterator<Item = f64> {
        let readings = self.readings.iter();
        readings.filter_map(move |&(kind, value)| (kind == broker).then_some(value))
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::{Kafka, Millrace};
    use super::Target::{AtMost, OfKafkas};
    use super::*;

    fn met(target: Target, readings: &[(Kind, f64)]) -> Option<bool> {
        let mut sheet = Sheet::new("test", true);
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
}
