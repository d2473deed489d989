//! The targets, and whether a run met them. Each is a bound on the median of Millrace's figure over
//! another's, taken round by round.

use millrace_bench::Preset;
use serde::Serialize;

use super::field::Kind;
use super::figures::{Range, Standing};
use super::limits::Limit;
use super::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Against {
    Limit,
    Kafka,
    KafkaFsync,
    /// The bytes that Millrace wrote, over those produced.
    BytesProduced,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

const TARGETS: &[(Preset, Against, Bound)] = &[
    (Preset::Ping, Against::Limit, Bound::AtMost(1.5)),
    (Preset::Ping, Against::KafkaFsync, Bound::AtMost(0.5)),
    (Preset::Light, Against::Kafka, Bound::AtMost(1.0)),
    (Preset::Light, Against::KafkaFsync, Bound::AtMost(0.5)),
    (Preset::Steady, Against::Kafka, Bound::AtMost(0.5)),
    (Preset::Steady, Against::KafkaFsync, Bound::AtMost(0.05)),
    (Preset::Scatter, Against::Kafka, Bound::AtLeast(10.0)),
    (Preset::Scatter, Against::KafkaFsync, Bound::AtLeast(25.0)),
    (Preset::Bulk, Against::Limit, Bound::AtLeast(0.85)),
    (Preset::Bulk, Against::Kafka, Bound::AtLeast(2.0)),
    (Preset::Bulk, Against::KafkaFsync, Bound::AtLeast(3.0)),
    (Preset::Bulk, Against::BytesProduced, Bound::AtMost(1.15)),
    (Preset::Flood, Against::Kafka, Bound::AtLeast(2.0)),
    (Preset::Flood, Against::KafkaFsync, Bound::AtLeast(3.0)),
    (Preset::Transactions, Against::Kafka, Bound::AtMost(1.0)),
    (
        Preset::Transactions,
        Against::KafkaFsync,
        Bound::AtMost(0.333),
    ),
    (Preset::Replicated, Against::Kafka, Bound::AtMost(0.5)),
    (Preset::Replicated, Against::KafkaFsync, Bound::AtMost(0.1)),
];

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub against: Against,
    pub ratio: Range,
    pub target: Option<Bound>,
    pub met: Option<bool>,
}

/// Every ratio that the run allows, with or without a target.
pub fn judge(plan: &Plan, standings: &[Standing], limits: &[Limit]) -> Vec<Verdict> {
    let better = |kind| {
        standings
            .iter()
            .find(|each| each.broker == kind && each.better)
    };
    let Some(millrace) = better(Kind::Millrace) else {
        return Vec::new();
    };
    let values = |of: &Standing| {
        of.rounds
            .iter()
            .map(|score| score.value)
            .collect::<Vec<_>>()
    };
    let over =
        |others: Vec<f64>| Range::of(values(millrace).iter().zip(others).map(|(a, b)| a / b));
    let ratios = [
        (
            Against::Limit,
            over(limits.iter().map(|limit| limit.value).collect()),
        ),
        (
            Against::Kafka,
            better(Kind::Kafka).map(values).and_then(over),
        ),
        (
            Against::KafkaFsync,
            better(Kind::KafkaFsync).map(values).and_then(over),
        ),
        (
            Against::BytesProduced,
            millrace
                .written_per_produced_byte
                .filter(|_| plan.fills_the_disk()),
        ),
    ];
    let verdicts = ratios.into_iter().filter_map(|(against, ratio)| {
        let ratio = ratio?;
        let row = TARGETS
            .iter()
            .find(|row| (row.0, row.1) == (plan.preset, against));
        let target = row.filter(|_| plan.standard).map(|row| row.2);
        // A peer that held no rate at all was not given a fair run.
        let met = target
            .filter(|_| ratio.median.is_finite())
            .map(|target| match target {
                Bound::AtMost(bound) => ratio.median <= bound,
                Bound::AtLeast(bound) => ratio.median >= bound,
            });
        Some(Verdict {
            against,
            ratio,
            target,
            met,
        })
    });
    verdicts.collect()
}

#[cfg(test)]
mod tests {
    use super::super::field::Placement::{Pinned, Unpinned};
    use super::super::figures::mark_better;
    use super::super::plan::Metric;
    use super::super::rounds::Score;
    use super::*;

    /// Each verdict's median and whether it was met, for one set of figures.
    fn check(preset: Preset, metric: Metric) -> Vec<(f64, Option<bool>)> {
        let scores = |values: [f64; 3]| {
            values.map(|value| Score {
                value,
                ..Score::default()
            })
        };
        let mut standings = [
            (Kind::Millrace, Pinned, [1.0, 2.0, 9.0]),
            (Kind::Millrace, Unpinned, [60.0, 60.0, 60.0]),
            (Kind::Kafka, Pinned, [5.0, 5.0, 5.0]),
            (Kind::Kafka, Unpinned, [4.0, 4.0, 4.0]),
            (Kind::KafkaFsync, Pinned, [20.0, 20.0, 20.0]),
        ]
        .map(|(kind, placement, values)| {
            Standing::new(kind, placement, scores(values).into(), &[])
        });
        mark_better(&mut standings, metric);
        let plan = Plan {
            preset,
            workload: preset.workload(),
            rounds: 3,
            metric,
            standard: true,
        };
        let verdicts = judge(&plan, &standings, &[]);
        verdicts
            .iter()
            .map(|each| (each.ratio.median, each.met))
            .collect()
    }

    #[test]
    fn each_broker_is_judged_in_its_better_placement() {
        let latency = check(Preset::Steady, Metric::P99Ms);
        assert_eq!(latency, [(0.5, Some(true)), (0.1, Some(false))]);
        let rate = check(Preset::Scatter, Metric::HeldRecordsPerSecond);
        assert_eq!(rate, [(12.0, Some(true)), (3.0, Some(false))]);
    }
}
