//! A transactional producer, under either protocol. The old one adds each partition and group to
//! its transaction first. That of KIP-890 leaves this to the brokers.
//!
//! A step that gives `None` has failed, and its transaction must be aborted.

mod standing;

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError::{ConcurrentTransactions, OperationNotAttempted};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    TransactionalId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::Request;
use millrace_history::{Commit, Event, Outcome, Partition, Transaction};
use millrace_proto::ProducerId;

use super::client::Client;
use super::coordinator::Coordinator;
use super::group::Member;
use super::sender::Sender;
use super::{by_topic, text, topic_name};
use crate::scene::{Cue, Step};
pub use standing::FENCED;
use standing::{Question, Standing};

/// A round sends to one leader.
const MAX_ROUNDS: u8 = 12;

pub struct Transactor {
    pub sender: Sender,
    standing: Standing,
    coordinator: Coordinator,
    number: u64,
    /// Whether the coordinator is known to have begun this transaction.
    is_open: bool,
    /// The nodes that will get its markers.
    leaders: Vec<i32>,
}

impl Transactor {
    pub fn new(client: &mut Client, id: &'static str) -> Self {
        let has_epochs = (client.scene.bait.has_epochs).unwrap_or(client.rng.bool());
        let versions = if has_epochs { [12, 13] } else { [7, 11] };
        Self {
            sender: Sender::new(client.draw(&versions), -1, 0),
            standing: Standing {
                id,
                has_epochs,
                timeout: Duration::from_millis(client.draw(&[600, 2500])),
                is_spent: true,
                is_over: true,
                is_zombie: false,
                opened: client.now(),
                renewed: client.now(),
            },
            coordinator: Coordinator::of_transactions(id),
            number: 0,
            is_open: false,
            leaders: Vec::new(),
        }
    }

