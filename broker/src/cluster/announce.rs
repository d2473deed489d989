//! Telling every shard of every node who leads a partition, and who is in sync.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use millrace_proto::peer::{self, Announcement, message::Kind};
use millrace_proto::{LeaderEpoch, NodeId, PartitionId};
use millrace_shard::env::Env;
use millrace_shard::replicas::Leadership;

use crate::{Broker, group, transaction};

/// Keeps one announcement's work on each shard well under a turn.
const MAX_ANNOUNCED: usize = 1024;

type News = [(PartitionId, Leadership)];

pub(crate) async fn announce_forever<E: Env>(broker: &Rc<Broker<E>>) -> Infallible {
    loop {
        let news = broker.replicas.next_news().await;
        for (id, leadership) in &news {
            tracing::debug!(partition = %id, epoch = %leadership.epoch, in_sync = ?leadership.in_sync, "leadership");
            group::leader_changed(broker, *id);
            transaction::leader_changed(broker, *id);
        }
        if broker.cluster.has_peers() {
            announcements(&news).for_each(|kind| broker.replicas.links().broadcast(&kind));
        }
        for chunk in news.chunks(MAX_ANNOUNCED) {
            spread(broker, chunk.into(), broker.cluster.own().boot);
        }
        broker.env.yield_if_needed().await;
    }
}

pub(super) fn announcements(news: &News) -> impl Iterator<Item = Kind> {
    let encode = |(id, leadership): &(PartitionId, Leadership)| peer::Leadership {
        partition: Some(id.store()),
        epoch: leadership.epoch.0,
        version: leadership.version,
        in_sync: leadership.in_sync.iter().map(|node| node.0).collect(),
    };
    news.chunks(MAX_ANNOUNCED).map(move |chunk| {
        let leaderships = chunk.iter().map(encode).collect();
        Kind::Announcement(Announcement { leaderships })
    })
}

/// Takes an announcement from the process `boot`.
pub(super) fn hear<E: Env>(broker: &Broker<E>, announcement: Announcement, boot: u64) {
    let decode = |heard: peer::Leadership| {
        let leadership = Leadership {
            epoch: LeaderEpoch(heard.epoch),
            version: heard.version,
            in_sync: heard.in_sync.into_iter().map(NodeId).collect(),
        };
        Some((PartitionId::load(&heard.partition?)?, leadership))
    };
    let news = announcement.leaderships.into_iter().filter_map(decode);
    spread(broker, news.collect(), boot);
}

fn spread<E: Env>(broker: &Broker<E>, news: Arc<News>, boot: u64) {
    for shard in broker.shards() {
        let news = news.clone();
        broker.mesh.send(shard, move |broker| {
            broker.metadata.learn(&news, boot, broker.env.now());
        });
    }
}
