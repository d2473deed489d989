//! Getting commands' records into the metadata log, from any node.
//!
//! The node decides its waiting commands on its own image, and asks the log's leader to append the
//! records at exactly that image's offset. Then it reads what the log has there. If that is its own
//! batch, the decisions were made on the newest state, and stand. If not, it decides again. So a
//! request needs no reply and may be repeated, and only records ever pass between nodes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use kafka_protocol::ResponseError;
use millrace_proto::batch::Batch;
use millrace_proto::peer::{Proposal, message::Kind};
use millrace_proto::stored::metadata::{Proposer, record::Change};
use millrace_proto::{Instant, NodeId, Offset, PartitionId};
use millrace_shard::env::{Env, timeout};
use millrace_shard::mesh::Reply;
use millrace_shard::replicas::{Append, Terms};
use millrace_shard::sync::Notify;

use super::machine::Machine;
use super::{Command, Refusal};
use crate::Broker;
use crate::metadata::records;

/// A command that has not been settled in this long is given up.
const PATIENCE: Duration = Duration::from_secs(10);
const RESEND: Duration = Duration::from_millis(250);
/// The leader sees each commit first and would win every race, so it leaves this long to others.
const COURTESY: Duration = Duration::from_millis(10);
/// Past this, a batch takes no more requests.
const BATCH_BYTES: usize = 256 << 10;
/// Requests that wait their turn.
const MAX_JOBS: usize = 10_000;

/// Used only on the shard that holds the metadata group.
#[derive(Default)]
pub(crate) struct Controller {
    /// Each with its deadline, oldest first.
    jobs: RefCell<VecDeque<(Instant, Box<dyn Job>)>>,
    queued: Notify,
    /// The nonce of the batch in flight, until the log shows it.
    awaited: Cell<Option<u64>>,
    /// Whether another node has sent a batch since this one's last.
    is_contested: Cell<bool>,
}

/// One request's commands, whatever their type.
trait Job {
    fn decide(&mut self, machine: &mut Machine, random: &mut dyn FnMut() -> u64) -> Vec<Change>;
    fn finish(self: Box<Self>);
    fn give_up(self: Box<Self>, reason: &str);
}

type Outcomes<C> = Vec<Result<<C as Command>::Reply, Refusal>>;

struct Commands<C: Command> {
    commands: Vec<C>,
    outcomes: Outcomes<C>,
    reply: Reply<Outcomes<C>>,
}

impl<C: Command> Job for Commands<C> {
    fn decide(&mut self, machine: &mut Machine, random: &mut dyn FnMut() -> u64) -> Vec<Change> {
        let mut all = Vec::new();
        let decide = |command: &C| {
            let (changes, reply) = machine.propose(command.clone(), random)?;
            all.extend(changes);
            Ok(reply)
        };
        self.outcomes = self.commands.iter().map(decide).collect();
        all
    }

    fn finish(self: Box<Self>) {
        self.reply.send(self.outcomes);
    }

    fn give_up(self: Box<Self>, reason: &str) {
        let refusal = |_| Err(Refusal::new(ResponseError::RequestTimedOut, reason));
        self.reply.send(self.commands.iter().map(refusal).collect());
    }
}

impl Controller {
    pub(super) fn enqueue<C: Command>(
        &self,
        commands: Vec<C>,
        reply: Reply<Outcomes<C>>,
        now: Instant,
    ) {
        let job = Box::new(Commands {
            commands,
            outcomes: Vec::new(),
            reply,
        });
        if self.jobs.borrow().len() >= MAX_JOBS {
            return job.give_up("Too many changes to the metadata are waiting.");
        }
        self.jobs.borrow_mut().push_back((now + PATIENCE, job));
        self.queued.notify();
    }

    /// Takes the nonce of a batch that the log has committed.
    pub fn note_committed(&self, nonce: u64) {
        if self.awaited.get() == Some(nonce) {
            self.awaited.set(None);
        }
    }
}

pub(crate) fn live_nodes<E: Env>(broker: &Broker<E>) -> BTreeSet<NodeId> {
    let peers = broker.metadata.peers();
    let nodes = peers.keys().copied();
    nodes
        .filter(|&node| broker.metadata.is_live(node))
        .collect()
}

