//! Two sound data directories, which between them have every kind of file, record and frame.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bytes::Bytes;
use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_proto::{
    Entry, Gap, LogIndex, Offset, PartitionId, Payload, ReplicaId, Term, Timestamp, TopicId,
};
use millrace_storage::{Applied, Base, Compaction, Need, Pace, Pass};
use uuid::Uuid;

use super::reading::{Seen, read_all};
use super::run::{Files, Run, disk_with, files_of};

pub struct Images {
    /// As power loss left it, with a journal to replay.
    pub unclean: Files,
    /// The same logs, after a clean stop.
    pub sealed: Files,
    pub entries: BTreeSet<Seen>,
    /// Those, and all that the logs once held.
    pub history: BTreeSet<Seen>,
}

pub static IMAGES: LazyLock<Images> = LazyLock::new(make);

fn partition(index: i32) -> PartitionId {
    let topic = TopicId(Uuid::from_u128(42));
    PartitionId { topic, index }
}

pub fn data(key: u8, bytes: usize) -> Payload {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(
        Timestamp(100 * i64::from(key)),
        Some(&[key]),
        Some(&vec![key; bytes]),
        &[],
    );
    Payload::Data(builder.finish())
}

fn applied(index: u64, bytes: usize) -> Applied {
    Applied {
        index: LogIndex(index),
        state: Bytes::from(vec![7; bytes]),
    }
}

struct Unhurried;

impl Pace for Unhurried {
    async fn breathe(&self) {}

    async fn rest(&self, _: usize) -> bool {
        true
    }

    fn expect_passes(&self, _: f64) {}
}

struct Maker {
    run: Run,
    history: BTreeSet<Seen>,
}

impl Maker {
    fn write(&mut self, log: i32, (first, term): (u64, u64), payloads: Vec<Payload>, commit: u64) {
        // A frame does not name its partition, so one in another's place is told only by its term.
        let (mut last, term) = (LogIndex(first - 1), Term(10 * log as u64 + term));
        let entry = |payload: Payload| {
            last = last
                + if let Payload::Gap(gap) = &payload {
                    gap.entries
                } else {
                    1
                };
            Entry {
                index: last,
                term,
                payload,
            }
        };
        let rolling = millrace_storage::Rolling::by_size(u64::MAX);
        self.run.store.set_rolling(partition(log), rolling);
        self.run
            .append(partition(log), payloads.into_iter().map(entry).collect());
        self.run.store.commit(partition(log), LogIndex(commit));
        self.note();
    }

    fn note(&mut self) -> BTreeSet<Seen> {
        let read = self.run.finish(read_all);
        assert!(read.errors.is_empty(), "{:?}", read.errors);
        self.history.extend(read.entries.clone());
        read.entries
    }

    fn compact(&mut self, log: i32, last: u64) {
        let rules = Compaction {
            min_lag_ms: 0,
            max_lag_ms: 1,
            min_dirty_ratio: 0.0,
            tombstone_ms: 100,
        };
        let pass = Pass {
            need: Need {
                rules,
                horizon: Offset(0),
                settled: Offset(last as i64),
                awaited: Offset(0),
            },
            applied: applied(last, 4),
            pinned: Vec::new(),
            aborted: Vec::new(),
            join_ms: i64::MAX,
            spare_bytes: 0,
            key_bytes: 1024,
            seed: (1, 2),
        };
        assert!(
            self.run
                .finish(async move |store| store.compact(partition(log), pass, &Unhurried).await)
        );
    }
}

fn make() -> Images {
    let disk = disk_with(Files::new());
    let open = || Run::open(&disk).expect("nothing is damaged");
    let mut maker = Maker {
        run: open(),
        history: BTreeSet::new(),
    };
    for log in 0..3 {
        maker
            .run
            .store
            .create(partition(log), ReplicaId(1), applied(0, 4).state);
    }
    for round in 0..5 {
        for log in 0..2 {
            let payloads = [1, 2, 3 + round as u8].map(|key| data(key, 120)).into();
            maker.write(log, (3 * round + 1, 1 + round / 3), payloads, 3 * round + 3);
        }
    }
    maker.write(2, (1, 1), vec![Payload::Noop, data(1, 10)], 1);
    maker.run.seal();
    disk.restart();
    maker.run = open();

    let store = maker.run.store.clone();
    assert!(
        store
            .trim(partition(0), Offset(7), applied(15, 4))
            .is_some()
    );
    maker.write(0, (16, 2), vec![data(4, 800), data(5, 800)], 16);
    maker.write(0, (17, 3), vec![data(6, 1600), Payload::Noop], 16);
    maker.compact(1, 15);
    maker.write(1, (16, 3), vec![data(9, 10), data(8, 10)], 16);
    let base = Base {
        applied: applied(40, 1600),
        term: Term(21),
        offset: Offset(50),
    };
    store.reset(partition(2), base);
    let kinds = vec![
        Payload::Gap(Gap {
            entries: 5,
            end: Offset(60),
        }),
        Payload::Membership("members".into()),
        Payload::Command("command".into()),
        data(1, 10),
    ];
    maker.write(2, (41, 2), kinds, 46);
    store.create(partition(3), ReplicaId(1), Bytes::new());
    let entries = maker.note();
    // Damage to the last write cannot be told from a tear, so that one changes no entry.
    store.remove(partition(3));
    maker.note();
    let unclean = files_of(&disk);
    maker.run.seal();
    Images {
        unclean,
        sealed: files_of(&disk),
        entries,
        history: maker.history,
    }
}
