//! Each shard hands out producer ids from a block of its own, so most need no write.
//!
//! A block is in the metadata log before its first id is used, so no id is ever given twice.

use std::cell::RefCell;
use std::ops::Range;

use millrace_proto::ProducerId;
use millrace_shard::env::Env;

use super::command::{AllocateProducerIds, Refusal};
use crate::Broker;

#[derive(Default)]
pub(crate) struct ProducerIds(RefCell<Range<i64>>);

pub(crate) async fn new_producer_id<E: Env>(broker: &Broker<E>) -> Result<ProducerId, Refusal> {
    loop {
        if let Some(id) = broker.producer_ids.0.borrow_mut().next() {
            return Ok(ProducerId(id));
        }
        let block = super::submit_one(broker, AllocateProducerIds(broker.config.node_id)).await?;
        // Requests that ran out together each bring a block. One is enough.
        let mut held = broker.producer_ids.0.borrow_mut();
        if held.is_empty() {
            *held = block;
        }
    }
}
