//! Scenarios for the coordinator, with a clock and a log that the test drives.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use millrace_proto::batch::Batch;
use millrace_proto::{Instant, LeaderEpoch, ProducerId, Timestamp};

use super::coordinator::{Coordinator, Ending, Granted, MAX_IDS_BYTES, Settings};
use super::record::{Phase, Stored, Transaction};
use super::rules::{Refusal, Request, Writer};
use crate::coordination::{Now, Replay, Text};

const TIMEOUT: Duration = Duration::from_secs(10);
const SETTINGS: Settings = Settings {
    max_timeout: Duration::from_secs(60),
    id_expiry: Duration::from_secs(3600),
};

struct World {
    coordinator: Coordinator,
    id: Text,
    now: Now,
    log: Vec<Batch>,
    epoch: i32,
    last_producer: i64,
}

fn refused<T>(error: ResponseError) -> Result<T, Refusal> {
    Err(error.into())
}

impl World {
    fn new() -> Self {
        Self::with(Stored::default())
    }

    fn with(stored: Stored) -> Self {
        let now = Now {
            instant: Instant::default(),
            wall: Timestamp(1000),
        };
        Self {
            coordinator: Coordinator::new(SETTINGS, LeaderEpoch(1), stored, now),
            id: "x".into(),
            now,
            log: Vec::new(),
            epoch: 1,
            last_producer: 100,
        }
    }

    fn commit_writes(&mut self) {
        while let Some(batch) = self.coordinator.poll_write(self.now.wall) {
            self.log.push(batch);
            self.coordinator.handle_committed();
        }
    }

    fn stored(&self) -> Stored {
        let mut stored = Stored::default();
        for batch in &self.log {
            for record in batch.records().unwrap() {
                stored.replay_from(batch, record.unwrap()).unwrap();
            }
        }
        stored
    }

    fn fail_over(&mut self) {
        self.epoch += 1;
        let stored = self.stored();
        self.coordinator = Coordinator::new(SETTINGS, LeaderEpoch(self.epoch), stored, self.now);
    }

    fn send(&mut self, request: Request) -> Result<Granted, Refusal> {
        let mut answer = self.coordinator.handle(self.now, &self.id, &request, None);
        if answer.0 == Err(Refusal::NeedsId) {
            self.last_producer += 1;
            let unused = Some(ProducerId(self.last_producer));
            answer = self
                .coordinator
                .handle(self.now, &self.id, &request, unused);
        }
        self.commit_writes();
        assert!(self.coordinator.has_committed(answer.1));
        answer.0
    }

    fn init(&mut self, old: Option<Writer>) -> Result<Writer, Refusal> {
        let timeout = TIMEOUT;
        Ok(self.send(Request::Init { timeout, old })?.writer)
    }

    fn add(&mut self, writer: Writer, index: i32) -> Result<Granted, Refusal> {
        self.send(add(writer, index))
    }

    fn end(&mut self, writer: Writer, commits: bool, bumps: bool) -> Result<Writer, Refusal> {
        Ok(self
            .send(Request::End {
                writer,
                commits,
                bumps,
            })?
            .writer)
    }

    fn mark(&mut self) -> Ending {
        let ending = self
            .coordinator
            .poll_ending()
            .expect("a decision has committed");
        self.coordinator.handle_marked(self.now, &ending.id);
        self.commit_writes();
        ending
    }

    fn wait(&mut self, time: Duration) {
        self.now.instant = self.now.instant + time;
        self.now.wall.0 += time.as_millis() as i64;
        self.coordinator.handle_deadline(self.now);
        self.commit_writes();
    }

    fn phase(&self) -> Option<Phase> {
        Some(self.coordinator.get(&self.id).0?.phase)
    }

    /// With a transaction open on partition 0.
    fn begun() -> (Self, Writer) {
        let mut w = Self::new();
        let writer = w.init(None).unwrap();
        w.add(writer, 0).unwrap();
        (w, writer)
    }
}

fn add(writer: Writer, index: i32) -> Request {
    Request::Add {
        writer,
        partitions: vec![("t".into(), index)],
        bumps: true,
    }
}

fn later(writer: Writer, epochs: i16) -> Writer {
    Writer::new(writer.producer.0, writer.epoch + epochs)
}