    pub fn id(&self) -> &'static str {
        self.standing.id
    }

    pub fn timeout(&self) -> Duration {
        self.standing.timeout
    }

    pub fn is_zombie(&self) -> bool {
        self.standing.is_zombie
    }

    pub fn become_zombie(&mut self) {
        self.standing.is_zombie = true;
    }

    /// Leaves the transaction for its timeout or the next epoch to end.
    pub fn abandon(&mut self) {
        (self.standing.is_spent, self.standing.is_over) = (true, true);
    }

    /// Takes a new epoch if it needs one: as the same producer if it may, or else as a new one.
    pub async fn initialize(&mut self, client: &mut Client) -> Option<()> {
        if !self.standing.is_spent {
            return Some(());
        }
        self.coordinator.find(client).await?;
        let (began, id, (producer, epoch)) = (client.now(), self.id(), self.identity());
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id()))
            .with_transaction_timeout_ms(self.timeout().as_millis() as i32)
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch);
        let Some(reply) = self.coordinator.call(client, 4, request).await else {
            client.scene.contested_ids.borrow_mut().insert(id);
            return None;
        };
        let mut expected = vec![ConcurrentTransactions];
        expected.extend(FENCED.iter().filter(|_| self.sender.identity().is_some()));
        if let Err(error) = client.check("InitProducerId", reply.error_code, &expected) {
            match error {
                ConcurrentTransactions => {}
                _ if FENCED.contains(&error) => self.sender.identify(None),
                _ => self.coordinator.forget(),
            }
            return None;
        }
        client.note_producer_id(reply.producer_id.0, Some(id));
        let identity = (ProducerId(reply.producer_id.0), reply.producer_epoch);
        self.sender.identify(Some(identity));
        (self.standing.is_spent, self.standing.renewed) = (false, began);
        let transactional_id = id.to_owned();
        client.record(began, Event::Initialized { transactional_id });
        Some(())
    }

    pub fn begin(&mut self, client: &Client) {
        (self.number, self.is_open) = (client.scene.new_number(), false);
        (self.standing.opened, self.standing.is_over) = (client.now(), false);
        self.leaders.clear();
        self.sender.transaction = Some((self.id(), self.number));
    }

    /// Sends the batches that the sender has.
    pub async fn write(&mut self, client: &mut Client) -> Option<()> {
        self.add_partitions(client).await?;
        for round in 0..MAX_ROUNDS {
            self.sender.send_round(client).await;
            if let Some(error) = self.sender.fenced.take() {
                self.standing.note_fenced(client, "Produce", error);
                return None;
            }
            if self.standing.has_epochs {
                self.announce(client, Step::Added);
            }
            if self.sender.is_idle() {
                return Some(());
            }
            client.rest(if round < 3 { 2 } else { 300 }).await;
        }
        None
    }

    /// As `write`, but one request is so long on its way that the producer gives up.
    pub async fn write_astray(&mut self, client: &mut Client) -> Option<()> {
        self.add_partitions(client).await?;
        self.sender.send_astray(client).await;
        None
    }

    async fn add_partitions(&mut self, client: &mut Client) -> Option<()> {
        let partitions = self.sender.pending_partitions();
        let routes = partitions.iter().filter_map(|p| client.view.routes.get(p));
        self.leaders.extend(routes.map(|route| route.leader));
        if self.standing.has_epochs {
            return Some(());
        }
        let topics = by_topic(partitions.iter().map(|p| (p, p.index)));
        let topics = topics.into_iter().map(|(first, indexes)| {
            AddPartitionsToTxnTopic::default()
                .with_name(topic_name(first))
                .with_partitions(indexes)
        });
        let (producer, epoch) = self.identity();
        let question = Question {
            name: "AddPartitionsToTxn",
            version: 3,
            request: AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(self.transactional_id())
                .with_v3_and_below_producer_id(producer.into())
                .with_v3_and_below_producer_epoch(epoch)
                .with_v3_and_below_topics(topics.collect()),
            may_repeat: false,
            error_code: |reply| {
                let topics = reply.results_by_topic_v3_and_below.iter();
                let results = topics.flat_map(|topic| &topic.results_by_partition);
                first_error(results.map(|result| result.partition_error_code))
            },
        };
        self.ask(client, question).await.ok()?;
        self.is_open = true;
        self.announce(client, Step::Added);
        Some(())
    }

    /// Makes the member's new offsets part of the transaction.
    pub async fn stage(
        &mut self,
        member: &mut Member,
        generation: i32,
        offsets: &BTreeMap<Partition, i64>,
    ) -> Option<()> {
        self.add_group(member).await?;
        let positions = offsets.iter().map(|(partition, &offset)| {
            let position = TxnOffsetCommitRequestPartition::default()
                .with_partition_index(partition.index)
                .with_committed_offset(offset)
                .with_committed_metadata(Some(text(&self.number.to_string())));
            (partition, position)
        });
        let topics = by_topic(positions).into_iter().map(|(first, positions)| {
            TxnOffsetCommitRequestTopic::default()
                .with_name(topic_name(first))
                .with_partitions(positions)
        });
        let (producer, epoch) = self.identity();
        let question = Question {
            name: "TxnOffsetCommit",
            version: if self.standing.has_epochs { 5 } else { 3 },
            request: TxnOffsetCommitRequest::default()
                .with_transactional_id(self.transactional_id())
                .with_producer_id(producer.into())
                .with_producer_epoch(epoch)
                .with_group_id(member.group_id())
                .with_member_id(member.id.clone())
                .with_generation_id(generation)
                .with_topics(topics.collect()),
            may_repeat: true,
            error_code: |reply| {
                let results = reply.topics.iter().flat_map(|topic| &topic.partitions);
                first_error(results.map(|result| result.error_code))
            },
        };
        let (client, coordinator) = (&mut member.client, &mut member.coordinator);
        let began = client.now();
        let failure = self.standing.ask(client, coordinator, question).await.err();
        for (partition, &offset) in offsets {
            let commit = Commit {
                group: member.group.name.to_owned(),
                partition: partition.clone(),
                offset,
                generation: Some(generation),
                outcome: failure.unwrap_or(Outcome::Done),
                transaction: Some(self.number),
            };
            client.record(began, Event::Commit(commit));
        }
        self.leaders.extend(coordinator.node());
        failure
            .is_none()
            .then(|| self.announce(client, Step::Staged))
    }

    async fn add_group(&mut self, member: &mut Member) -> Option<()> {
        if self.standing.has_epochs {
            return Some(());
        }
        let (producer, epoch) = self.identity();
        let question = Question {
            name: "AddOffsetsToTxn",
            version: 3,
            request: AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.transactional_id())
                .with_producer_id(producer.into())
                .with_producer_epoch(epoch)
                .with_group_id(member.group_id()),
            may_repeat: false,
            error_code: |reply| reply.error_code,
        };
        self.ask(&mut member.client, question).await.ok().map(drop)
    }

    /// True if it is known to have committed.
    pub async fn end(&mut self, client: &mut Client, commits: bool) -> bool {
        let has_epochs = self.standing.has_epochs;
        self.standing.is_spent |= !self.sender.is_idle() && !has_epochs;
        self.sender.give_up(client);
        let began = client.now();
        let result = match !self.standing.is_over && (has_epochs || self.is_open) {
            true => self.send_end(client, commits).await,
            false => Err(Outcome::Failed),
        };
        self.standing.is_spent |= result.is_err();
        let (outcome, name) = match (commits, result) {
            (true, Ok(())) if has_epochs => (Outcome::Done, "transactions committed, KIP-890"),
            (true, Ok(())) => (Outcome::Done, "transactions committed, old protocol"),
            (true, Err(Outcome::Unknown)) => (Outcome::Unknown, "transactions in doubt"),
            (true, Err(_)) => (Outcome::Failed, "transactions refused a commit"),
            (false, Ok(())) => (Outcome::Failed, "transactions aborted"),
            (false, Err(_)) => (Outcome::Failed, "transactions abandoned"),
        };
        client.scene.count(name, 1);
        let transaction = Transaction {
            number: self.number,
            transactional_id: self.id().to_owned(),
            outcome,
        };
        client.record(began, Event::Transaction(transaction));
        outcome == Outcome::Done
    }

    async fn send_end(&mut self, client: &mut Client, commits: bool) -> Result<(), Outcome> {
        let (began, has_epochs) = (client.now(), self.standing.has_epochs);
        let (producer, epoch) = self.identity();
        let question = Question {
            name: "EndTxn",
            version: if has_epochs { 5 } else { 3 },
            request: EndTxnRequest::default()
                .with_transactional_id(self.transactional_id())
                .with_producer_id(producer.into())
                .with_producer_epoch(epoch)
                .with_committed(commits),
            may_repeat: has_epochs,
            error_code: |reply| reply.error_code,
        };
        self.announce(client, Step::Ending);
        let reply = self.ask(client, question).await?;
        self.announce(client, Step::Ended);
        self.standing.renewed = began;
        if has_epochs {
            let next = (reply.producer_id.0, reply.producer_epoch);
            if next.0 == producer && next.1 <= epoch {
                client.complain(format_args!("EndTxn in epoch {epoch} gave {}", next.1));
            }
            self.sender.identify(Some((ProducerId(next.0), next.1)));
        }
        Ok(())
    }

    async fn ask<R: Request + Clone + 'static>(
        &mut self,
        client: &mut Client,
        question: Question<R>,
    ) -> Result<R::Response, Outcome> {
        (self.standing.ask(client, &mut self.coordinator, question)).await
    }

    fn announce(&self, client: &Client, step: Step) {
        if let Some(coordinator) = self.coordinator.node() {
            let leaders = self.leaders.clone();
            client.scene.announce(Cue {
                step,
                coordinator,
                leaders,
            });
        }
    }

    fn identity(&self) -> (i64, i16) {
        let identity = self.sender.identity();
        identity.map_or((-1, -1), |(producer, epoch)| (producer.0, epoch))
    }

    fn transactional_id(&self) -> TransactionalId {
        TransactionalId(text(self.id()))
    }
}

/// Where one partition is at fault, the others only say that they were not attempted.
fn first_error(codes: impl Iterator<Item = i16>) -> i16 {
    let skipped = OperationNotAttempted.code();
    let errors = codes.filter(|code| *code != 0);
    errors.min_by_key(|code| *code == skipped).unwrap_or(0)
}
