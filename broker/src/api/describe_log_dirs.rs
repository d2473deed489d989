//! DescribeLogDirs, v1-4: the size of each replica on this node, whose one log directory is its
//! data directory. v4 adds the size of the volume, and its free space.
//!
//! Null asks for every replica. One that is not here is left out, and none is answered twice.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::rc::Rc;

use futures::future::join_all;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use millrace_proto::PartitionId;
use millrace_shard::env::Env;
use millrace_storage::disk::Disk;

use super::Call;
use crate::Broker;

/// Kafka's mark for a volume that cannot say.
const UNKNOWN_BYTES: i64 = -1;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    _: Call,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let image = broker.image();
    let wanted: BTreeSet<PartitionId> = match &request.topics {
        None => image.partitions().map(|(id, _)| id).collect(),
        Some(asked) => (asked.iter())
            .filter_map(|asked| Some((image.topic(&asked.topic)?, &asked.partitions)))
            .flat_map(|(topic, indexes)| indexes.iter().filter_map(|&i| topic.partition_id(i)))
            .collect(),
    };
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (id, bytes) in sizes(&broker, wanted).await {
        let topic = image.topic_by_id(id.topic).expect("the image gave the id");
        // The lag is 0: a log holds all that its replica knows to be committed.
        let partition = DescribeLogDirsPartition::default()
            .with_partition_index(id.index)
            .with_partition_size(signed(bytes));
        by_name.entry(&topic.name).or_default().push(partition);
    }
    let topics = by_name.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default()
            .with_name(name.clone())
            .with_partitions(partitions)
    });
    let (disk, dir) = (broker.env.disk(), &broker.config.data_dir);
    let result = DescribeLogDirsResult::default()
        .with_log_dir(dir.to_string_lossy().into_owned().into())
        .with_topics(topics.collect())
        .with_total_bytes(disk.total_bytes(dir).await.map_or(UNKNOWN_BYTES, signed))
        .with_usable_bytes(disk.free_bytes(dir).await.map_or(UNKNOWN_BYTES, signed));
    DescribeLogDirsResponse::default().with_results(vec![result])
}

/// Of those partitions that have a replica on this node.
async fn sizes<E: Env>(
    broker: &Broker<E>,
    wanted: BTreeSet<PartitionId>,
) -> BTreeMap<PartitionId, u64> {
    let mut shares = vec![Vec::new(); broker.mesh.count()];
    for id in wanted {
        shares[id.shard(broker.mesh.count()).0].push(id);
    }
    let calls = broker.shards().zip(shares).map(|(shard, ids)| {
        broker.mesh.call(shard, move |broker| {
            let size = |id| Some((id, broker.replicas.size_bytes(id)?));
            ready(Vec::from_iter(ids.into_iter().filter_map(size)))
        })
    });
    join_all(calls).await.into_iter().flatten().collect()
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}
