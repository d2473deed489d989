//! From rounds to results: medians with their ranges, each broker's better placement, and ratios.

use millrace_bench::{Curve, Preset, Workload};
use serde::Serialize;

use super::confirm::Confirmation;
use super::field::{Kind, Placement};
use super::limits::Limit;
use super::plan::{Metric, Plan};
use super::rounds::{Rounds, Score};
use super::targets::{self, Verdict};
use super::turn::{MAX_STEAL_PERCENT, Sample};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Range {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Range {
    /// `None` if there is no value that is a number.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().filter(|each| !each.is_nan()).collect();
        values.sort_by(f64::total_cmp);
        let (least, most) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self {
            median,
            least,
            most,
        })
    }
}

/// One entrant's results. The costs are medians over the rounds' deciding turns.
#[derive(Serialize)]
pub struct Standing {
    pub broker: Kind,
    pub placement: Placement,
    /// Whether this is the broker's better placement, the one that ratios use.
    pub better: bool,
    pub figure: Range,
    pub broker_cpu_us_per_record: Option<Range>,
    pub generator_cpu_us_per_record: Option<Range>,
    pub generator_lateness_p99_ms: Option<Range>,
    pub written_per_produced_byte: Option<Range>,
    pub peak_memory_mib: Option<Range>,
    pub turns: u32,
    pub repeated_turns: u32,
    /// Deciding turns that stayed over the limit on steal.
    pub robbed_turns: usize,
    /// Of all its deciding turns together, for the better placement of a workload of latency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_percentile: Option<Curve>,
    /// Of every turn of a sweep.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub p99_us_by_rate: Vec<(u64, u64)>,
    pub rounds: Vec<Score>,
}

impl Standing {
    pub fn new(
        broker: Kind,
        placement: Placement,
        rounds: Vec<Score>,
        tried: &[(u64, u64)],
    ) -> Self {
        let samples = || rounds.iter().filter_map(|score| score.sample.as_ref());
        let range = |figure: fn(&Sample) -> f64| Range::of(samples().map(figure));
        let lateness = samples().filter_map(|each| each.turn.lateness);
        Self {
            broker,
            placement,
            better: false,
            figure: Range::of(rounds.iter().map(|score| score.value)).expect("a round was run"),
            broker_cpu_us_per_record: range(Sample::cpu_us_per_record),
            generator_cpu_us_per_record: range(|s| {
                s.turn.generator_cpu_seconds * 1e6 / s.turn.records as f64
            }),
            generator_lateness_p99_ms: Range::of(lateness.map(|each| each.p99_us as f64 / 1e3)),
            written_per_produced_byte: range(|s| {
                s.broker_written_bytes as f64 / s.turn.bytes as f64
            }),
            peak_memory_mib: range(|s| (s.broker_peak_memory_bytes >> 20) as f64),
            turns: rounds.iter().map(|score| score.turns).sum(),
            repeated_turns: rounds.iter().map(|score| score.repeated_turns).sum(),
            robbed_turns: samples()
                .filter(|s| s.steal_percent > MAX_STEAL_PERCENT)
                .count(),
            by_percentile: None,
            p99_us_by_rate: tried.to_vec(),
            rounds,
        }
    }

    /// Drops each turn's own curves, which would be most of the JSON.
    fn merge_curves(&mut self, metric: Metric) {
        let samples = self
            .rounds
            .iter_mut()
            .filter_map(|score| score.sample.as_mut());
        let curves = Vec::from_iter(samples.map(|sample| std::mem::take(&mut sample.turn.curves)));
        let curves = curves.iter().map(|each| match metric {
            Metric::CommitP99Ms => &each.ack,
            _ => each.main(),
        });
        self.by_percentile =
            (self.better && metric.lower_is_better()).then(|| Curve::merged(curves));
    }
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub preset: Preset,
    pub workload: Workload,
    pub metric: Metric,
    pub planned_rounds: u16,
    pub verdicts: Vec<Verdict>,
    pub confirmation: Option<Confirmation>,
    pub limits: Vec<Limit>,
    pub standings: Vec<Standing>,
}

impl Outcome {
    pub fn new(plan: &Plan, rounds: Rounds) -> Self {
        let standings = rounds.scores.into_iter().zip(&rounds.tried);
        let mut standings: Vec<_> = standings
            .map(|((entrant, scores), tried)| {
                Standing::new(entrant.kind, entrant.placement, scores, tried)
            })
            .collect();
        mark_better(&mut standings, plan.metric);
        standings
            .iter_mut()
            .for_each(|each| each.merge_curves(plan.metric));
        Self {
            preset: plan.preset,
            workload: plan.workload.clone(),
            metric: plan.metric,
            planned_rounds: plan.rounds,
            verdicts: targets::judge(plan, &standings, &rounds.limits),
            confirmation: None,
            limits: rounds.limits,
            standings,
        }
    }
}

/// A broker's standings are next to each other.
pub fn mark_better(standings: &mut [Standing], metric: Metric) {
    let sign = if metric.lower_is_better() { -1.0 } else { 1.0 };
    let merit = |standing: &Standing| sign * standing.figure.median;
    for placements in standings.chunk_by_mut(|a, b| a.broker == b.broker) {
        let best = placements
            .iter_mut()
            .max_by(|a, b| merit(a).total_cmp(&merit(b)));
        best.expect("a chunk is not empty").better = true;
    }
}

/// Three significant digits, or all those before the point, in groups.
pub fn round_off(value: f64) -> String {
    if value.is_infinite() {
        return "∞".to_owned();
    }
    let decimals = if value == 0.0 {
        0.0
    } else {
        2.0 - value.abs().log10().floor()
    };
    let mut text = format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize);
    let whole_digits = text.find('.').unwrap_or(text.len());
    for at in (1 + usize::from(value < 0.0)..whole_digits)
        .rev()
        .skip(2)
        .step_by(3)
    {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        let range = Range::of([9.0, 1.0, f64::NAN, 2.0, 4.0]).unwrap();
        assert_eq!((range.least, range.median, range.most), (1.0, 3.0, 9.0));
        assert_eq!(Range::of([]), None);
    }

    #[test]
    fn figures_keep_three_digits() {
        let texts = [0.0, 0.012_34, 1.5, 123.4, 1_234.0, 1_234_567.0].map(round_off);
        assert_eq!(texts, ["0", "0.0123", "1.50", "123", "1,234", "1,234,567"]);
        assert_eq!(round_off(-123.4), "-123");
    }
}
