//! One scrape: shard 0 gathers every shard's figures, and hands them to the encoder's thread.

use std::rc::Rc;
use std::sync::Arc;

use millrace_proto::PartitionId;
use millrace_shard::env::Env;
use millrace_shard::replicas::Standing;

use super::lag::{Lags, lags, topics_read};
use super::survey::{Survey, survey};
use super::{encoder, ends, families, in_turn, on_every_shard};
use crate::config::Config;
use crate::metadata::Image;
use crate::{Broker, registry};

/// All that a page is made of, but for what the kernel knows.
pub(super) struct Findings {
    pub config: Arc<Config>,
    pub image: Arc<Image>,
    pub shards: Vec<Survey>,
    pub lags: Vec<Lags>,
    pub nodes_down: usize,
    pub has_metadata_leader: bool,
    pub is_disk_full: bool,
    pub is_disk_stalled: bool,
    pub registry: registry::Figures,
}

/// The page, in Prometheus's text format. None if the node is stopping.
pub(crate) async fn scrape<E: Env>(home: &Rc<Broker<E>>) -> Option<Vec<u8>> {
    let this = home.clone();
    let work = async move {
        let findings = gather(&this).await?;
        encoder::encode(move |page| families::write(page, findings)).await
    };
    in_turn(home, &home.metrics.scrape_turn, work).await
}

async fn gather<E: Env>(home: &Broker<E>) -> Option<Findings> {
    let image = home.image();
    let topics = on_every_shard(home, topics_read).await?;
    let ends = Arc::new(ends::gather(home, &image, topics.into_iter().flatten()).await?);
    let (for_lags, for_surveys) = (image.clone(), image.clone());
    let lags = on_every_shard(home, move |there| lags(there, for_lags, ends)).await?;
    let shards = on_every_shard(home, move |there| survey(there, for_surveys)).await?;
    let (view, trouble) = (&home.metadata, home.cluster.roster.trouble());
    Some(Findings {
        config: home.config.clone(),
        shards,
        lags,
        nodes_down: image.nodes().filter(|node| !view.is_live(node.id)).count(),
        has_metadata_leader: view.leader(PartitionId::METADATA).is_some(),
        is_disk_full: trouble == Some(Standing::Full),
        is_disk_stalled: trouble == Some(Standing::Unfit),
        registry: home.registry.figures(),
        image,
    })
}
