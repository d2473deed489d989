//! This node among the others.
//!
//! - `door` and `greeting` are how every link starts, and who is refused.
//! - `seeds` finds the cluster, or founds it.
//! - `roster` keeps one beat going with each node, and tells the shards who is alive.
//! - `dial` and `accept` are the two ends of links, and `announce` spreads who leads.
//! - `upkeep` acts on all that: it registers nodes, ends moves and has damaged replicas rebuilt.
//! - `errands` carries the requests of the admin API and the registry to other nodes.

mod accept;
mod announce;
mod backlog;
mod dial;
mod door;
mod errands;
mod greeting;
mod pending;
mod roster;
mod seeds;
mod upkeep;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use millrace_proto::peer::Desk;
use millrace_proto::peer::{Election, message::Kind};
use millrace_proto::{ClusterId, NodeId, PartitionId, ShardId};
use millrace_shard::env::{Env, Lane, Owned};
use millrace_shard::replicas::Standing;

pub(crate) use self::accept::accept_forever;
pub(crate) use self::announce::announce_forever;
use self::errands::Errands;
pub(crate) use self::errands::run_errand;
pub(crate) use self::greeting::Introduction;
pub(crate) use self::pending::Pending;
pub(crate) use self::roster::{Roster, keep_roster};
pub(crate) use self::seeds::{find_cluster, meet_seeds};
pub(crate) use self::upkeep::{RESERVED_BYTES, keep_up};
use crate::Broker;
use crate::metadata::{Peer, PeerTable};

/// Why the other nodes will not have this one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the node at {by} refused this one: {reason}")]
pub struct Refused {
    pub by: crate::config::Address,
    pub reason: String,
    /// Whether its data directory was a member, and is no longer.
    pub is_retired: bool,
}

pub(crate) struct Cluster {
    own: Introduction,
    /// Used only on shard 0.
    pub roster: Roster,
    errands: Errands,
    /// This shard's outgoing links, each for one process at one address.
    outgoing: RefCell<BTreeMap<NodeId, Owned>>,
    /// The links that it has accepted, by node and that node's shard. A control link has no shard.
    incoming: RefCell<BTreeMap<(NodeId, Option<u32>), Owned>>,
}

impl Cluster {
    pub fn new(own: Introduction) -> Self {
        Self {
            own,
            roster: Roster::default(),
            errands: Errands::default(),
            outgoing: RefCell::default(),
            incoming: RefCell::default(),
        }
    }

    pub fn id(&self) -> ClusterId {
        self.own.cluster.expect("a node that runs has a cluster")
    }

    pub fn own(&self) -> &Introduction {
        &self.own
    }

    pub fn incarnation(&self) -> u64 {
        self.own.node.incarnation
    }

    /// Whether it has a peer port.
    pub fn has_peers(&self) -> bool {
        self.own.node.peer.is_some()
    }
}

/// Gives a shard the newest word on every node, and keeps a link to each that is heard.
fn set_peers<E: Env>(broker: &Rc<Broker<E>>, peers: Arc<PeerTable>) {
    let old = broker.metadata.set_peers(peers.clone());
    let mut outgoing = broker.cluster.outgoing.borrow_mut();
    for &node in old.keys().filter(|node| !peers.contains_key(node)) {
        outgoing.remove(&node);
        broker.replicas.set_standing(node, Standing::Silent, false);
    }
    let target = |peer: &Peer| Some((peer.address.clone().filter(|_| peer.is_heard)?, peer.boot));
    for (&node, peer) in peers.iter() {
        let old = old.get(&node);
        if old.and_then(target) != target(peer) {
            outgoing.remove(&node);
            if let Some((address, boot)) = target(peer) {
                let link = broker.replicas.links().open(node);
                let task = dial::keep_data_link(broker.clone(), link, (node, boot), address);
                outgoing.insert(node, Owned::spawn(&broker.env, Lane::Client, task));
            }
        }
        let was_live = |old: &&Peer| old.standing != Standing::Silent;
        let has_restarted = old
            .filter(was_live)
            .is_some_and(|old| old.boot != peer.boot);
        broker
            .replicas
            .set_standing(node, peer.standing, has_restarted);
    }
}

/// Asks the leaders of these partitions, wherever they are, to hand over to the preferred replicas.
pub(crate) fn elect_preferred<E: Env>(broker: &Broker<E>, ids: impl Iterator<Item = PartitionId>) {
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for id in ids {
        if let Some(leader) = broker.metadata.leader(id) {
            by_leader.entry(leader.node).or_default().push(id);
        }
    }
    for (node, ids) in by_leader {
        if node == broker.config.node_id {
            prefer_here(broker, ids);
        } else {
            let partitions = ids.into_iter().map(PartitionId::store).collect();
            (broker.replicas.links()).send(node, Kind::Election(Election { partitions }));
        }
    }
}

fn prefer_here<E: Env>(broker: &Broker<E>, ids: Vec<PartitionId>) {
    let mut by_shard = BTreeMap::<ShardId, Vec<_>>::new();
    for id in ids {
        by_shard
            .entry(id.shard(broker.mesh.count()))
            .or_default()
            .push(id);
    }
    for (shard, ids) in by_shard {
        broker.mesh.send(shard, |owner| {
            let replicas = owner.replicas.clone();
            (owner.env).spawn(Lane::Client, async move { replicas.prefer(ids).await });
        });
    }
}
