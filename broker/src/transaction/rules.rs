//! What each request does to one transactional id.
//!
//! `Empty` or `Complete` → `Ongoing` → `Prepare`, which is the decision → `Complete`, once every
//! partition has its marker. A request for the next transaction must wait through `Prepare`.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, InvalidTxnState, ProducerFenced};
use millrace_proto::{ProducerId, Timestamp};

use super::record::{Phase, Transaction};
use crate::coordination::Text;

/// No producer gets a later epoch, so there is always one left to fence it with.
const LAST_EPOCH: i16 = i16::MAX - 1;
/// What an id, a topic and a partition count for besides their names, in the log and in memory.
const ID_BYTES: usize = 400;
const TOPIC_BYTES: usize = 128;
const PARTITION_BYTES: usize = 8;
/// One transaction: about 100,000 partitions, or 5,000 topics with names of ordinary length.
pub const MAX_TRANSACTION_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Writer {
    pub producer: ProducerId,
    pub epoch: i16,
}

impl Writer {
    pub fn new(producer: i64, epoch: i16) -> Self {
        Self {
            producer: ProducerId(producer),
            epoch,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Request {
    /// Gives a producer a new epoch. One that names its old epoch must still hold the id.
    Init {
        timeout: Duration,
        old: Option<Writer>,
    },
    Add {
        writer: Writer,
        partitions: Vec<(Text, i32)>,
        bumps: bool,
    },
    /// Succeeds only if the partition has been added.
    Verify {
        writer: Writer,
        partition: (Text, i32),
    },
    End {
        writer: Writer,
        commits: bool,
        bumps: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Error(ResponseError),
    /// Ask again when the markers are written.
    Ending,
    /// Ask again with an unused producer id.
    NeedsId,
}

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self::Error(error)
    }
}

/// What a request may draw on.
pub struct Means {
    pub now: Timestamp,
    pub unused_id: Option<ProducerId>,
    pub spare_bytes: usize,
}

pub fn id_bytes(id: &str) -> usize {
    ID_BYTES + id.len()
}

impl Transaction {
    pub fn new(producer: ProducerId, timeout: Duration, now: Timestamp) -> Self {
        Self {
            writer: Writer { producer, epoch: 0 },
            previous: None,
            next: None,
            timeout,
            phase: Phase::Empty,
            partitions: BTreeMap::new(),
            updated: now,
            started: Timestamp::NONE,
            bumps: false,
        }
    }

    /// Who may use the id.
    pub fn holder(&self) -> Writer {
        (self.next).map_or(self.writer, |producer| Writer { producer, epoch: 0 })
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::PrepareCommit | Phase::PrepareAbort)
    }

    /// Whether it commits, once that is decided.
    pub fn outcome(&self) -> Option<bool> {
        match self.phase {
            Phase::Empty | Phase::Ongoing => None,
            Phase::PrepareCommit | Phase::CompleteCommit => Some(true),
            Phase::PrepareAbort | Phase::CompleteAbort => Some(false),
        }
    }

    pub fn bytes(&self) -> usize {
        let topics = self.partitions.iter();
        (topics.map(|(name, indexes)| TOPIC_BYTES + name.len() + indexes.len() * PARTITION_BYTES))
            .sum()
    }

    /// Sets `changed` if there is something new to write, which a refusal may leave too.
    pub fn handle(
        &mut self,
        request: &Request,
        means: &Means,
        changed: &mut bool,
    ) -> Result<(), Refusal> {
        *changed = match *request {
            Request::Init { old, .. } if self.phase == Phase::Ongoing => {
                if old.is_some_and(|old| old != self.writer) {
                    return Err(ProducerFenced.into());
                }
                self.abort(means.now);
                // A producer that is replaced must not get the new epoch by aborting too.
                self.previous = old;
                *changed = true;
                return Err(Refusal::Ending);
            }
            Request::Init { timeout, old } => self.init(timeout, old, means).map(|()| true)?,
            Request::Add {
                writer,
                ref partitions,
                bumps,
            } => {
                self.check(writer)?;
                self.add(partitions, bumps, means)?
            }
            Request::Verify {
                writer,
                ref partition,
            } => {
                self.check(writer)?;
                (self.has(partition).then_some(false)).ok_or(ResponseError::TransactionAbortable)?
            }
            Request::End {
                writer,
                commits,
                bumps,
            } => self.end(writer, (commits, bumps), means)?,
        };
        Ok(())
    }

    fn check_holder(&self, writer: Writer) -> Result<(), Refusal> {
        let is_known = [Some(self.writer), Some(self.holder()), self.previous]
            .iter()
            .flatten()
            .any(|w| w.producer == writer.producer);
        match writer == self.holder() && writer.epoch <= LAST_EPOCH {
            true => Ok(()),
            false if is_known => Err(ProducerFenced.into()),
            false => Err(ResponseError::InvalidProducerIdMapping.into()),
        }
    }

    /// For a request that belongs to the open transaction, or starts the next.
    fn check(&self, writer: Writer) -> Result<(), Refusal> {
        self.check_holder(writer)?;
        (!self.is_ending()).then_some(()).ok_or(Refusal::Ending)
    }

    fn init(
        &mut self,
        timeout: Duration,
        old: Option<Writer>,
        means: &Means,
    ) -> Result<(), Refusal> {
        let is_retry = old.is_some() && old == self.previous;
        if !is_retry && old.is_some_and(|old| old != self.holder()) {
            return Err(ProducerFenced.into());
        }
        if self.is_ending() {
            return Err(Refusal::Ending);
        }
        let epoch = self.writer.epoch.saturating_add((!is_retry).into());
        let writer = match epoch {
            ..=LAST_EPOCH => Writer {
                epoch,
                ..self.writer
            },
            _ => Writer {
                producer: means.unused_id.ok_or(Refusal::NeedsId)?,
                epoch: 0,
            },
        };
        *self = Self {
            writer,
            previous: old,
            ..Self::new(writer.producer, timeout, means.now)
        };
        Ok(())
    }

    fn has(&self, (topic, index): &(Text, i32)) -> bool {
        (self.partitions.get(topic)).is_some_and(|indexes| indexes.contains(index))
    }

    fn add(
        &mut self,
        partitions: &[(Text, i32)],
        bumps: bool,
        means: &Means,
    ) -> Result<bool, Refusal> {
        let is_open = self.phase == Phase::Ongoing;
        let new = Vec::from_iter(partitions.iter().filter(|partition| !self.has(partition)));
        if is_open && new.is_empty() {
            return Ok(false);
        }
        let topics = new.chunk_by(|a, b| a.0 == b.0).map(|run| &run[0].0);
        let new_topics = topics.filter(|&topic| !self.partitions.contains_key(topic));
        let bytes = new.len() * PARTITION_BYTES
            + new_topics
                .map(|topic| TOPIC_BYTES + topic.len())
                .sum::<usize>();
        if bytes
            > means
                .spare_bytes
                .min(MAX_TRANSACTION_BYTES.saturating_sub(self.bytes()))
        {
            return Err(ResponseError::PolicyViolation.into());
        }
        for (topic, index) in new {
            (self.partitions.entry(topic.clone()).or_default()).insert(*index);
        }
        if !is_open {
            self.started = means.now;
        }
        (self.phase, self.updated, self.bumps) = (Phase::Ongoing, means.now, bumps);
        Ok(true)
    }

    fn end(
        &mut self,
        writer: Writer,
        (commits, bumps): (bool, bool),
        means: &Means,
    ) -> Result<bool, Refusal> {
        let asker = if bumps {
            self.previous
        } else {
            Some(self.holder())
        };
        if let Some(outcome) = self.outcome().filter(|_| asker == Some(writer)) {
            // The decision was made before, by this request or by a timeout.
            self.check_holder(self.holder())?;
            return match (outcome, commits) {
                // A commit that a timeout has beaten. Streams survives this error, and not the other.
                (false, true) if bumps => Err(ProducerFenced.into()),
                (true, false) | (false, true) => Err(InvalidTxnState.into()),
                _ => Ok(false),
            };
        }
        self.check(writer)?;
        let is_open = self.phase == Phase::Ongoing;
        // A producer whose first write may be on its way aborts to get an epoch that shuts it out.
        if !is_open && (commits || !bumps) {
            return Err(InvalidTxnState.into());
        }
        if bumps && writer.epoch == LAST_EPOCH {
            self.next = Some(means.unused_id.ok_or(Refusal::NeedsId)?);
        }
        if !is_open {
            self.started = means.now;
        }
        self.decide(commits, bumps, means.now);
        Ok(true)
    }

    /// Ends an open transaction against its producer's will, and fences that.
    pub fn abort(&mut self, now: Timestamp) {
        self.decide(false, true, now);
    }

    fn decide(&mut self, commits: bool, bumps: bool, now: Timestamp) {
        if bumps {
            self.previous = Some(self.writer);
            self.writer.epoch += 1;
        }
        self.phase = if commits {
            Phase::PrepareCommit
        } else {
            Phase::PrepareAbort
        };
        (self.updated, self.bumps) = (now, bumps);
    }

    /// Every partition has its marker.
    pub fn complete(&mut self, now: Timestamp) {
        self.phase = match self.phase {
            Phase::PrepareCommit => Phase::CompleteCommit,
            Phase::PrepareAbort => Phase::CompleteAbort,
            other => unreachable!("markers were written in the state {other:?}"),
        };
        self.writer = self.holder();
        self.partitions.clear();
        (self.next, self.updated) = (None, now);
    }
}
