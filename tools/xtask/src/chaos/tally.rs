//! Counts of what the clients did, which show whether a run tested anything.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use millrace_history::{Event, Operation, Outcome};

const UNDER_FAULT: &str = "writes begun and acknowledged during a fault";

pub struct Tally(BTreeMap<&'static str, usize>);

impl Tally {
    /// In each of `spans`, a fault was in force.
    pub fn new(history: &[Operation], spans: &[Range<Duration>]) -> Self {
        let mut counts = BTreeMap::new();
        let mut count = |name, number| *counts.entry(name).or_default() += number;
        for operation in history {
            let times = [operation.began, operation.ended].map(Duration::from_micros);
            let covers = |span: &Range<_>| times.iter().all(|time| span.contains(time));
            match &operation.event {
                Event::Write(write) if write.outcome == Outcome::Done => {
                    count("writes acknowledged", write.values.len());
                    count("writes of outputs acknowledged", write.sources.len());
                    if spans.iter().any(covers) {
                        count(UNDER_FAULT, write.values.len());
                    }
                }
                Event::Read(read) => count("records read by consumers", read.records.len()),
                Event::Final(log) => count("records read back from replicas", log.records.len()),
                Event::Commit(commit) if commit.outcome == Outcome::Done => {
                    count("offset commits acknowledged", 1);
                }
                Event::Commit(_) => count("offset commits in doubt", 1),
                Event::Committed { .. } => count("committed offsets fetched", 1),
                Event::Assigned { .. } => count("group assignments", 1),
                Event::Initialized { .. } => count("transactional producers started", 1),
                Event::Transaction(end) => match end.outcome {
                    Outcome::Done => count("transactions committed", 1),
                    Outcome::Failed => count("transactions aborted", 1),
                    Outcome::Unknown => count("transactions in doubt", 1),
                },
                Event::Marks(_) => count("offset lookups", 1),
                Event::Trim { .. } => count("DeleteRecords requests", 1),
                _ => {}
            }
        }
        Self(counts)
    }

    pub fn has_a_write_during_a_fault(&self) -> bool {
        self.0.contains_key(UNDER_FAULT)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.0.iter();
        lines.try_for_each(|(name, count)| writeln!(f, "{count:>9} {name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_acknowledged_write_within_a_fault_counts_as_during_it() {
        let sound = include_str!("../../../sim/history/tests/sound.jsonl");
        let history = millrace_history::read_lines(sound.as_bytes()).unwrap();
        let has_one = |from, to| {
            let span = Duration::from_micros(from)..Duration::from_micros(to);
            Tally::new(&history, &[span]).has_a_write_during_a_fault()
        };
        // One is acknowledged in 10..15, one in doubt in 11..16, and one refused in 26..27.
        assert!(has_one(10, 16));
        assert!(!has_one(10, 14));
        assert!(!has_one(11, 19));
        assert!(!has_one(26, 100));
    }
}
