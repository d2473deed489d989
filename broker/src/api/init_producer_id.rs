//! InitProducerId, v0-5, for idempotent producers.
//!
//! As in Kafka, a producer with no transactional id gets a new id at epoch 0 every time, also when
//! it names its old one (v3). Transactions are not built, and clients treat that refusal as fatal.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use millrace_shard::env::Env;

use super::Call;
use crate::{Broker, controller};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        return refuse(ResponseError::InvalidRequest);
    }
    match request.transactional_id {
        Some(id) if id.is_empty() => refuse(ResponseError::InvalidRequest),
        Some(_) => {
            tracing::warn!(peer = %call.peer, "refused a producer with a transactional.id: transactions are not supported");
            refuse(ResponseError::UnsupportedVersion)
        }
        None => match controller::new_producer_id(&broker).await {
            Ok(id) => InitProducerIdResponse::default().with_producer_id(ProducerId(id.0)),
            // Clients ask again after this one.
            Err(_) => refuse(ResponseError::CoordinatorLoadInProgress),
        },
    }
}

fn refuse(error: ResponseError) -> InitProducerIdResponse {
    InitProducerIdResponse::default()
        .with_error_code(error.code())
        .with_producer_id(ProducerId(-1))
        .with_producer_epoch(-1)
}
