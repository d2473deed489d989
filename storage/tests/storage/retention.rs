//! When segments roll, and which of them have expired.

use millrace_proto::batch::Codec;
use millrace_proto::{Entry, LogIndex, Payload, Term};

use crate::harness::partition;
use crate::keyed::{Keyed, batch};
use crate::trimming::segment_count;

impl Keyed {
    fn expired(&mut self, keep_ms: Option<i64>, keep_bytes: Option<u64>) -> i64 {
        let start = self.store.expired(partition(0), keep_ms, keep_bytes);
        self.pool.run_until_stalled();
        start.map_or(0, |start| start.0)
    }
}

#[test]
fn segments_roll_and_expire_by_their_records_times_in_files_or_not() {
    // The larger go straight to their segments.
    for (value_bytes, files) in [(10, 0), (6500, 3)] {
        let mut keyed = Keyed::new();
        keyed.roll_after(100);
        for time in [100, 200, 201, 150, 500] {
            keyed.append(batch(Codec::None, time, &[(1, Some(value_bytes))]));
        }
        assert_eq!(segment_count(&keyed.disk), files);
        let mut keyed = keyed.restart();
        keyed.roll_after(100);
        keyed.store.commit(partition(0), keyed.ends().0);
        let starts = [800, 799, 798, 500, 499].map(|ms| keyed.expired(Some(ms), None));
        assert_eq!(starts, [0, 2, 4, 4, 5]);
    }
}

#[test]
fn a_segment_goes_only_if_the_rest_have_the_size_to_keep() {
    let mut keyed = Keyed::new();
    for _ in 0..7 {
        keyed.append(batch(Codec::None, 1, &[(1, Some(8000))]));
    }
    assert_eq!(keyed.log(|log| log.size_bytes()), 7 * 8192);
    let kept = [4 * 8192 + 1, 4 * 8192, 8192, 1, 0];
    assert_eq!(
        kept.map(|bytes| keyed.expired(None, Some(bytes))),
        [0, 3, 6, 6, 7]
    );
}

#[test]
fn records_with_no_timestamp_age_from_their_write() {
    let mut keyed = Keyed::new();
    keyed.append(batch(Codec::None, -1, &[(1, Some(10))]));
    assert_eq!(keyed.expired(Some(50), None), 0);
    let mut keyed = keyed.restart();
    keyed.now.set(1050);
    assert_eq!(keyed.expired(Some(50), None), 0);
    keyed.now.set(1051);
    assert_eq!(keyed.expired(Some(50), None), 1);
}

#[test]
fn a_backlog_of_rolls_by_time_makes_only_a_few_files() {
    let mut keyed = Keyed::new();
    keyed.roll_after(1);
    let entry = |index: u64| Entry {
        index: LogIndex(index),
        term: Term(1),
        payload: Payload::Data(batch(Codec::None, 10 * index as i64, &[(1, Some(10))])),
    };
    keyed.append_entries((1..=100).map(entry).collect());
    keyed.pool.run_until_stalled();
    assert!((1..=5).contains(&segment_count(&keyed.disk)));
    assert_eq!(keyed.expired(Some(15), None), 98);
}
