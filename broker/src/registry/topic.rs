//! What the registry needs of `_schemas`, which anyone with the right may have made or changed.

use millrace_proto::PartitionId;
use millrace_shard::env::Env;

use super::fault::{Code, Fault};
use crate::metadata::{SCHEMAS_TOPIC, Topic};
use crate::{Broker, controller};

/// Creates the topic if there is none.
pub(super) async fn ensure<E: Env>(broker: &Broker<E>) -> Result<(), Fault> {
    let created = controller::ensure_internal_topic(broker, SCHEMAS_TOPIC).await;
    created.map_err(|refusal| {
        let cause = refusal.message;
        Code::Store.because(format_args!(
            "The topic {SCHEMAS_TOPIC} cannot be created: {cause}"
        ))
    })
}

/// Its partition, if there is a topic. It logs that the one which it last found has been deleted.
pub(super) fn find<E: Env>(home: &Broker<E>) -> Result<Option<PartitionId>, Fault> {
    let image = home.image();
    let topic = image.topic(SCHEMAS_TOPIC);
    let found = topic.map(partition).transpose();
    let usable = found.as_ref().ok().copied().flatten();
    let last = home.registry.last_found.replace(usable);
    if last.is_some_and(|last| image.partition(last).is_none()) && home.config.registry.is_some() {
        tracing::error!(
            "the topic {SCHEMAS_TOPIC} has been deleted: the registry has lost its schemas, and gives ids from 1 again"
        );
    }
    found
}

pub(super) fn partition(topic: &Topic) -> Result<PartitionId, Fault> {
    let count = topic.partitions.len();
    (topic.partition_id(0).filter(|_| count == 1)).ok_or_else(|| {
        Code::Store.because(format_args!(
            "The topic {SCHEMAS_TOPIC} has {count} partitions, and the registry needs one: delete the topic, and the registry makes it anew"
        ))
    })
}

/// Schemas that are there may still be read, but no new one is put where it would expire.
pub(super) fn check_policy(topic: &Topic) -> Result<(), Fault> {
    match topic.config.may_delete {
        false => Ok(()),
        true => Err(Code::Store.because(format_args!(
            "The topic {SCHEMAS_TOPIC} may lose its records, so the registry takes no changes: set its cleanup.policy to compact"
        ))),
    }
}