#[test]
fn markers_wait_for_the_decision_and_the_next_transaction_for_the_markers() {
    let (mut w, writer) = World::begun();
    let first = w.add(writer, 3).unwrap().stamp;
    let end = Request::End {
        writer,
        commits: true,
        bumps: true,
    };
    let (_, ticket) = w.coordinator.handle(w.now, &w.id, &end, None);
    assert!(!w.coordinator.has_committed(ticket));
    assert_eq!(w.coordinator.poll_ending(), None);
    w.commit_writes();
    assert_eq!(w.add(later(writer, 1), 0), Err(Refusal::Ending));
    let ending = w.mark();
    assert_eq!(ending.partitions, [("t".into(), 0), ("t".into(), 3)]);
    assert_eq!((ending.marker.epoch, ending.marker.commits), (1, true));
    assert_eq!(ending.serial, first.serial);
    assert!(w.add(later(writer, 1), 0).unwrap().stamp > first);
}

#[test]
fn a_new_coordinator_finishes_a_decision_and_answers_its_retry() {
    for bumps in [false, true] {
        let (mut w, writer) = World::begun();
        let next = w.end(writer, true, bumps).unwrap();
        w.fail_over();
        assert_eq!(w.end(writer, true, bumps), Ok(next));
        assert_eq!(w.end(writer, false, bumps), refused(InvalidTxnState));
        assert_eq!(w.mark().marker.coordinator_epoch, 2);
        w.fail_over();
        assert_eq!(w.end(writer, true, bumps), Ok(next));
        assert_eq!(w.coordinator.poll_ending(), None);
    }
}

#[test]
fn a_delayed_end_does_not_end_the_next_transaction_if_that_has_its_own_epoch() {
    let (mut w, writer) = World::begun();
    let next = w.end(writer, true, true).unwrap();
    w.mark();
    w.add(next, 0).unwrap();
    assert_eq!(w.end(writer, true, true), refused(ProducerFenced));
    assert_eq!(w.add(writer, 1), refused(ProducerFenced));
    assert_eq!(w.phase(), Some(Phase::Ongoing));
}

#[test]
fn only_an_abort_with_a_new_epoch_may_end_a_transaction_that_has_not_begun() {
    let mut w = World::new();
    let writer = w.init(None).unwrap();
    for (commits, bumps) in [(true, true), (true, false), (false, false)] {
        assert_eq!(w.end(writer, commits, bumps), refused(InvalidTxnState));
    }
    assert_eq!(w.end(writer, false, true), Ok(later(writer, 1)));
    assert_eq!(w.mark().partitions, []);
}

#[test]
fn a_new_producer_aborts_and_fences_the_old_which_cannot_do_the_same() {
    let (mut w, old) = World::begun();
    assert_eq!(w.init(None), Err(Refusal::Ending));
    assert_eq!(w.end(old, false, true), refused(ProducerFenced));
    assert!(!w.mark().marker.commits);
    let new = w.init(None).unwrap();
    assert_eq!(new, later(old, 2));
    w.add(new, 0).unwrap();
    assert_eq!(w.init(Some(old)), refused(ProducerFenced));
    assert_eq!(w.end(old, false, true), refused(ProducerFenced));
    assert_eq!(
        w.add(Writer::new(5, 2), 0),
        refused(InvalidProducerIdMapping)
    );
    assert_eq!(w.phase(), Some(Phase::Ongoing));
}

#[test]
fn a_repeated_request_for_an_epoch_gets_the_same_one_from_any_coordinator() {
    let mut w = World::new();
    let writer = w.init(None).unwrap();
    assert_eq!(w.init(Some(writer)), Ok(later(writer, 1)));
    w.fail_over();
    assert_eq!(w.init(Some(writer)), Ok(later(writer, 1)));
}

