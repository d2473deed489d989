//! A strict reader of Prometheus's text format.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::{Broker, eventually};

pub type Labels = BTreeMap<String, String>;

pub struct Page {
    /// In the page's order.
    pub families: Vec<Family>,
    /// By name, which in a histogram has a suffix.
    pub series: BTreeMap<String, BTreeMap<Labels, f64>>,
}

#[derive(Default)]
pub struct Family {
    pub name: String,
    pub kind: String,
    pub help: String,
    pub labels: BTreeSet<String>,
}

impl Page {
    pub fn of(broker: &Broker) -> Self {
        let (status, text) = broker.http_call("GET /metrics", "");
        assert_eq!(status, 200, "{text}");
        Self::parse(&text)
    }

    /// The first page of which it holds.
    #[track_caller]
    pub fn until(broker: &Broker, what: &str, holds: impl Fn(&Self) -> bool) -> Self {
        eventually(what, || Some(Self::of(broker)).filter(&holds))
    }

    fn parse(text: &str) -> Self {
        let (mut families, mut series) =
            (Vec::<Family>::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for line in text.strip_suffix('\n').unwrap().split('\n') {
            assert!(!line.contains(char::is_control), "{line:?}");
            if let Some(rest) = line.strip_prefix("# HELP ") {
                let (name, help) = rest.split_once(' ').unwrap();
                assert!(families.iter().all(|family| family.name != name), "{line}");
                families.push(Family {
                    name: name.to_owned(),
                    help: help.to_owned(),
                    ..Family::default()
                });
                continue;
            }
            let family = families.last_mut().unwrap();
            if let Some(kind) = line.strip_prefix(&format!("# TYPE {} ", family.name)) {
                family.kind = kind.to_owned();
                continue;
            }
            let (name, rest) = line.split_at(line.find(['{', ' ']).unwrap());
            assert!(name.starts_with(&family.name), "{line}");
            let (labels, value) = labels(rest);
            (family.labels).extend(labels.keys().filter(|label| *label != "le").cloned());
            let known = series.entry(name.to_owned()).or_default();
            let earlier = known.insert(labels, value.parse::<f64>().unwrap());
            assert_eq!(earlier, None, "{line}");
        }
        Self { families, series }
    }

    /// The sum of the series with these labels, among others. None if there is none.
    pub fn find(&self, name: &str, wanted: &[(&str, &str)]) -> Option<f64> {
        let series = self.series.get(name)?.iter();
        let series = series.filter(|(labels, _)| wanted.iter().all(|(k, v)| labels[*k] == *v));
        series.map(|(_, value)| *value).reduce(|sum, one| sum + one)
    }

    #[track_caller]
    pub fn sum(&self, name: &str, wanted: &[(&str, &str)]) -> f64 {
        let found = self.find(name, wanted);
        found.unwrap_or_else(|| panic!("the page has no {name} with {wanted:?}"))
    }

    #[track_caller]
    pub fn get(&self, name: &str) -> f64 {
        self.sum(name, &[])
    }

    /// Each series' value of a label, and its own, in order of labels.
    pub fn by(&self, name: &str, label: &str) -> Vec<(&str, f64)> {
        let series = self.series.get(name).into_iter().flatten();
        Vec::from_iter(series.map(|(labels, value)| (labels[label].as_str(), *value)))
    }
}

/// Of what follows a name: its labels and its value.
fn labels(text: &str) -> (Labels, &str) {
    let (mut labels, mut rest) = (Labels::new(), text.chars());
    loop {
        match rest.next().unwrap() {
            ' ' => return (labels, rest.as_str()),
            '}' => continue,
            separator => assert!("{,".contains(separator), "{text}"),
        }
        let (name, quoted) = rest.as_str().split_once("=\"").unwrap();
        let mut value = String::new();
        rest = quoted.chars();
        loop {
            value.push(match rest.next().unwrap() {
                '"' => break,
                '\\' => match rest.next().unwrap() {
                    'n' => '\n',
                    plain @ ('\\' | '"') => plain,
                    other => panic!("\\{other} is no escape: {text}"),
                },
                plain => plain,
            });
        }
        labels.insert(name.to_owned(), value);
    }
}
