//! AddOffsetsToTxn, v0-4: adds a group's partition of `__consumer_offsets` to a transaction.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use millrace_shard::env::Env;

use super::Call;
use super::transactional::fenced_for;
use crate::group::convert::{error_code, text};
use crate::metadata::OFFSETS_TOPIC;
use crate::transaction::{self, Request, Writer};
use crate::{Broker, controller, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let result = add(&broker, request).await;
    let result = result.map_err(|error| fenced_for(error, call.version >= 2));
    AddOffsetsToTxnResponse::default().with_error_code(error_code(result))
}

async fn add<E: Env>(
    broker: &Broker<E>,
    request: AddOffsetsToTxnRequest,
) -> Result<(), ResponseError> {
    // Clients look for the group's coordinator only after this.
    let created = controller::ensure_internal_topic(broker, OFFSETS_TOPIC).await;
    created.map_err(|_| ResponseError::CoordinatorLoadInProgress)?;
    let partition = group::partition_of(&broker.image(), &request.group_id)?;
    let add = Request::Add {
        writer: Writer::new(request.producer_id.0, request.producer_epoch),
        partitions: vec![(OFFSETS_TOPIC.into(), partition.index)],
        bumps: false,
    };
    let added = transaction::submit(broker, text(&request.transactional_id), add);
    added.await.map(drop)
}