#[test]
fn a_transaction_times_out_from_its_start_and_its_id_expires_from_its_end() {
    let (mut w, writer) = World::begun();
    w.wait(TIMEOUT / 2);
    w.add(writer, 1).unwrap();
    w.fail_over();
    w.wait(TIMEOUT / 2 - Duration::from_millis(1));
    assert_eq!(w.phase(), Some(Phase::Ongoing));
    w.wait(Duration::from_millis(1));
    assert_eq!(w.end(writer, true, true), refused(ProducerFenced));
    assert_eq!(w.end(writer, true, false), refused(ProducerFenced));
    w.wait(2 * SETTINGS.id_expiry);
    assert_eq!(w.mark().marker.epoch, 1);
    assert_eq!(w.end(writer, false, true), Ok(later(writer, 1)));
    w.wait(SETTINGS.id_expiry);
    assert_eq!((w.phase(), w.stored()), (None, Stored::default()));
    assert_eq!(
        w.add(later(writer, 1), 0),
        refused(InvalidProducerIdMapping)
    );
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id() {
    let worn = Writer::new(1, i16::MAX - 1);
    let new = Writer::new(101, 0);
    let world = || {
        let transaction = Transaction {
            writer: worn,
            ..Transaction::new(worn.producer, TIMEOUT, Timestamp(1000))
        };
        World::with(Stored([("x".into(), transaction)].into()))
    };
    let mut w = world();
    w.add(worn, 0).unwrap();
    assert_eq!(w.end(worn, true, true), Ok(new));
    w.fail_over();
    assert_eq!(w.add(new, 0), Err(Refusal::Ending));
    let marker = w.mark().marker;
    assert_eq!((marker.producer, marker.epoch), (worn.producer, i16::MAX));
    w.fail_over();
    assert_eq!(w.end(worn, true, true), Ok(new));

    let mut w = world();
    assert_eq!([w.init(Some(worn)), w.init(Some(worn))], [Ok(new); 2]);

    let mut w = world();
    w.add(worn, 0).unwrap();
    w.wait(TIMEOUT);
    w.mark();
    assert_eq!(w.end(worn, false, true), refused(ProducerFenced));
    assert_eq!(w.add(later(worn, 1), 0), refused(ProducerFenced));
    assert_eq!(w.init(Some(worn)), Ok(new));
}

#[test]
fn a_refusal_is_given_only_after_a_write_and_changes_that_come_together_share_one() {
    let (mut w, writer) = World::begun();
    for request in [add(later(writer, 1), 0), add(writer, 1), add(writer, 2)] {
        let (_, ticket) = w.coordinator.handle(w.now, &w.id, &request, None);
        assert!(!w.coordinator.has_committed(ticket));
    }
    w.commit_writes();
    assert_eq!(w.log.iter().map(Batch::record_count).sum::<i32>(), 3);
    assert_eq!(w.stored().0["x"].partitions["t"].len(), 3);
}

#[test]
fn timeouts_ids_and_partitions_have_limits() {
    let (mut w, writer) = World::begun();
    for timeout in [
        Duration::ZERO,
        SETTINGS.max_timeout + Duration::from_millis(1),
    ] {
        let init = Request::Init { timeout, old: None };
        assert_eq!(w.send(init), refused(InvalidTransactionTimeout));
    }
    let name: Text = "t".into();
    let huge = Request::Add {
        writer,
        partitions: (0..140_000).map(|index| (name.clone(), index)).collect(),
        bumps: false,
    };
    assert_eq!(w.send(huge), refused(PolicyViolation));
    assert_eq!(w.stored().0["x"].partitions["t"].len(), 1);
    w.id = "x".repeat(32_768).into();
    assert_eq!(w.init(None), refused(InvalidRequest));
    let taken = (0..).take_while(|number| {
        w.id = format!("{number:32000}").into();
        w.init(None) != refused(PolicyViolation)
    });
    assert_eq!(taken.count(), MAX_IDS_BYTES / 32_400);
}

#[test]
fn a_record_has_kafkas_layout() {
    let (w, _) = World::begun();
    let record = w.log[1].records().unwrap().next().unwrap().unwrap();
    assert_eq!(record.key.unwrap(), &b"\0\0\0\x01x"[..]);
    let time = &1000_i64.to_be_bytes()[..];
    let value = [
        b"\0\x01",
        &101_i64.to_be_bytes()[..],
        b"\0\0\0\0\x27\x10\x01",
        b"\x02\x02t\x02\0\0\0\0\0",
        time,
        time,
        b"\x01\x02\x02\0\x02",
    ];
    assert_eq!(record.value.unwrap(), value.concat());
}
