//! The coordinator of one partition of `__transaction_state`: a state machine with no I/O.
//!
//! Its state runs ahead of the log. So each answer comes with a [`Ticket`], and may be given only
//! once that has committed, and markers go out only once their decision has. A write that fails ends
//! the coordinator, so nothing is undone. Changes to an id that come together share one record.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use millrace_proto::batch::{Batch, BatchBuilder, Codec, Marker};
use millrace_proto::{Instant, LeaderEpoch, ProducerId, Timestamp};
use millrace_shard::replicas::Stamp;

use super::record::{Phase, Stored, Transaction, key};
use super::rules::{Means, Refusal, Request, Writer, id_bytes};
use crate::coordination::{Footprint, Now, Text};

/// A record gives the id a 16-bit length.
const MAX_ID_BYTES: usize = i16::MAX as usize;
/// A coordinator's ids, which is about 75,000. With the default of 50 coordinators, 3.7 million.
pub const MAX_IDS_BYTES: usize = 32 << 20;
/// The partitions of all its open transactions.
const MAX_OPEN_BYTES: usize = 16 << 20;
/// Past this, a batch takes no more records.
const WRITE_BYTES: usize = 256 << 10;
const MAX_LOGGED_ID_BYTES: usize = 255;
/// Timeouts and expiries in one step.
const DEADLINES_PER_STEP: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub max_timeout: Duration,
    pub id_expiry: Duration,
}

/// Counts the records that the coordinator has set out to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Granted {
    /// Who holds the id now.
    pub writer: Writer,
    pub stamp: Stamp,
}

/// A decision that has committed, and that each of these partitions must be given.
#[derive(Debug, PartialEq, Eq)]
pub struct Ending {
    pub id: Text,
    pub marker: Marker,
    pub serial: u64,
    pub partitions: Vec<(Text, i32)>,
}

pub struct Coordinator {
    settings: Settings,
    epoch: LeaderEpoch,
    ids: BTreeMap<Text, Tracked>,
    deadlines: BTreeSet<(Instant, Text)>,
    last_serial: u64,
    ids_bytes: usize,
    open_bytes: usize,
    /// What its shard has free.
    pub(super) free: Footprint,
    log: Log,
    /// The ids whose markers wait for a ticket, in its order.
    decided: BTreeSet<(Ticket, Text)>,
}

struct Tracked {
    transaction: Transaction,
    /// Of its open transaction, or else of its last.
    serial: u64,
    /// When it times out, or expires.
    deadline: Option<Instant>,
}

#[derive(Default)]
struct Log {
    committed: Ticket,
    /// The id of each later ticket.
    uncommitted: VecDeque<Text>,
    /// How many of those each proposed batch has, and the last ticket of all.
    batches: VecDeque<usize>,
    proposed: Ticket,
    /// The last ticket of each id, while that is uncommitted.
    newest: BTreeMap<Text, Ticket>,
}

impl Log {
    fn ticket(&self, id: &str) -> Ticket {
        self.newest.get(id).copied().unwrap_or_default()
    }

    fn write(&mut self, id: &Text) -> Ticket {
        if self.ticket(id) <= self.proposed {
            self.uncommitted.push_back(id.clone());
            let ticket = Ticket(self.committed.0 + self.uncommitted.len() as u64);
            self.newest.insert(id.clone(), ticket);
        }
        self.ticket(id)
    }
}

impl Coordinator {
    /// Takes over a loaded log. Markers that the last coordinator may have written are written again.
    pub fn new(settings: Settings, epoch: LeaderEpoch, stored: Stored, now: Now) -> Self {
        let mut coordinator = Self {
            settings,
            epoch,
            ids: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            last_serial: 1,
            ids_bytes: 0,
            open_bytes: 0,
            free: Footprint::UNLIMITED,
            log: Log::default(),
            decided: BTreeSet::new(),
        };
        for (id, transaction) in stored.0 {
            if transaction.is_ending() {
                coordinator.decided.insert((Ticket(0), id.clone()));
            }
            coordinator.insert(&id, transaction, now);
        }
        coordinator
    }

    fn insert(&mut self, id: &Text, transaction: Transaction, now: Now) {
        let deadline = deadline(&self.settings, &transaction, now);
        self.deadlines.extend(deadline.map(|at| (at, id.clone())));
        self.ids_bytes += id_bytes(id);
        self.open_bytes += transaction.bytes();
        let tracked = Tracked {
            transaction,
            serial: self.last_serial,
            deadline,
        };
        self.ids.insert(id.clone(), tracked);
    }

