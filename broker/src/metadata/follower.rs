//! Turns the committed metadata log into images, and gives each to every shard.
//!
//! Every node has a replica of that log, and reads it whoever leads. A round reads to the end of
//! what has committed here before it publishes, so changes that arrive during a round share the
//! next image.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use millrace_proto::batch::Placed;
use millrace_proto::stored::metadata::record::Change;
use millrace_proto::{Offset, PartitionId, TopicId};
use millrace_shard::env::Env;
use millrace_shard::replicas::{PartitionError, ReadLimit, Watcher};
use millrace_shard::sync::Notify;

use super::reconcile::{self, Scope};
use super::{Image, records};
use crate::Broker;

/// Enough to replay thousands of topics in a read.
const READ_LIMIT: ReadLimit = ReadLimit {
    max_bytes: 1 << 20,
    at_least_one: true,
};

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error(
        "the metadata log cannot be read ({0:?}); `millrace inspect` says what can be salvaged"
    )]
    Unreadable(PartitionError),
    #[error(
        "the metadata batch at offset {0} is not one that this version knows; run the version that wrote it"
    )]
    UnknownRecord(Offset),
    #[error(
        "this data directory belongs to a cluster of {0} nodes; start the node with that cluster's --seeds"
    )]
    NoSeeds(usize),
    #[error("another data directory has taken this node's place in the cluster")]
    Replaced,
}

/// Used only on the shard that holds the metadata group.
#[derive(Default)]
pub(crate) struct Follower {
    /// Every shard's image has the records below this.
    published: Cell<Offset>,
    trust: Cell<Trust>,
    snapshot: Cell<LastSnapshot>,
    work: Rc<Work>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Trust {
    /// The image may be older than one that this node acted on before it restarted.
    #[default]
    Stale,
    Fresh,
    /// The replicas have been made to match it.
    Reconciled,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct LastSnapshot {
    pub offset: Offset,
    pub bytes: usize,
    /// In the batches after it.
    pub later_bytes: usize,
}

#[derive(Default)]
struct Work(Notify);

impl Watcher for Work {
    fn changed(&self, _: PartitionId, _: usize) {
        self.0.notify();
    }
}

impl Follower {
    /// It changes along with the shard's view.
    pub fn published(&self) -> Offset {
        self.published.get()
    }

    /// Says that a record which this process proposed is in the image.
    pub fn trust_image(&self) {
        self.trust.set(Trust::Fresh);
        self.work.0.notify();
    }

    /// It changes along with the shard's view.
    pub fn is_reconciled(&self) -> bool {
        self.trust.get() == Trust::Reconciled
    }

    pub fn last_snapshot(&self) -> LastSnapshot {
        self.snapshot.get()
    }
}

/// Publishes each commit. It ends only if the node cannot go on.
pub(crate) async fn follow<E: Env>(home: &Rc<Broker<E>>) -> MetadataError {
    let follower = &home.follower;
    let _watch = (home.replicas).watch(PartitionId::METADATA, follower.work.clone());
    loop {
        let trust = follower.trust.get();
        let mut round = Round {
            image: home.image(),
            changed: BTreeSet::new(),
        };
        match round.read(home).await {
            // With peers, the replica is yet to come or will be rebuilt.
            Err(MetadataError::Unreadable(_)) if home.cluster.has_peers() => {}
            Err(error) => return error,
            Ok(()) => {}
        }
        let own = round.image.node(home.config.node_id);
        if trust != Trust::Stale && own.is_some_and(|n| n.incarnation != home.cluster.incarnation())
        {
            return MetadataError::Replaced;
        }
        if round.image.nodes().len() > 1 && !home.cluster.has_peers() {
            return MetadataError::NoSeeds(round.image.nodes().len());
        }
        if round.image.offset > follower.published() || trust == Trust::Fresh {
            round.publish(home, trust).await;
        }
        follower.work.0.notified().await;
    }
}

struct Round {
    image: Arc<Image>,
    changed: BTreeSet<TopicId>,
}

impl Round {
    async fn read<E: Env>(&mut self, home: &Broker<E>) -> Result<(), MetadataError> {
        let id = PartitionId::METADATA;
        loop {
            let committed = home.replicas.committed(id);
            let committed = committed.map_err(MetadataError::Unreadable)?;
            // The log is trimmed only up to a snapshot.
            let next = self.image.offset.max(committed.start);
            if next >= committed.end {
                return Ok(());
            }
            match home.replicas.read(id, next, READ_LIMIT).await {
                Err(PartitionError::OffsetOutOfRange) => {}
                read => {
                    for placed in read.map_err(MetadataError::Unreadable)? {
                        self.replay(home, &placed)?;
                        home.env.yield_if_needed().await;
                    }
                }
            }
        }
    }

    fn replay<E: Env>(&mut self, home: &Broker<E>, placed: &Placed) -> Result<(), MetadataError> {
        let changes = records::decode(&placed.batch);
        let changes = changes.ok_or(MetadataError::UnknownRecord(placed.offset))?;
        if let Some(Change::Proposer(proposer)) = changes.first() {
            home.controller.note_committed(proposer.nonce);
        }
        let image = Arc::make_mut(&mut self.image);
        let mut last = home.follower.snapshot.get();
        last.later_bytes += placed.batch.size();
        // What comes before a snapshot may build on records that this node never had.
        let snapshot = changes
            .iter()
            .rposition(|c| matches!(c, Change::Snapshot(_)));
        if snapshot.is_some() {
            self.changed.extend(image.topics().map(|topic| topic.id));
            last = LastSnapshot {
                offset: placed.offset,
                bytes: placed.batch.size(),
                later_bytes: 0,
            };
        }
        home.follower.snapshot.set(last);
        for change in &changes[snapshot.unwrap_or(0)..] {
            self.changed.extend(image.replay(change, &home.config));
        }
        image.offset = placed.next_offset();
        Ok(())
    }

    async fn publish<E: Env>(mut self, home: &Rc<Broker<E>>, trust: Trust) {
        if self.image.altered != home.image().altered {
            (self.changed).extend(self.image.topics().map(|topic| topic.id));
        }
        let scope = match trust {
            Trust::Stale => Scope::NoReplicas,
            Trust::Fresh => Scope::AllReplicas,
            Trust::Reconciled => Scope::Topics(self.changed.into_iter().collect()),
        };
        let installs = home.shards().map(|shard| {
            let (image, scope) = (self.image.clone(), scope.clone());
            let install = move |broker: &Rc<_>| reconcile::install(Rc::clone(broker), image, scope);
            home.mesh.call(shard, install)
        });
        join_all(installs).await;
        home.follower.published.set(self.image.offset);
        if trust == Trust::Fresh {
            home.follower.trust.set(Trust::Reconciled);
        }
        home.metadata.notify();
    }
}
