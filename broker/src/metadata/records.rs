//! The metadata log's batches, and the records that state a whole image.

use bytes::Bytes;
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::stored::metadata::{self as stored, Record, record::Change};
use millrace_proto::{NodeId, PartitionId, Timestamp, TopicId};
use millrace_shard::replicas::Origin;
use prost::Message;
use uuid::Uuid;

use super::{Image, Partition};
use crate::config::Overrides;

pub(crate) fn encode(changes: Vec<Change>, now: Timestamp) -> Batch {
    let mut batch = BatchBuilder::new(Codec::None);
    for change in changes {
        let record = Record {
            change: Some(change),
        };
        batch.push(now, None, Some(&record.encode_to_vec()), &[]);
    }
    batch.finish()
}

pub(crate) fn decode(batch: &Batch) -> Option<Vec<Change>> {
    let records = batch.records().ok()?;
    records
        .map(|record| Record::decode(record.ok()?.value?).ok()?.change)
        .collect()
}

pub(crate) fn topic_id(bytes: &Bytes) -> TopicId {
    TopicId(Uuid::from_slice(bytes).expect("a topic id has 16 bytes"))
}

pub(crate) fn id_bytes(id: TopicId) -> Bytes {
    Bytes::copy_from_slice(id.0.as_bytes())
}

pub(crate) fn placed(id: PartitionId, partition: &Partition) -> Change {
    Change::Placed(stored::Placed {
        topic_id: id_bytes(id.topic),
        index: id.index,
        placement: Some(partition.into()),
    })
}

pub(crate) fn added(topic: TopicId, first_index: i32, partitions: &[Partition]) -> Change {
    Change::Partitions(stored::Partitions {
        topic_id: id_bytes(topic),
        first_index,
        placements: partitions.iter().map(Into::into).collect(),
    })
}

pub(crate) fn broker_settings(node: Option<NodeId>, configs: Overrides) -> Change {
    Change::BrokerSettings(stored::BrokerSettings {
        node_id: node.map(|node| node.0),
        configs,
    })
}

pub(crate) fn origin(origin: &Origin) -> stored::Origin {
    stored::Origin {
        start: origin.offsets.start.0,
        end: origin.offsets.end.0,
        term: origin.term.0,
        serial: origin.serial,
    }
}

pub(crate) fn discarded(id: TopicId, name: &str) -> Change {
    Change::Discarded(stored::Discarded {
        id: id_bytes(id),
        name: name.to_owned(),
    })
}

/// Records after which the log before them is not needed.
pub(crate) fn snapshot(image: &Image) -> Vec<Change> {
    let mut changes = vec![Change::Snapshot(stored::Snapshot {
        next_producer_id: image.next_producer_id().0,
        retired: image.retired.iter().copied().collect(),
        largest_quorum: image.largest_quorum as u32,
    })];
    changes.extend(image.nodes().map(|node| Change::Node(node.into())));
    changes.extend(image.quorum().map(|q| placed(PartitionId::METADATA, q)));
    let altered = image.altered.iter();
    changes.extend(altered.map(|(node, values)| broker_settings(node, values.clone())));
    changes.extend(image.acls.records());
    changes.extend(image.credentials.records());
    changes.extend(image.quotas.records());
    changes.extend(
        image
            .discarded
            .iter()
            .map(|(id, name)| discarded(*id, name)),
    );
    changes.extend(
        image
            .has_marked_store
            .then_some(Change::StoreMarked(stored::StoreMarked {})),
    );
    for topic in image.topics() {
        changes.push(Change::Topic(stored::Topic {
            id: id_bytes(topic.id),
            name: topic.name.to_string(),
            configs: topic.overrides.clone(),
            was_tiered: topic.was_tiered,
            origins: topic.origins.iter().map(origin).collect(),
            revision: topic.revision,
        }));
        changes.push(added(topic.id, 0, &topic.partitions));
    }
    changes
}
