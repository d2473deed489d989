//! Random transactions, a run of entries lost, and what a reader of committed records then gets.

use std::collections::BTreeSet;

use millrace_proto::Entry;
use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_storage::offline::Source;

use super::*;

const START: Place = Place {
    index: LogIndex(1),
    offset: Offset(0),
};

/// Three producers, whose transactions have all ended.
fn history(random: &mut fastrand::Rng) -> Vec<Stored> {
    let (mut log, mut at, mut streams) = (Vec::new(), START, [(0, false); 3]);
    for step in 0..43 {
        let id = if step < 40 {
            random.usize(..3)
        } else {
            step - 40
        };
        let ((sequence, is_open), producer) = (&mut streams[id], ProducerId(id as i64));
        let batch = if *is_open && (step >= 40 || random.bool()) {
            *is_open = false;
            marker(producer, 0, random.bool()).batch(Timestamp(1))
        } else if step < 40 {
            let mut batch = BatchBuilder::new(Codec::None);
            batch.producer(producer, 0, *sequence).transactional();
            for _ in 0..random.u8(1..3) {
                batch.push(Timestamp(1), None, Some(b"value"), &[]);
                *sequence += 1;
            }
            *is_open = true;
            batch.finish()
        } else {
            continue;
        };
        let entry = Entry {
            index: at.index,
            term: Term(1),
            payload: Payload::Data(batch),
        };
        log.push(Stored {
            offset: at.offset,
            entry,
        });
        at = Place::after(&log[log.len() - 1]);
    }
    log
}

fn state_after(applied: &Applied, log: &[Stored]) -> State {
    let mut state = State::load(applied);
    let later = log.iter().filter(|s| s.entry.index > applied.index);
    later.for_each(|stored| state.apply(&stored.entry));
    state
}

/// The batches that a consumer takes, as it goes by the aborted transactions and their markers.
fn committed(state: &State, log: &[Stored]) -> BTreeSet<Offset> {
    assert_eq!(
        state.last_stable(),
        state.high_watermark,
        "a transaction hangs"
    );
    let aborted = (state.transactions).aborted_in(Offset(0)..state.high_watermark);
    let (mut hidden, mut taken, mut before) = (BTreeSet::new(), BTreeSet::new(), Offset(0));
    for placed in log.iter().filter_map(Stored::placed) {
        let reached = std::mem::replace(&mut before, placed.next_offset())..placed.next_offset();
        hidden.extend(
            aborted
                .iter()
                .filter(|a| reached.contains(&a.first))
                .map(|a| a.producer),
        );
        match (Marker::of(&placed.batch), placed.batch.producer_id()) {
            (Some(marker), _) if !marker.commits => _ = hidden.remove(&marker.producer),
            (None, Some(id)) if !hidden.contains(&id) => _ = taken.insert(placed.offset),
            _ => {}
        }
    }
    taken
}

#[test]
fn no_transaction_hangs_no_abort_shows_and_a_commit_is_hidden_only_if_that_is_reported() {
    let mut outcomes = Vec::new();
    for seed in 0..600 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (log, founding) = (history(random), founding_state(vec![ReplicaId(1)]));
        let applied = state_after(&founding, &log[..random.usize(..=log.len())]).store();
        let first = random.usize(..log.len());
        let last = (first + random.usize(..4)).min(log.len() - 1);
        let hole = Hole {
            from: Place::of(&log[first]),
            to: Place::after(&log[last]),
            term: Term(1),
        };
        let mut audit = Audit::new(&applied, START, Term(1));
        let whole = |stored: &Stored| Piece::Whole(stored.clone(), Source::Journal);
        let (before, after) = (&log[..first], &log[last + 1..]);
        let pieces = before.iter().map(whole).chain([Piece::Lost(hole)]);
        (pieces.chain(after.iter().map(whole))).for_each(|piece| audit.take(&piece));
        let findings = audit.finish(false);
        let offsets = hole.from.offset..hole.to.offset;
        assert_eq!(findings.lost, std::slice::from_ref(&offsets));

        let mut mended = [before, after].concat();
        mended.extend(findings.entries.into_values());
        mended.sort_by_key(|stored| stored.entry.index);
        assert!(mended.is_sorted_by(|a, b| Place::after(a) == Place::of(b)));
        let mut wanted = committed(&state_after(&founding, &log), &log);
        wanted.retain(|offset| !offsets.contains(offset));
        let read = committed(&state_after(&applied, &mended), &mended);
        for offset in wanted.symmetric_difference(&read) {
            let placed = log.iter().find(|s| s.offset == *offset).unwrap().placed();
            let producer = placed.unwrap().batch.producer_id();
            let excuses = |ending: &Ending| match ending.outcome {
                Outcome::Unknown => wanted.contains(offset),
                outcome => outcome == Outcome::Undecided,
            };
            let mut own = findings
                .endings
                .iter()
                .filter(|e| Some(e.producer) == producer);
            assert!(
                own.any(excuses),
                "seed {seed}, offset {offset}: {:?}",
                findings.endings
            );
        }
        outcomes.extend(findings.endings.iter().map(|ending| ending.outcome));
    }
    for outcome in [Outcome::Committed, Outcome::Aborted, Outcome::Unknown] {
        assert!(outcomes.contains(&outcome));
    }
}
