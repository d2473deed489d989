//! A shard's own copy of the newest image, of which nodes are alive, and of who leads each partition.
//!
//! Leaders are not in the metadata log. Each announces itself to every shard of every node, and the
//! highest epoch wins. An announcement counts for as long as the process that made it is heard.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::{ClusterId, IdMap, Instant, LeaderEpoch, NodeId, PartitionId, TopicId};
use millrace_shard::replicas::{Leadership, Standing};
use millrace_shard::sync::{Notified, Notify};
use smallvec::SmallVec;

use super::{Image, MAX_VOTERS, Node, Partition};
use crate::config::Address;

/// News of a topic may come before the topic does. If that has not come in this long, it is gone.
const UNKNOWN_TOPIC_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub node: NodeId,
    pub epoch: LeaderEpoch,
    /// The leader first.
    pub in_sync: SmallVec<[NodeId; 4]>,
}

/// Every node that this one knows of, itself included.
pub type PeerTable = BTreeMap<NodeId, Peer>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// None for this node.
    pub address: Option<Address>,
    /// Names its process, or is 0.
    pub boot: u64,
    /// Whether its beats arrive. Its standing also needs ours to.
    pub is_heard: bool,
    pub standing: Standing,
}

pub struct View {
    image: RefCell<Arc<Image>>,
    /// Whether the image is known to be no older than this process.
    is_fresh: Cell<bool>,
    peers: RefCell<Arc<PeerTable>>,
    leaders: RefCell<IdMap<TopicId, TopicLeaders>>,
    changed: Notify,
}

#[derive(Default)]
struct TopicLeaders {
    /// With the boot id of the process that announced it.
    by_index: BTreeMap<i32, (Leadership, u64)>,
    heard_at: Instant,
}

impl View {
    pub fn new(cluster_id: ClusterId) -> Self {
        Self {
            image: RefCell::new(Arc::new(Image::empty(cluster_id))),
            is_fresh: Cell::new(false),
            peers: RefCell::default(),
            leaders: RefCell::default(),
            changed: Notify::default(),
        }
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    pub fn peers(&self) -> Arc<PeerTable> {
        self.peers.borrow().clone()
    }

    pub fn is_live(&self, node: NodeId) -> bool {
        (self.peers.borrow().get(&node)).is_some_and(|peer| peer.standing != Standing::Silent)
    }

    pub fn is_process_live(&self, node: NodeId, boot: u64) -> bool {
        self.is_live(node) && self.peers.borrow()[&node].boot == boot
    }

    pub fn is_fresh(&self) -> bool {
        self.is_fresh.get()
    }

    /// The nodes that clients are told of: the live ones. A node that is cut off from a majority
    /// cannot tell which those are, and names all, so that its clients can find their way out.
    pub fn listed_nodes<'a>(&self, image: &'a Image) -> Vec<&'a Node> {
        let voters = image.quorum().into_iter().flat_map(Partition::nodes);
        let (live, silent): (Vec<_>, Vec<_>) =
            voters.take(MAX_VOTERS).partition(|&n| self.is_live(n));
        let is_listed = |node: &&Node| live.len() <= silent.len() || self.is_live(node.id);
        image.nodes().filter(is_listed).collect()
    }

    pub fn leader(&self, id: PartitionId) -> Option<Leader> {
        let leaders = self.leaders.borrow();
        let (leadership, boot) = leaders.get(&id.topic)?.by_index.get(&id.index)?;
        let node = *leadership.in_sync.first()?;
        self.is_process_live(node, *boot).then(|| Leader {
            node,
            epoch: leadership.epoch,
            in_sync: leadership.in_sync.clone(),
        })
    }

    /// Ends after a change to anything here.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub(super) fn notify(&self) {
        self.changed.notify();
    }

    /// Waits until each partition of a topic has had a leader with its live replicas in sync, or
    /// the topic is not in the image.
    pub async fn all_led(&self, topic: TopicId) {
        for index in 0.. {
            let id = PartitionId { topic, index };
            loop {
                let image = self.image();
                let Some(partition) = image.partition(id) else {
                    return;
                };
                let mut live = partition.nodes().filter(|&node| self.is_live(node));
                if (self.leader(id)).is_some_and(|l| live.all(|node| l.in_sync.contains(&node))) {
                    break;
                }
                self.changed().await;
            }
        }
    }

    pub fn install(&self, image: Arc<Image>, is_fresh: bool, now: Instant) {
        self.is_fresh.set(is_fresh);
        let old = self.image.replace(image.clone());
        self.leaders.borrow_mut().retain(|&topic, leaders| {
            let may_come = !is_fresh || now.since(leaders.heard_at) < UNKNOWN_TOPIC_LIFE;
            topic == PartitionId::METADATA.topic
                || image.topic_by_id(topic).is_some()
                || (may_come && old.topic_by_id(topic).is_none())
        });
        self.notify();
    }

    /// Returns the table that it replaces.
    pub fn set_peers(&self, peers: Arc<PeerTable>) -> Arc<PeerTable> {
        self.notify();
        self.peers.replace(peers)
    }

    /// Takes an announcement from the process `boot`.
    pub fn learn(&self, announced: &[(PartitionId, Leadership)], boot: u64, now: Instant) {
        let mut leaders = self.leaders.borrow_mut();
        for (id, new) in announced {
            let topic = leaders.entry(id.topic).or_default();
            topic.heard_at = now;
            let known = topic.by_index.get(&id.index);
            if known.is_none_or(|(old, _)| (old.epoch, old.version) < (new.epoch, new.version)) {
                topic.by_index.insert(id.index, (new.clone(), boot));
            }
        }
        self.notify();
    }
}
