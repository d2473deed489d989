//! Who is alive. Shard 0 keeps one control link to each other node, with a beat ten times a second.
//!
//! A node is live while its beats arrive and say that ours do, so both ends of a one-way fault see
//! it. The end of its link means that at once. Beats stop while any shard is stuck, because a
//! sleeping group has nothing else to go by.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::peer::Beat;
use millrace_proto::{Instant, NodeId, Offset, PartitionId, ReplicaId};
use millrace_shard::env::{Env, Lane, Owned, timeout};
use millrace_shard::replicas::Standing;
use millrace_shard::sync::Notify;

use super::{Introduction, Refused, dial, set_peers};
use crate::Broker;
use crate::config::Address;
use crate::metadata::{Image, Node, Peer, PeerTable, adopt_metadata_replica};

pub(super) const BEAT: Duration = Duration::from_millis(100);
/// A node is not heard once its last beat is this old.
const SILENCE: Duration = Duration::from_secs(1);
/// Beats stop when the shards have not all answered for this long.
const STUCK: Duration = Duration::from_secs(2);
/// A node that is not in the metadata is forgotten after this long without a word.
const STRANGER_LIFE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Roster {
    entries: RefCell<BTreeMap<NodeId, Entry>>,
    /// Whether the node serves clients, and is not stopping.
    pub is_serving: Cell<bool>,
    /// As the image had it at the last review, so that a change is logged once.
    is_in_maintenance: Cell<bool>,
    /// When the shards last all answered, and the standing that trouble with a disk leaves.
    pub(super) checked: Cell<(Instant, Option<Standing>)>,
    /// This node's replica of the metadata group, if that is damaged.
    pub(super) damaged_metadata: Cell<Option<ReplicaId>>,
    /// How many of this node's replicas were damaged when the shards last answered.
    pub damaged_replicas: Cell<usize>,
    expelled: RefCell<Option<Refused>>,
    /// There is something for the roster's task to look at.
    stirred: Notify,
    /// The next beats will say something new.
    pub(super) changed: Notify,
}

struct Entry {
    node: Node,
    boot: u64,
    /// Names its control link to us, while there is one.
    link: Option<u64>,
    beat: Option<Beat>,
    heard_at: Instant,
    /// Our control link to it.
    dialler: Option<(Address, Owned)>,
}

impl Entry {
    fn beat(&self, now: Instant) -> Option<&Beat> {
        (self.beat.as_ref()).filter(|_| now.since(self.heard_at) < SILENCE)
    }

    fn peer(&self, now: Instant) -> Peer {
        Peer {
            address: self.node.peer.clone(),
            boot: self.boot,
            is_heard: self.beat(now).is_some(),
            standing: match self.beat(now).filter(|beat| beat.hears_you) {
                None => Standing::Silent,
                Some(beat) if beat.fit => Standing::Fit,
                Some(beat) if beat.full => Standing::Full,
                Some(_) => Standing::Unfit,
            },
        }
    }
}

impl Roster {
    pub fn stir(&self) {
        self.stirred.notify();
    }

    /// Takes second-hand word of a node, which what that node says itself overrides.
    pub(super) fn introduce(&self, node: &Node, now: Instant) {
        let mut entries = self.entries.borrow_mut();
        let entry = entries.entry(node.id).or_insert_with(|| Entry {
            node: node.clone(),
            boot: 0,
            link: None,
            beat: None,
            heard_at: now,
            dialler: None,
        });
        if entry.beat(now).is_none() && entry.link.is_none() {
            entry.node = node.clone();
        }
    }

    pub(super) fn link_opened(&self, who: &Introduction, link: u64, now: Instant) {
        self.introduce(&who.node, now);
        let mut entries = self.entries.borrow_mut();
        let entry = entries.get_mut(&who.node.id).expect("it was introduced");
        entry.beat.take_if(|_| entry.boot != who.boot);
        (entry.node, entry.boot, entry.link) = (who.node.clone(), who.boot, Some(link));
        self.stir();
    }

    /// Takes a link's next beat, or with none its end. Returns whether the link is still wanted.
    pub(super) fn hear(&self, node: NodeId, link: u64, beat: Option<Beat>, now: Instant) -> bool {
        let mut entries = self.entries.borrow_mut();
        let Some(entry) = entries.get_mut(&node).filter(|e| e.link == Some(link)) else {
            return false;
        };
        let before = entry.peer(now);
        entry.link = beat.and(entry.link);
        (entry.beat, entry.heard_at) = (beat, now);
        if entry.peer(now) != before {
            self.stir();
        }
        true
    }

    pub(super) fn expel(&self, refused: Refused) {
        self.expelled.replace(Some(refused));
        self.stir();
    }

    /// The nodes that are heard, each with its last beat.
    pub(super) fn heard(&self, now: Instant) -> Vec<(Node, Beat)> {
        let entries = self.entries.borrow();
        let heard = entries
            .values()
            .filter_map(|e| Some((e.node.clone(), *e.beat(now)?)));
        heard.collect()
    }

