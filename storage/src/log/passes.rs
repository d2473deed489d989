//! How far a log has been compacted, and since when.

use millrace_proto::stored::storage as pb;
use millrace_proto::{Offset, Timestamp};

/// Forgetting a pass only makes its tombstones wait for the next.
const MAX_PASSES: usize = 16;

/// Oldest first. After each, no record was left that a later one below its offset replaces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Passes(Vec<(Offset, Timestamp)>);

impl Passes {
    pub fn end(&self) -> Offset {
        self.0.last().map_or(Offset(0), |&(offset, _)| offset)
    }

    /// Where the log had been compacted to `age_ms` ago.
    pub fn end_at(&self, now: Timestamp, age_ms: i64) -> Offset {
        let old = self
            .0
            .iter()
            .rfind(|(_, time)| now.ms_since(*time) >= age_ms);
        old.map_or(Offset(0), |&(offset, _)| offset)
    }

    /// Keeps what [`Self::end_at`] needs for `age_ms`, spread over that time.
    pub fn push(&mut self, offset: Offset, now: Timestamp, age_ms: i64) {
        let oldest_needed = self.end_at(now, age_ms);
        self.0.retain(|&(offset, _)| offset >= oldest_needed);
        self.0.push((offset, now));
        if self.0.len() > MAX_PASSES {
            let around = |&at: &usize| self.0[at + 1].1.ms_since(self.0[at - 1].1);
            let crowded = (1..MAX_PASSES).min_by_key(around);
            self.0.remove(crowded.expect("there are more than two"));
        }
    }

    pub fn store(&self) -> Vec<pb::Pass> {
        let pass = |&(offset, time): &(Offset, Timestamp)| pb::Pass {
            offset: offset.0,
            time: time.0,
        };
        self.0.iter().map(pass).collect()
    }

    pub fn load(stored: &[pb::Pass]) -> Self {
        let pass = |pass: &pb::Pass| (Offset(pass.offset), Timestamp(pass.time));
        Self(stored.iter().map(pass).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequent_passes_age_late_but_never_early() {
        let mut passes = Passes::default();
        for now in 1..5000 {
            passes.push(Offset(now), Timestamp(now), 1000);
            let aged = passes.end_at(Timestamp(now), 1000).0;
            assert!(
                (now - 1250..=(now - 1000).max(0)).contains(&aged),
                "{aged} at {now}"
            );
            assert!(passes.0.len() <= MAX_PASSES);
        }
        assert_eq!(Passes::load(&passes.store()).end(), Offset(4999));
    }
}
