//! One partition's log, as all acknowledgements and reads together show it.

use std::collections::{BTreeMap, BTreeSet};

use crate::timeline::{Sight, find_fall};
use crate::transactions::Fates;
use crate::{Event, Key, Operation, Outcome, Record, Violation, Write, require};

pub struct Log<'a> {
    /// By offset, each with an operation that shows it.
    pub records: BTreeMap<i64, (Record, &'a Operation)>,
    pub writes: Vec<(&'a Operation, &'a Write)>,
    pub fates: &'a Fates<'a>,
    reads: Vec<Reading<'a>>,
    by_value: BTreeMap<u64, (&'a Operation, &'a Write)>,
}

/// A consumer's read, or a replica's final log.
struct Reading<'a> {
    operation: &'a Operation,
    from: i64,
    records: &'a [Record],
    next: Option<i64>,
    committed_only: bool,
}

impl<'a> Log<'a> {
    pub fn gather(operations: &[&'a Operation], fates: &'a Fates) -> Result<Self, Violation> {
        let mut log = Self {
            records: BTreeMap::new(),
            writes: Vec::new(),
            fates,
            reads: Vec::new(),
            by_value: BTreeMap::new(),
        };
        for &operation in operations {
            match &operation.event {
                Event::Write(write) => log.add_write(operation, write)?,
                Event::Read(read) => log.add_read(Reading {
                    operation,
                    from: read.from,
                    records: &read.records,
                    next: read.next,
                    committed_only: read.committed_only,
                })?,
                Event::Final(last) => log.add_read(Reading {
                    operation,
                    from: last.log_start,
                    records: &last.records,
                    next: None,
                    committed_only: true,
                })?,
                _ => {}
            }
        }
        Ok(log)
    }

    fn add_write(&mut self, operation: &'a Operation, write: &'a Write) -> Result<(), Violation> {
        self.writes.push((operation, write));
        let entries = write.values.iter().map(|&v| (v, (operation, write)));
        self.by_value.extend(entries);
        if write.outcome != Outcome::Done {
            return Ok(());
        }
        let first = write.offset.unwrap_or(-1);
        require!(
            first >= 0,
            OneValuePerOffset,
            "{operation} was acknowledged with no offset"
        );
        for (offset, &value) in (first..).zip(&write.values) {
            let record = Record {
                offset,
                value,
                epoch: None,
            };
            self.add(operation, record)?;
        }
        Ok(())
    }

    fn add_read(&mut self, read: Reading<'a>) -> Result<(), Violation> {
        let (operation, records) = (read.operation, read.records);
        self.reads.push(read);
        records.iter().try_for_each(|&r| self.add(operation, r))
    }

    fn add(&mut self, operation: &'a Operation, record: Record) -> Result<(), Violation> {
        let offset = record.offset;
        let (known, witness) = self.records.entry(offset).or_insert((record, operation));
        require!(
            known.value == record.value,
            OneValuePerOffset,
            "offset {offset} is value {} to {witness} and {} to {operation}",
            known.value,
            record.value
        );
        known.epoch = known.epoch.or(record.epoch);
        require!(
            record.epoch.is_none() || known.epoch == record.epoch,
            EpochsAdvance,
            "offset {offset} has epoch {:?}, and {:?} to {operation}",
            known.epoch,
            record.epoch
        );
        Ok(())
    }

    /// `None` unless the partition is compacted.
    pub fn key_of(&self, record: &Record) -> Option<Key> {
        let (_, write) = self.by_value.get(&record.value)?;
        let at = write
            .values
            .iter()
            .position(|&value| value == record.value)?;
        write.keys.get(at).copied()
    }

    pub fn transaction_of(&self, record: &Record) -> Option<u64> {
        self.by_value.get(&record.value)?.1.transaction
    }

    pub fn is_aborted(&self, record: &Record) -> bool {
        self.fates.is_aborted(self.transaction_of(record))
    }

    pub fn check_values(&self) -> Result<(), Violation> {
        let mut offsets_of = BTreeMap::<_, Vec<_>>::new();
        for &(Record { offset, value, .. }, witness) in self.records.values() {
            let source = self.by_value.get(&value);
            let source = source.filter(|(_, write)| write.outcome != Outcome::Failed);
            let most_copies = source.map_or(0, |(_, write)| match write.idempotent {
                true => 1,
                false => write.sends.unwrap_or(u32::MAX),
            });
            require!(
                most_copies > 0,
                NothingInvented,
                "{witness} read value {value} at offset {offset}, which failed or was never sent"
            );
            let offsets = offsets_of.entry(value).or_default();
            offsets.push(offset);
            require!(
                offsets.len() <= most_copies as usize,
                NoDuplicates,
                "value {value} is at offsets {offsets:?}"
            );
        }
        Ok(())
    }

    /// An idempotent producer's writes are in the order sent, even if they overlap. Any write
    /// comes after those that were acknowledged before it began.
    pub fn check_write_order(&self) -> Result<(), Violation> {
        let mut last_of = BTreeMap::new();
        for &(Record { offset, value, .. }, _) in self.records.values() {
            let (Operation { client, .. }, write) = self.by_value[&value];
            if write.idempotent
                && let Some(last) = last_of.insert(client, value)
            {
                require!(
                    last < value,
                    WritesKeepOrder,
                    "{client} sent value {value} before {last}, but it is later, at offset {offset}"
                );
            }
        }
        let acknowledged = self.writes.iter().filter_map(|&(operation, write)| {
            Some(Sight {
                operation,
                era: 0,
                number: write.offset.filter(|_| write.outcome == Outcome::Done)?,
            })
        });
        let sights = Vec::from_iter(acknowledged);
        if let Some((first, second)) = find_fall(sights.clone(), sights) {
            require!(
                false,
                WritesKeepOrder,
                "{} got offset {}, and a later write of {} got {}",
                first.operation,
                first.number,
                second.operation,
                second.number
            );
        }
        Ok(())
    }

    /// A read is the log's next records from its position on, less any that are `removable`, and
    /// for `read_committed` less the aborted ones.
    pub fn check_reads(&self, removable: &BTreeSet<i64>) -> Result<(), Violation> {
        for read in &self.reads {
            let (operation, from) = (read.operation, read.from);
            let mut rest = self.records.range(from..).map(|(_, (record, _))| record);
            let may_skip = |record: &Record| {
                removable.contains(&record.offset)
                    || (read.committed_only && self.is_aborted(record))
            };
            let mut due_by = |offset| {
                let due = rest.find(|due| due.offset >= offset || !may_skip(due));
                due.map(|due| due.offset)
            };
            for &Record { offset, .. } in read.records {
                let due = due_by(offset);
                require!(
                    due == Some(offset),
                    ReadsKeepOrder,
                    "{operation} read from {from}, and got offset {offset} where {due:?} was next"
                );
            }
            if let Some(next) = read.next
                && let Some(due) = due_by(next)
            {
                require!(
                    due >= next,
                    ReadsKeepOrder,
                    "{operation} read from {from} to {next}, and did not get offset {due}"
                );
            }
        }
        Ok(())
    }
}
