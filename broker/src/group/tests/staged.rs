//! Offsets that are committed inside a transaction.

use millrace_proto::ProducerId;
use millrace_proto::batch::Marker;

use super::*;

impl World {
    fn stage_as(&mut self, producer: i64, who: &Identity, generation: i32, offset: i64) -> Ticket {
        self.send(Command::Commit(Commit {
            who: who.clone(),
            generation,
            offsets: vec![at("t", 0, offset)],
            retention_ms: None,
            unknown_group: IllegalGeneration,
            transaction: Some((ProducerId(producer), 0)),
        }))
    }

    fn stage(&mut self, producer: i64, offset: i64) -> Ticket {
        self.stage_as(producer, &Identity::default(), -1, offset)
    }

    fn end(&mut self, producer: i64, commits: bool) {
        let marker = Marker {
            producer: ProducerId(producer),
            epoch: 0,
            commits,
            coordinator_epoch: 1,
        };
        self.serial += 1;
        self.coordinator.handle_marker(Ticket(self.serial), marker);
        self.drain();
    }

    fn read(&self, require_stable: bool) -> Result<Option<i64>, ResponseError> {
        let wanted = Some(vec![("t".into(), vec![0])]);
        let fetched = self.coordinator.fetch(&self.topics, &self.group, wanted);
        let read = (self.coordinator).withhold_unstable(&self.group, fetched, require_stable);
        Ok(read[0].1[0].1.clone()?.map(|position| position.offset.0))
    }
}

#[test]
fn a_staged_offset_counts_from_its_commit_marker_and_is_unstable_until_then() {
    let mut w = World::new();
    w.simple_commit(vec![at("t", 0, 1)]);
    for (commits, expected) in [(false, 1), (true, 5)] {
        w.slow_log = true;
        w.stage(7, 5);
        assert_eq!(w.read(true), Err(UnstableOffsetCommit));
        w.slow_log = false;
        w.commit_writes();
        w.restart();
        assert_eq!(w.read(true), Err(UnstableOffsetCommit));
        assert_eq!(w.read(false), Ok(Some(1)));
        w.end(7, commits);
        w.restart();
        assert_eq!(w.read(true), Ok(Some(expected)));
    }
}

#[test]
fn the_later_write_in_the_log_wins_whichever_commits_first() {
    let mut w = World::new();
    w.stage(1, 10);
    w.stage(2, 20);
    w.end(2, true);
    w.end(1, true);
    assert_eq!(w.read(true), Ok(Some(20)));
    w.stage(1, 30);
    w.simple_commit(vec![at("t", 0, 40)]);
    w.end(1, true);
    assert_eq!(w.read(true), Ok(Some(40)));
    w.stage(1, 50);
    w.stage(2, 60);
    w.end(2, false);
    w.end(1, true);
    assert_eq!(w.read(true), Ok(Some(50)));
    assert_eq!(w.coordinator.stored.staged().bytes(), 0);
}

#[test]
fn staged_offsets_outlive_retention_but_not_their_group() {
    let mut w = World::new();
    w.stage(1, 10);
    w.wait_s(RETENTION_S + 2 * CHECK_S);
    assert_eq!(
        (w.state(), w.read(true)),
        ("Empty", Err(UnstableOffsetCommit))
    );
    w.send(Command::Delete);
    w.end(1, true);
    assert_eq!(w.coordinator.stored, Stored::default());
}

#[test]
fn a_producer_that_names_a_member_must_name_a_current_one() {
    let (mut w, [member]) = World::stable([dynamic()]);
    let stranger = Identity {
        member_id: "gone".into(),
        instance_id: None,
    };
    for (who, generation, expected) in [
        (&member, 1, Ok(())),
        (&Identity::default(), -1, Ok(())),
        (&member, 0, Err(IllegalGeneration)),
        (&stranger, 1, Err(UnknownMemberId)),
    ] {
        let ticket = w.stage_as(1, who, generation, 5);
        assert_eq!(w.outcomes[&ticket], Ok(Answer::Each(vec![expected])));
    }
}
