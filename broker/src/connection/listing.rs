//! Requests of a few bytes whose responses grow with the node's state.
//!
//! Such a response is charged only once it is whole, and gathering it takes several turns of the
//! shard. So only a few are gathered at once. None of these waits for another client.

use kafka_protocol::messages::ApiKey::{self, *};
use millrace_proto::wire::Header;

use super::Frame;
use super::memory::Memory;
use crate::api::Work;

/// Metadata and ListPartitionReassignments take their turns themselves, after they have waited for
/// the controller.
const LISTINGS: [ApiKey; 11] = [
    ConsumerGroupDescribe,
    DescribeAcls,
    DescribeConfigs,
    DescribeGroups,
    DescribeLogDirs,
    DescribeProducers,
    DescribeTopicPartitions,
    DescribeTransactions,
    ListGroups,
    ListTransactions,
    OffsetFetch,
];

pub(super) fn is_listing(frame: &Frame) -> bool {
    let is_listed = |header: Header| LISTINGS.iter().any(|&key| key as i16 == header.key);
    Header::peek(&frame.bytes).is_ok_and(is_listed)
}

pub(super) fn in_turn(memory: &Memory, work: Work) -> Work {
    let turn = memory.listings.acquire(1);
    Box::pin(async move {
        let _turn = turn.await;
        work.await
    })
}
