//! A page in Prometheus's text format, written one family at a time by the `prometheus` crate.

use std::io::{self, Write};

use millrace_proto::Timings;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use prometheus::{Encoder, TextEncoder};
use ring::digest::{SHA256, digest};

use super::encoder::Pace;
use crate::logging::is_unprintable;

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A group's id may have 32 KiB. No topic's name is longer than this.
const MAX_LABEL_BYTES: usize = 255;
/// It comes before the hash in a changed value. No other value has it, so none can pass for one.
const MARK: char = '…';

pub(super) struct Page {
    text: Vec<u8>,
    pub pace: Pace,
}

/// A family's name and its help.
pub(super) type Title = (&'static str, &'static str);

/// What a series can have as its value.
pub(super) trait Number: Copy {
    fn float(self) -> f64;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn float(self) -> f64 {
                self as f64
            }
        }
    )*};
}

numbers!(u64, usize);

impl Number for f64 {
    fn float(self) -> f64 {
        self
    }
}

impl Number for bool {
    fn float(self) -> f64 {
        self.into()
    }
}

impl Page {
    pub fn new(pace: Pace) -> Self {
        let text = Vec::new();
        Self { text, pace }
    }

    pub fn finish(self) -> Vec<u8> {
        self.text
    }

    pub fn gauge(&mut self, title: Title, value: impl Number) {
        self.gauges::<0, &str, _>(title, [], [([], value)]);
    }

    pub fn counter(&mut self, title: Title, value: impl Number) {
        self.counters::<0, &str, _>(title, [], [([], value)]);
    }

    /// A row has the values of the labels, and then its own.
    pub fn gauges<const N: usize, L: AsRef<str>, V: Number>(
        &mut self,
        title: Title,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([L; N], V)>,
    ) {
        self.family(title, MetricType::GAUGE, labels, rows, |metric, value| {
            let mut gauge = Gauge::default();
            gauge.set_value(value.float());
            metric.set_gauge(gauge);
        });
    }

    pub fn counters<const N: usize, L: AsRef<str>, V: Number>(
        &mut self,
        title: Title,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([L; N], V)>,
    ) {
        self.family(title, MetricType::COUNTER, labels, rows, |metric, value| {
            let mut counter = Counter::default();
            counter.set_value(value.float());
            metric.set_counter(counter);
        });
    }

    pub fn histograms<const N: usize, L: AsRef<str>>(
        &mut self,
        title: Title,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([L; N], Timings)>,
    ) {
        let fill = |metric: &mut Metric, timings| metric.set_histogram(histogram(&timings));
        self.family(title, MetricType::HISTOGRAM, labels, rows, fill);
    }

    /// A family with no series is left out.
    fn family<const N: usize, L: AsRef<str>, V>(
        &mut self,
        (name, help): Title,
        kind: MetricType,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([L; N], V)>,
        fill: impl Fn(&mut Metric, V),
    ) {
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        for (values, value) in rows {
            let pairs = labels.iter().zip(values);
            let pairs = pairs.map(|(name, value)| label(name, value.as_ref()));
            let mut metric = Metric::from_label(pairs.collect());
            fill(&mut metric, value);
            family.mut_metric().push(metric);
            self.pace.step();
        }
        if !family.get_metric().is_empty() {
            let written = TextEncoder::new().encode(std::slice::from_ref(&family), self);
            written.expect("it has a name and a series");
        }
        for metric in family.take_metric() {
            drop(metric);
            self.pace.step();
        }
    }
}

impl Write for Page {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes == b"\n" {
            self.pace.step();
        }
        self.text.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The format escapes quotes, backslashes and line feeds, and no other character. So a value with
/// another control character is changed, like one that is too long, and a hash keeps it distinct.
fn label(name: &str, value: &str) -> LabelPair {
    let is_unfit = |c: char| (is_unprintable(c) && c != '\n') || c == MARK;
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(
        match value.len() > MAX_LABEL_BYTES || value.contains(is_unfit) {
            false => value.to_owned(),
            true => {
                let start = &value[..value.floor_char_boundary(MAX_LABEL_BYTES)];
                let hash = digest(&SHA256, value.as_bytes());
                let hash = hash.as_ref().first_chunk().expect("a hash has 32 bytes");
                let hash = u64::from_be_bytes(*hash);
                format!("{}{MARK}{hash:016x}", start.replace(is_unfit, "?"))
            }
        },
    );
    pair
}

fn histogram(timings: &Timings) -> Histogram {
    let mut count = 0;
    let buckets = Timings::BOUNDS_US.iter().zip(timings.counts);
    let buckets = buckets.map(|(&bound_us, more)| {
        count += more;
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound_us as f64 / 1e6);
        bucket.set_cumulative_count(count);
        bucket
    });
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(timings.count());
    histogram.set_sample_sum(timings.sum_us as f64 / 1e6);
    histogram
}