    pub fn handle(
        &mut self,
        now: Now,
        id: &Text,
        request: &Request,
        unused_id: Option<ProducerId>,
    ) -> (Result<Granted, Refusal>, Ticket) {
        if let Err(error) = self.screen(id, request) {
            return (Err(error.into()), Ticket(0));
        }
        let means = Means {
            now: now.wall,
            unused_id,
            spare_bytes: (MAX_OPEN_BYTES.saturating_sub(self.open_bytes))
                .min(self.free.passing_bytes),
        };
        let result = match request {
            _ if self.ids.contains_key(id) => self.change(now, id, |transaction, changed| {
                transaction.handle(request, &means, changed)
            }),
            Request::Init { timeout, .. } => self.create(now, id, *timeout, unused_id),
            _ => Err(ResponseError::InvalidProducerIdMapping.into()),
        };
        match result {
            Err(Refusal::Error(ResponseError::PolicyViolation)) => tracing::warn!(
                id = ?&id[..id.floor_char_boundary(MAX_LOGGED_ID_BYTES)],
                ids_bytes = self.ids_bytes,
                open_bytes = self.open_bytes,
                "refused a transaction: it is too large, its coordinator is full, or the node needs more --memory"
            ),
            // Clients give up at these. The write shows that no newer coordinator knows better.
            Err(Refusal::Error(_)) => _ = self.log.write(id),
            _ => {}
        }
        let granted = result.map(|()| Granted {
            writer: self.ids[id].transaction.holder(),
            stamp: Stamp {
                coordinator_epoch: self.epoch.0,
                serial: self.ids[id].serial,
            },
        });
        (granted, self.log.ticket(id))
    }

    fn screen(&self, id: &str, request: &Request) -> Result<(), ResponseError> {
        match request {
            _ if !(1..=MAX_ID_BYTES).contains(&id.len()) => Err(ResponseError::InvalidRequest),
            Request::Init { timeout, .. }
                if timeout.is_zero() || *timeout > self.settings.max_timeout =>
            {
                Err(ResponseError::InvalidTransactionTimeout)
            }
            _ => Ok(()),
        }
    }

    fn create(
        &mut self,
        now: Now,
        id: &Text,
        timeout: Duration,
        unused_id: Option<ProducerId>,
    ) -> Result<(), Refusal> {
        if self.ids_bytes + id_bytes(id) > MAX_IDS_BYTES || id_bytes(id) > self.free.lasting_bytes {
            return Err(ResponseError::PolicyViolation.into());
        }
        let producer = unused_id.ok_or(Refusal::NeedsId)?;
        self.insert(id, Transaction::new(producer, timeout, now.wall), now);
        self.log.write(id);
        Ok(())
    }

    /// Runs `change` on an id that exists, and follows up what it did.
    fn change<R>(
        &mut self,
        now: Now,
        id: &Text,
        change: impl FnOnce(&mut Transaction, &mut bool) -> R,
    ) -> R {
        let tracked = self.ids.get_mut(id).expect("the id exists");
        let transaction = &mut tracked.transaction;
        let (phase, bytes, mut changed) = (transaction.phase, transaction.bytes(), false);
        let result = change(transaction, &mut changed);
        if !changed {
            return result;
        }
        self.open_bytes = self.open_bytes + transaction.bytes() - bytes;
        let ticket = self.log.write(id);
        // The wall clock may jump, so a transaction's deadline is set once.
        if (phase, transaction.phase) == (Phase::Ongoing, Phase::Ongoing) {
            return result;
        }
        if transaction.phase == Phase::Ongoing {
            self.last_serial += 1;
            tracked.serial = self.last_serial;
        } else if transaction.is_ending() {
            self.decided.insert((ticket, id.clone()));
        }
        let due = deadline(&self.settings, transaction, now);
        if let Some(old) = std::mem::replace(&mut tracked.deadline, due) {
            self.deadlines.remove(&(old, id.clone()));
        }
        self.deadlines.extend(due.map(|at| (at, id.clone())));
        result
    }

    /// Every partition of an [`Ending`] has its marker.
    pub fn handle_marked(&mut self, now: Now, id: &Text) {
        self.change(now, id, |transaction, changed| {
            transaction.complete(now.wall);
            *changed = true;
        });
    }

