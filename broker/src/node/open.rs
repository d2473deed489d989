//! From the data directory to every shard's recovered logs.
//!
//! Shard 0 claims the directory, and finds the cluster if that is empty. Then each shard reads its
//! checkpoint and journal, changing nothing. If any is damaged and the node has peers enough to be
//! rebuilt, it leaves its data where it is and starts again as though it had been wiped.

use futures::channel::{mpsc, oneshot};
use futures::future::Shared;
use futures::{FutureExt, StreamExt};
use millrace_proto::{ClusterId, ShardId};
use millrace_shard::env::Env;
use millrace_storage::{Home, Identity, Layout, Recovered, StorageError};

use super::{Addresses, NodeError, Phase, from_shard_0};
use crate::cluster::{Introduction, find_cluster};
use crate::config::Config;
use crate::controller::{HOME, random_id};
use crate::metadata::{Endpoint, Node, NodeState};

/// With fewer, the others are no majority, and cannot take a node back that has lost its data.
const SEEDS_TO_REBUILD: usize = 3;

#[derive(Clone)]
pub(super) struct Claimed {
    pub layout: Layout,
    pub own: Introduction,
}

/// One shard's part in opening the node.
pub(super) enum Opener {
    Lead {
        claimed: oneshot::Sender<Claimed>,
        reports: mpsc::UnboundedReceiver<Result<(), StorageError>>,
        /// Has another directory, if the first was damaged.
        verdict: oneshot::Sender<Option<Claimed>>,
    },
    Other {
        claimed: Shared<oneshot::Receiver<Claimed>>,
        report: mpsc::UnboundedSender<Result<(), StorageError>>,
        verdict: Shared<oneshot::Receiver<Option<Claimed>>>,
    },
}

/// In the order of the shards.
pub(super) fn openers(shard_count: usize) -> Vec<Opener> {
    let ((claimed, on_claimed), (verdict, on_verdict)) = (oneshot::channel(), oneshot::channel());
    let (on_claimed, on_verdict) = (on_claimed.shared(), on_verdict.shared());
    let (report, reports) = mpsc::unbounded();
    let other = |_| Opener::Other {
        claimed: on_claimed.clone(),
        report: report.clone(),
        verdict: on_verdict.clone(),
    };
    let lead = Opener::Lead {
        claimed,
        reports,
        verdict,
    };
    [lead]
        .into_iter()
        .chain((1..shard_count).map(other))
        .collect()
}

pub(super) struct Opening<'a, E: Env> {
    pub env: &'a E,
    pub config: &'a Config,
    pub addresses: &'a Addresses,
    /// Shard 0's, on the peer port.
    pub listener: Option<&'a E::Listener>,
    pub watcher: &'a dyn Fn(Phase),
}

impl<E: Env> Opening<'_, E> {
    pub async fn open(
        &self,
        shard: ShardId,
        opener: Opener,
    ) -> Result<(Claimed, Recovered), NodeError> {
        let disk = self.env.disk();
        // A shard that has stopped needs to be told nothing.
        let (claimed, recovered, verdict) = match opener {
            Opener::Lead {
                claimed: tell,
                reports,
                verdict: tell_verdict,
            } => {
                let claimed = self.claim().await?;
                _ = tell.send(claimed.clone());
                let recovered = claimed.layout.recover(&disk, HOME).await;
                let reports: Vec<_> = reports.collect().await;
                let faults = reports.iter().filter_map(|report| report.as_ref().err());
                let verdict = match recovered.as_ref().err().into_iter().chain(faults).next() {
                    Some(fault) => Some(self.start_again(fault.clone()).await?),
                    None => None,
                };
                _ = tell_verdict.send(verdict.clone());
                (claimed, recovered, verdict)
            }
            Opener::Other {
                claimed,
                report,
                verdict,
            } => {
                let claimed = from_shard_0(claimed).await;
                let recovered = claimed.layout.recover(&disk, shard).await;
                _ = report.unbounded_send(recovered.as_ref().map(drop).map_err(Clone::clone));
                drop(report);
                (claimed, recovered, from_shard_0(verdict).await)
            }
        };
        match verdict {
            None => Ok((claimed, recovered?)),
            Some(claimed) => {
                let recovered = claimed.layout.recover(&disk, shard).await?;
                Ok((claimed, recovered))
            }
        }
    }

    async fn claim(&self) -> Result<Claimed, NodeError> {
        let home = Home::find(&self.env.disk(), &self.config.data_dir).await?;
        let mut own = self.introduction();
        if home.is_new && self.addresses.peer.is_some() {
            let listener = self.listener.filter(|_| home.rebuilds == 0);
            (self.watcher)(Phase::Seeking);
            own.cluster = find_cluster((self.env, self.config), &own, listener).await?;
        }
        match self.prepare(&home, own).await {
            Err(fault) => self.start_again(fault).await,
            Ok(claimed) => Ok(claimed),
        }
    }

    async fn start_again(&self, fault: StorageError) -> Result<Claimed, NodeError> {
        let (disk, root) = (self.env.disk(), &self.config.data_dir);
        if !fault.is_damage() || self.config.seeds.len() < SEEDS_TO_REBUILD {
            return Err(fault.into());
        }
        tracing::error!("{fault}");
        let mut own = self.introduction();
        (self.watcher)(Phase::Seeking);
        own.cluster = find_cluster((self.env, self.config), &own, None).await?;
        let home = Home::find(&disk, root).await?.abandon(&disk, root).await?;
        tracing::warn!(
            dir = ?home.path,
            "the node starts again in a new directory, and is rebuilt from its peers; the rest of the data directory is no longer used, and may be deleted once no partition needs it"
        );
        Ok(self.prepare(&home, own).await?)
    }

    /// A new directory takes its identity from `own`, and an old one gives it.
    async fn prepare(&self, home: &Home, mut own: Introduction) -> Result<Claimed, StorageError> {
        (self.watcher)(Phase::Recovering);
        let found = || ClusterId(random_id(&mut || self.env.random()));
        let identity = Identity {
            cluster: own.cluster.unwrap_or_else(found),
            node: own.node.id,
            incarnation: own.node.incarnation,
            founder: own.cluster.is_none(),
        };
        let disk = self.env.disk();
        let layout =
            millrace_storage::prepare(&disk, &home.path, identity, own.shard_count).await?;
        own.cluster = Some(layout.identity().cluster);
        own.node.incarnation = layout.identity().incarnation;
        Ok(Claimed { layout, own })
    }

    fn introduction(&self) -> Introduction {
        let config = self.config;
        let listeners = config.listeners.iter().zip(&self.addresses.listeners);
        let endpoints = listeners.map(|(listener, (_, advertised))| Endpoint {
            listener: listener.name.clone(),
            host: advertised.host.clone().into(),
            port: advertised.port,
        });
        Introduction {
            cluster: None,
            node: Node {
                id: config.node_id,
                endpoints: endpoints.collect(),
                rack: config.rack.clone().map(Into::into),
                incarnation: self.env.random().max(1),
                peer: self.addresses.peer.as_ref().map(|(_, told)| told.clone()),
                state: NodeState::Active,
                is_in_maintenance: false,
            },
            boot: self.env.random().max(1),
            shard_count: config.shards,
        }
    }
}
