//! Which transactions committed, and what must hold of any transaction.
//!
//! One in doubt has committed if any of it was read as committed, and has aborted otherwise. So a
//! client that asks for a commit must have written to a partition that keeps all its records.

use std::collections::BTreeMap;

use crate::{Event, Operation, Outcome, Violation, require};

/// The transactions that committed, by number.
pub struct Fates<'a>(BTreeMap<u64, Committed<'a>>);

pub struct Committed<'a> {
    /// Its `Transaction`.
    pub end: &'a Operation,
    /// When a client first knew, by the acknowledgement or by a read.
    pub known: u64,
    /// Whether any of its records or offsets was read as committed.
    pub is_seen: bool,
}

impl<'a> Fates<'a> {
    pub fn gather(history: &'a [Operation]) -> Result<Self, Violation> {
        let (mut asked, mut committed) = (BTreeMap::new(), BTreeMap::new());
        let mut of_value = BTreeMap::new();
        for operation in history {
            match &operation.event {
                Event::Transaction(end) if end.outcome != Outcome::Failed => {
                    asked.insert(end.number, operation);
                    if end.outcome == Outcome::Done {
                        committed.insert(end.number, Committed::new(operation, operation.ended));
                    }
                }
                Event::Write(write) => {
                    let values = write.values.iter();
                    of_value.extend(values.filter_map(|&value| Some((value, write.transaction?))));
                }
                _ => {}
            }
        }
        for reader in history {
            let (records, staged) = match &reader.event {
                Event::Read(read) if read.committed_only => (&read.records[..], None),
                Event::Final(last) => (&last.records[..], None),
                Event::Committed { transaction, .. } => (&[][..], *transaction),
                _ => continue,
            };
            let Some(partition) = reader.event.partition() else {
                continue;
            };
            let written = records.iter().filter_map(|r| of_value.get(&r.value));
            for number in written.copied().chain(staged) {
                let end = asked.get(&number).filter(|end| end.began <= reader.ended);
                require!(
                    end.is_some(),
                    NoAbortedReads,
                    "in {partition}, {reader} read from transaction {number}, which was aborted or open"
                );
                if let Some(end) = end {
                    let fate = committed.entry(number);
                    let fate = fate.or_insert(Committed::new(end, reader.ended));
                    (fate.known, fate.is_seen) = (fate.known.min(reader.ended), true);
                }
            }
        }
        Ok(Self(committed))
    }

    pub fn committed(&self, number: u64) -> Option<&Committed<'a>> {
        self.0.get(&number)
    }

    /// False for what is in no transaction.
    pub fn is_aborted(&self, transaction: Option<u64>) -> bool {
        transaction.is_some_and(|number| !self.0.contains_key(&number))
    }

    /// No commit succeeds that is asked for after another producer has taken the transactional id.
    pub fn check_fencing(&self, history: &[Operation]) -> Result<(), Violation> {
        let mut starts = BTreeMap::<_, Vec<_>>::new();
        for operation in history {
            if let Event::Initialized { transactional_id } = &operation.event {
                starts.entry(transactional_id).or_default().push(operation);
            }
        }
        for (number, &Committed { end, .. }) in &self.0 {
            let Event::Transaction(transaction) = &end.event else {
                continue;
            };
            let starts = starts.get(&transaction.transactional_id).into_iter();
            let earlier = starts.flatten().filter(|start| start.ended < end.began);
            let own = earlier.clone().filter(|start| start.client == end.client);
            let own = own.map(|start| start.ended).max();
            for start in earlier {
                require!(
                    own.is_some_and(|own| start.began <= own),
                    ZombiesAreFenced,
                    "transaction {number} of {end} committed, although its id had gone to {start}"
                );
            }
        }
        Ok(())
    }
}

impl<'a> Committed<'a> {
    fn new(end: &'a Operation, known: u64) -> Self {
        Self {
            end,
            known,
            is_seen: false,
        }
    }
}

pub fn check_none_hangs(history: &[Operation]) -> Result<(), Violation> {
    for operation in history {
        if let Event::Final(last) = &operation.event
            && let Some(stable) = last.last_stable
        {
            require!(
                stable == last.high_watermark,
                NoTransactionHangs,
                "in {} on node {}, the last stable offset stays at {stable}, short of {}",
                last.partition,
                last.node,
                last.high_watermark
            );
        }
    }
    Ok(())
}