    /// Where each heard node's metadata log ends, and how long ago it said so.
    pub fn metadata_offsets(&self, now: Instant) -> BTreeMap<NodeId, (Offset, Duration)> {
        let entries = self.entries.borrow();
        let end = |(&node, entry): (&NodeId, &Entry)| {
            Some((
                node,
                (
                    Offset(entry.beat(now)?.metadata_offset),
                    now.since(entry.heard_at),
                ),
            ))
        };
        entries.iter().filter_map(end).collect()
    }

    /// `Full` or `Unfit`, while its disk is full or has stalled.
    pub fn trouble(&self) -> Option<Standing> {
        self.checked.get().1
    }

    fn standing(&self, is_in_maintenance: bool) -> Standing {
        match self.trouble() {
            Some(troubled) => troubled,
            None if self.is_serving.get() && !is_in_maintenance => Standing::Fit,
            None => Standing::Unfit,
        }
    }
}

/// What to tell a node now, unless a shard is stuck.
pub(super) fn beat_for<E: Env>(home: &Broker<E>, node: NodeId) -> Option<Beat> {
    let (roster, image, now) = (&home.cluster.roster, home.image(), home.env.now());
    let replica = image.quorum().and_then(|quorum| quorum.replica_on(node));
    let committed = home.replicas.committed(PartitionId::METADATA);
    let standing = roster.standing(image.is_in_maintenance(home.config.node_id));
    (now.since(roster.checked.get().0) < STUCK).then(|| Beat {
        hears_you: (roster.entries.borrow().get(&node)).is_some_and(|e| e.beat(now).is_some()),
        fit: standing == Standing::Fit,
        full: standing == Standing::Full,
        your_incarnation: image.node(node).map_or(0, |node| node.incarnation),
        your_metadata_replica: replica.unwrap_or_default().0,
        metadata_offset: committed.map_or(0, |committed| committed.end.0),
        damaged_metadata_replica: roster.damaged_metadata.get().unwrap_or_default().0,
    })
}

/// Starts the replica of the metadata group that a beat names, if it speaks of this data directory.
pub(super) fn take_welcome<E: Env>(home: &Broker<E>, beat: &Beat) {
    let replica = ReplicaId(beat.your_metadata_replica);
    if beat.your_incarnation == home.cluster.incarnation() && replica != ReplicaId(0) {
        adopt_metadata_replica(home, replica, Vec::new());
    }
}

/// Keeps every shard's table of peers true. It ends only if the cluster has retired this node.
pub(crate) async fn keep_roster<E: Env>(home: &Rc<Broker<E>>) -> Refused {
    let (env, roster) = (&home.env, &home.cluster.roster);
    loop {
        if let Some(refused) = roster.expelled.take() {
            return refused;
        }
        let peers = Arc::new(review(home, &home.image()));
        let old = home.metadata.peers();
        if peers != old {
            log_changes(&old, &peers);
            for shard in home.shards() {
                let peers = peers.clone();
                home.mesh.send(shard, |broker| set_peers(broker, peers));
            }
            roster.changed.notify();
        }
        match home.cluster.has_peers() {
            true => _ = timeout(env, env.now().next_round(BEAT), roster.stirred.notified()).await,
            false => roster.stirred.notified().await,
        }
    }
}

fn review<E: Env>(home: &Rc<Broker<E>>, image: &Image) -> PeerTable {
    let (roster, own, now) = (&home.cluster.roster, home.cluster.own(), home.env.now());
    roster.entries.borrow_mut().retain(|&id, entry| {
        let is_known = image.node(id).is_some() || now.since(entry.heard_at) < STRANGER_LIFE;
        is_known && id != own.node.id && !image.retired.contains(&entry.node.incarnation)
    });
    for node in image.nodes().filter(|node| node.id != own.node.id) {
        if !roster.entries.borrow().contains_key(&node.id) {
            roster.introduce(node, now);
        }
    }
    let mut peers = PeerTable::new();
    for (&id, entry) in roster.entries.borrow_mut().iter_mut() {
        if entry.dialler.as_ref().map(|(address, _)| address) != entry.node.peer.as_ref() {
            entry.dialler = entry.node.peer.clone().map(|address| {
                let task = dial::keep_control_link(home.clone(), id, address.clone());
                (address, Owned::spawn(&home.env, Lane::Client, task))
            });
        }
        peers.insert(id, entry.peer(now));
    }
    let is_in_maintenance = image.is_in_maintenance(own.node.id);
    match (
        roster.is_in_maintenance.replace(is_in_maintenance),
        is_in_maintenance,
    ) {
        (false, true) => tracing::info!("this node is in maintenance, and gives up its leadership"),
        (true, false) => tracing::info!("this node's maintenance has ended"),
        _ => {}
    }
    let itself = Peer {
        address: None,
        boot: own.boot,
        is_heard: false,
        standing: roster.standing(is_in_maintenance),
    };
    peers.insert(own.node.id, itself);
    peers
}

fn log_changes(old: &PeerTable, new: &PeerTable) {
    let is_live = |peer: &Peer| peer.standing != Standing::Silent;
    for (node, peer) in new.iter().filter(|(_, peer)| peer.address.is_some()) {
        match (old.get(node).is_some_and(is_live), is_live(peer)) {
            (false, true) => tracing::info!(%node, "a node is up"),
            (true, false) => tracing::warn!(%node, "a node is down or cut off"),
            _ => {}
        }
    }
}
