//! InitProducerId, v0-5.
//!
//! As in Kafka, a producer with no transactional id gets a new id at epoch 0 every time, also when
//! it names its old one (v3). One with an id fences whoever held that before, and is answered
//! once their open transaction has been aborted.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use millrace_shard::env::Env;

use super::Call;
use super::transactional::fenced_for;
use crate::group::convert::{millis, text};
use crate::security::acl::Operation::{IdempotentWrite, Write};
use crate::security::acl::{Access, Denied, ResourceType};
use crate::transaction::{self, Request, Writer};
use crate::{Broker, controller};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    if let Err(denied) = check(&call.access, &request) {
        return refuse(denied.error());
    }
    if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        return refuse(ResponseError::InvalidRequest);
    }
    match request.transactional_id {
        Some(id) => {
            let old = Writer::new(request.producer_id.0, request.producer_epoch);
            let init = Request::Init {
                timeout: millis(request.transaction_timeout_ms).unwrap_or_default(),
                old: Some(old).filter(|old| old.epoch != -1),
            };
            match transaction::submit(&broker, text(&id), init).await {
                Ok(writer) => InitProducerIdResponse::default()
                    .with_producer_id(ProducerId(writer.producer.0))
                    .with_producer_epoch(writer.epoch),
                Err(error) => refuse(fenced_for(error, call.version >= 4)),
            }
        }
        None => match controller::new_producer_id(&broker).await {
            Ok(id) => InitProducerIdResponse::default().with_producer_id(ProducerId(id.0)),
            // Clients ask again after this one.
            Err(_) => refuse(ResponseError::CoordinatorLoadInProgress),
        },
    }
}

fn check(access: &Access, request: &InitProducerIdRequest) -> Result<(), Denied> {
    match &request.transactional_id {
        Some(id) => access.check(Write, ResourceType::TransactionalId, id),
        None if access.allows_some(Write, ResourceType::Topic) => Ok(()),
        None => access.check_cluster(IdempotentWrite),
    }
}

fn refuse(error: ResponseError) -> InitProducerIdResponse {
    InitProducerIdResponse::default()
        .with_error_code(error.code())
        .with_producer_id(ProducerId(-1))
        .with_producer_epoch(-1)
}
