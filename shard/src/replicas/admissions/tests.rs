use millrace_consensus::Members;
use millrace_proto::{Entry, Payload, Timestamp};

use super::Admission::{Admitted, Ended, Unverified};
use super::PartitionError::*;
use super::*;

const ID: ProducerId = ProducerId(7);

struct Partition {
    admissions: Admissions,
    state: State,
}

impl Partition {
    fn new() -> Self {
        Self {
            admissions: Admissions::new(Term(1)),
            state: State::new(Members::default()),
        }
    }

    fn admit(&mut self, round: Round, coordinator_epoch: i32, serial: u64) -> Admission {
        let stamp = Stamp {
            coordinator_epoch,
            serial,
        };
        let admitted = (self.admissions).admit(&self.state, (ID, 0), Some((round, stamp)));
        admitted.unwrap()
    }

    /// Commits the marker if it is taken, and returns whether it was.
    fn mark(
        &mut self,
        (producer, epoch): (ProducerId, i16),
        coordinator_epoch: i32,
        serial: Option<u64>,
    ) -> Result<bool, PartitionError> {
        let marker = Marker {
            producer,
            epoch,
            commits: false,
            coordinator_epoch,
        };
        let at = (&self.state, self.state.high_watermark);
        let taken = self.admissions.close(at, marker, serial)?;
        if let Some(marker) = taken {
            self.state.apply(&Entry {
                index: self.state.applied + 1,
                term: Term(1),
                payload: Payload::Data(marker.batch(Timestamp(1))),
            });
        }
        Ok(taken.is_some())
    }

    fn check(&self, epoch: i16, is_transactional: bool) -> Result<(), PartitionError> {
        (self.admissions).check(&self.state, (ID, epoch), is_transactional)
    }
}

#[test]
fn a_voucher_that_its_marker_has_overtaken_is_void() {
    let mut p = Partition::new();
    let round = p.admissions.round;
    assert_eq!(p.check(0, true), Err(NoTransaction));
    assert_eq!(p.mark((ID, 0), 1, Some(5)), Ok(true));
    assert_eq!(p.admit(round, 1, 4), Unverified(round));
    assert_eq!(p.admit(round, 1, 5), Ended);
    assert_eq!(p.admit(round, 1, 6), Admitted);
    assert_eq!(p.check(0, true), Ok(()));
    assert_eq!(p.check(0, false), Err(InTransaction));
    assert_eq!(p.check(1, true), Err(NoTransaction));
}

#[test]
fn a_late_copy_of_a_marker_does_not_end_the_next_transaction() {
    let mut p = Partition::new();
    p.admit(p.admissions.round, 2, 6);
    assert_eq!(p.mark((ID, 0), 2, Some(5)), Ok(false));
    assert_eq!(p.mark((ID, 0), 1, Some(9)), Err(StaleCoordinatorEpoch));
    assert_eq!(p.check(0, true), Ok(()));
    assert_eq!(p.mark((ID, 1), 2, Some(6)), Ok(true));
    assert_eq!(p.check(0, true), Err(StaleProducerEpoch));
}

#[test]
fn a_new_leader_trusts_neither_an_old_round_nor_an_old_coordinator() {
    let mut p = Partition::new();
    let old = p.admissions.round;
    p.mark((ID, 0), 3, Some(5)).unwrap();
    p.admissions = Admissions::new(Term(2));
    let new = p.admissions.round;
    assert_eq!(p.admit(old, 3, 5), Unverified(new));
    assert_eq!(p.admit(new, 2, 9), Unverified(new));
    assert_eq!(p.admit(new, 3, 6), Admitted);
}

#[test]
fn forgetting_stamps_voids_the_vouchers_on_their_way() {
    let mut p = Partition::new();
    let old = p.admissions.round;
    for other in 0..=MIN_KEPT as i64 {
        p.mark((ProducerId(other), 0), 1, Some(5)).unwrap();
    }
    assert_eq!(p.admissions.standings.len(), 1);
    assert_eq!(p.admit(old, 1, 5), Unverified(p.admissions.round));
}

#[test]
fn an_operators_marker_cannot_shut_the_coordinator_out() {
    let mut p = Partition::new();
    p.admit(p.admissions.round, 2, 6);
    assert_eq!(p.mark((ID, 0), i32::MAX, None), Ok(true));
    assert_eq!(p.mark((ID, 0), 1, None), Err(StaleCoordinatorEpoch));
    p.admissions = Admissions::new(Term(2));
    assert_eq!(p.mark((ID, 0), 2, Some(6)), Ok(true));
}
