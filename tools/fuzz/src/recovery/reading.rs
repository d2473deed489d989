//! Reading every log in every way, and what must hold of that whatever the files say.

use std::collections::BTreeSet;

use millrace_proto::batch::{Placed, STAMP_BYTES};
use millrace_proto::{LogIndex, Offset, PartitionId, Payload, Term, Timestamp};
use millrace_storage::disk::FakeDisk;
use millrace_storage::{ReadLimit, StorageError, Store, Stored};

/// For one log and one way of reading. A damaged log may claim billions of entries.
const MAX_READS: usize = 40;
const LIMIT: ReadLimit = ReadLimit {
    max_bytes: 1000,
    at_least_one: true,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seen {
    /// As a follower gets it, with the offset after it.
    Entry(PartitionId, [LogIndex; 2], Term, Offset, Vec<u8>),
    /// As a consumer gets it.
    Batch(PartitionId, Vec<u8>),
}

#[derive(Default)]
pub struct Read {
    pub entries: BTreeSet<Seen>,
    pub errors: Vec<StorageError>,
}

impl Read {
    fn note_entry(&mut self, id: PartitionId, stored: &Stored) {
        let entry = &stored.entry;
        let stamp_bytes = usize::from(matches!(entry.payload, Payload::Data(_))) * STAMP_BYTES;
        let bytes = entry.payload.bytes()[stamp_bytes..].to_vec();
        let indexes = [entry.first_index(), entry.index];
        (self.entries).insert(Seen::Entry(
            id,
            indexes,
            entry.term,
            stored.next_offset(),
            bytes,
        ));
        stored
            .placed()
            .into_iter()
            .for_each(|placed| self.note_batch(id, &placed));
    }

    fn note_batch(&mut self, id: PartitionId, placed: &Placed) {
        assert!(placed.batch.crc_matches(), "a damaged batch is served");
        let bytes = [&placed.stamp()[..], &placed.batch.bytes()[STAMP_BYTES..]].concat();
        self.entries.insert(Seen::Batch(id, bytes));
    }

    async fn by_index(&mut self, store: &Store<FakeDisk>, id: PartitionId) {
        let ends = store.with_log(id, |log| {
            (log.first_index, log.last_index, log.start_offset)
        });
        let (mut index, last, start) = ends.expect("it was listed");
        let mut offset = Some(start);
        for _ in 0..MAX_READS {
            if index > last {
                let end = store.with_log(id, |log| log.next_offset);
                return assert!(offset.is_none() || offset == end, "the log ends elsewhere");
            }
            let entries = match store.read_entries(id, index).await {
                Ok(entries) => entries,
                Err(error) => {
                    self.errors.push(error);
                    (index, offset) = (index + 1, None);
                    continue;
                }
            };
            assert!(
                !entries.is_empty(),
                "entry {index} is missing, with no error"
            );
            for stored in entries {
                assert!((stored.entry.first_index()..=stored.entry.index).contains(&index));
                assert!(
                    offset.is_none_or(|offset| offset == stored.offset),
                    "offsets jump"
                );
                self.note_entry(id, &stored);
                (index, offset) = (stored.entry.index + 1, Some(stored.next_offset()));
            }
        }
    }

    async fn by_offset_and_time(&mut self, store: &Store<FakeDisk>, id: PartitionId) {
        let all = store.with_log(id, |log| log.start_offset..log.next_offset);
        let all = all.expect("it was listed");
        let mut offset = all.start;
        for _ in 0..MAX_READS {
            match store.read(id, offset, all.end, LIMIT).await {
                Ok(batches) if batches.is_empty() => break,
                Ok(batches) => {
                    for placed in batches {
                        assert!(placed.next_offset() > offset, "offsets go back");
                        offset = placed.next_offset();
                        self.note_batch(id, &placed);
                    }
                }
                Err(error) => {
                    self.errors.push(error);
                    offset = offset + 1;
                }
            }
        }
        for time in [0, 450, 10_000].map(Timestamp) {
            match store.find_time(id, time, all.clone()).await {
                Ok(Some(placed)) => {
                    assert!(placed.batch.max_timestamp() >= time);
                    self.note_batch(id, &placed);
                }
                Ok(None) => {}
                Err(error) => self.errors.push(error),
            }
        }
    }
}

pub async fn read_all(store: Store<FakeDisk>) -> Read {
    let mut read = Read::default();
    for id in store.ids() {
        read.by_index(&store, id).await;
        read.by_offset_and_time(&store, id).await;
    }
    read
}