pub(crate) async fn propose_forever<E: Env>(home: &Broker<E>) -> Infallible {
    let controller = &home.controller;
    // A machine whose last batch has committed, and so need not be built again.
    let mut kept: Option<Machine> = None;
    loop {
        let oldest = controller.jobs.borrow().front().map(|(due, _)| *due);
        let Some(deadline) = oldest else {
            controller.queued.notified().await;
            continue;
        };
        if deadline <= home.env.now() {
            let (_, job) = controller
                .jobs
                .borrow_mut()
                .pop_front()
                .expect("it is there");
            job.give_up("The metadata group has no leader that this node can reach. The change may yet take effect.");
            continue;
        }
        if controller.is_contested.take() {
            home.env.sleep_until(home.env.now() + COURTESY).await;
        }
        let image = home.image();
        let offset = image.offset;
        let current = kept.take().filter(|machine| machine.image.offset == offset);
        let mut machine =
            current.unwrap_or_else(|| Machine::new(home.config.clone(), (*image).clone()));
        machine.live = live_nodes(home);
        let (batch, job_count) = decide(home, &mut machine);
        machine.image.offset = offset + batch.offset_count();

        let is_decided = timeout(&home.env, deadline, offer(home, offset, batch)).await;
        if is_decided.is_some() && controller.awaited.get().is_none() {
            // The image that has the batch may still be on its way to the shards.
            while home.follower.published() < machine.image.offset {
                home.metadata.changed().await;
            }
            let done: Vec<_> = controller.jobs.borrow_mut().drain(..job_count).collect();
            done.into_iter().for_each(|(_, job)| job.finish());
            kept = Some(machine);
        }
    }
}

/// The batch for the oldest jobs, and how many those are.
fn decide<E: Env>(home: &Broker<E>, machine: &mut Machine) -> (Batch, usize) {
    let nonce = home.env.random();
    home.controller.awaited.set(Some(nonce));
    let mut changes = vec![Change::Proposer(Proposer { nonce })];
    let (mut bytes, mut job_count) = (0, 0);
    for (_, job) in home.controller.jobs.borrow_mut().iter_mut() {
        let decided = job.decide(machine, &mut || home.env.random());
        bytes += decided.iter().map(Change::encoded_len).sum::<usize>();
        changes.extend(decided);
        job_count += 1;
        if bytes >= BATCH_BYTES {
            break;
        }
    }
    (records::encode(changes, home.env.wall_clock()), job_count)
}

/// Sends the batch to whoever leads, until the log has some batch at `offset`.
async fn offer<E: Env>(home: &Broker<E>, offset: Offset, batch: Batch) {
    let leader = || {
        home.metadata
            .leader(PartitionId::METADATA)
            .map(|l| (l.node, l.epoch))
    };
    let is_open = || home.follower.published() <= offset;
    while is_open() {
        let sent_to = leader();
        let proposal = Proposal {
            offset: offset.0,
            batch: batch.bytes().clone(),
        };
        match sent_to {
            Some((node, _)) if node == home.config.node_id => append(home, proposal),
            Some((node, _)) => _ = home.replicas.links().send(node, Kind::Proposal(proposal)),
            None => {}
        }
        let news = async {
            while is_open() && leader() == sent_to {
                home.metadata.changed().await;
            }
        };
        timeout(&home.env, home.env.now() + RESEND, news).await;
    }
}

/// Takes another node's batch.
pub(crate) fn append_proposal<E: Env>(home: &Broker<E>, proposal: Proposal) {
    home.controller.is_contested.set(true);
    append(home, proposal);
}

/// Appends the batch, if this node leads and the log ends where the batch expects.
fn append<E: Env>(home: &Broker<E>, proposal: Proposal) {
    let batch = Batch::new(proposal.batch).filter(Batch::crc_matches);
    // No node could read past a record that it does not know.
    let Some(batch) = batch.filter(|batch| records::decode(batch).is_some()) else {
        return tracing::warn!("a peer proposed metadata that this version cannot read");
    };
    let append = Append {
        batch,
        shares_buffer: true,
        follows_refusal: false,
        terms: Terms::At(Offset(proposal.offset)),
    };
    // The proposer reads the outcome from the log.
    drop(home.replicas.append(PartitionId::METADATA, append));
}
