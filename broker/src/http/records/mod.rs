//! `/v1/topics/{topic}/records`.
//!
//! A read keeps nothing between requests: `start` turns its query into a position in each
//! partition, `read` moves those on, and the reply hands them back as a cursor.

mod decode;
mod read;
mod show;
mod start;
mod write;

use millrace_proto::PartitionId;
pub(super) use read::read;
pub(super) use write::write;

use super::reply::Failure;
use crate::metadata::Topic;

fn find_partition(topic: &Topic, index: i32) -> Result<PartitionId, Failure> {
    topic.partition_id(index).ok_or_else(|| {
        let last = topic.partitions.len() - 1;
        Failure::not_found(format!(
            "the topic has no partition {index}: its last is {last}"
        ))
    })
}