    pub fn footprint(&self) -> Footprint {
        Footprint {
            lasting_bytes: self.ids_bytes,
            passing_bytes: self.open_bytes,
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Aborts transactions and forgets ids whose time has come.
    pub fn handle_deadline(&mut self, now: Now) {
        for _ in 0..DEADLINES_PER_STEP {
            if self.next_deadline().is_none_or(|at| at > now.instant) {
                return;
            }
            let (_, id) = self.deadlines.pop_first().expect("one is due");
            if self.ids[&id].transaction.phase == Phase::Ongoing {
                tracing::info!(?id, "aborting a transaction that has timed out");
                self.change(now, &id, |transaction, changed| {
                    transaction.abort(now.wall);
                    *changed = true;
                });
            } else {
                self.ids.remove(&id);
                self.ids_bytes -= id_bytes(&id);
                self.log.write(&id);
            }
        }
    }

    /// The next batch to append.
    pub fn poll_write(&mut self, time: Timestamp) -> Option<Batch> {
        let log = &mut self.log;
        let skipped = (log.proposed.0 - log.committed.0) as usize;
        let mut waiting = log.uncommitted.range(skipped..).peekable();
        waiting.peek()?;
        let (mut batch, mut count) = (BatchBuilder::new(Codec::None), 0);
        while let Some(id) = waiting.next_if(|_| batch.size() < WRITE_BYTES) {
            let value = self.ids.get(id).map(|tracked| tracked.transaction.encode());
            batch.push(time, Some(&key(id)), value.as_deref(), &[]);
            count += 1;
        }
        log.batches.push_back(count);
        log.proposed.0 += count as u64;
        Some(batch.finish())
    }

    /// The oldest batch from [`Self::poll_write`] has committed.
    pub fn handle_committed(&mut self) {
        let log = &mut self.log;
        let count = log.batches.pop_front().expect("a batch was proposed");
        for id in log.uncommitted.drain(..count) {
            log.committed.0 += 1;
            if log.newest[&id] == log.committed {
                log.newest.remove(&id);
            }
        }
    }

    pub fn has_committed(&self, ticket: Ticket) -> bool {
        ticket <= self.log.committed
    }

    pub fn poll_ending(&mut self) -> Option<Ending> {
        (self.decided.first()).filter(|(ticket, _)| self.has_committed(*ticket))?;
        let (_, id) = self.decided.pop_first()?;
        let Tracked {
            transaction,
            serial,
            ..
        } = &self.ids[&id];
        let topics = transaction.partitions.iter();
        let partitions =
            topics.flat_map(|(topic, indexes)| indexes.iter().map(|&index| (topic.clone(), index)));
        Some(Ending {
            marker: Marker {
                producer: transaction.writer.producer,
                epoch: transaction.writer.epoch,
                commits: transaction.phase == Phase::PrepareCommit,
                coordinator_epoch: self.epoch.0,
            },
            serial: *serial,
            partitions: partitions.collect(),
            id,
        })
    }

    /// What is known of an id, which may be told once the ticket has committed.
    pub fn get(&self, id: &str) -> (Option<&Transaction>, Ticket) {
        (
            self.ids.get(id).map(|t| &t.transaction),
            self.log.ticket(id),
        )
    }

    /// In order, from the first id after `after`.
    pub fn ids_after(&self, after: &str) -> impl Iterator<Item = (&Text, &Transaction)> + use<'_> {
        let range = (std::ops::Bound::Excluded(after), std::ops::Bound::Unbounded);
        (self.ids.range::<str, _>(range)).map(|(id, tracked)| (id, &tracked.transaction))
    }

    /// It covers every change so far.
    pub fn last_ticket(&self) -> Ticket {
        Ticket(self.log.committed.0 + self.log.uncommitted.len() as u64)
    }
}

/// It counts from a time in the log, so a new coordinator keeps to it, but never from the future.
fn deadline(settings: &Settings, transaction: &Transaction, now: Now) -> Option<Instant> {
    let (since, span) = match transaction.phase {
        _ if transaction.is_ending() => return None,
        Phase::Ongoing => (transaction.started, transaction.timeout),
        _ => (transaction.updated, settings.id_expiry),
    };
    let passed = Duration::from_millis(now.wall.ms_since(since).max(0) as u64);
    Some(now.instant + span.saturating_sub(passed))
}
