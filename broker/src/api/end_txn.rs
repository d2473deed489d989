//! EndTxn: commits or aborts a transaction, and answers when that decision is on disk. The markers
//! follow. From v5 the producer gets a new epoch, which shuts out whatever it sent before.

use std::rc::Rc;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse, ProducerId};
use millrace_shard::env::Env;

use super::Call;
use super::transactional::fenced_for;
use crate::Broker;
use crate::group::convert::text;
use crate::transaction::{self, Request, Writer};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: EndTxnRequest,
) -> EndTxnResponse {
    let bumps = call.version >= 5;
    let end = Request::End {
        writer: Writer::new(request.producer_id.0, request.producer_epoch),
        commits: request.committed,
        bumps,
    };
    let response = EndTxnResponse::default();
    match transaction::submit(&broker, text(&request.transactional_id), end).await {
        Ok(writer) if bumps => response
            .with_producer_id(ProducerId(writer.producer.0))
            .with_producer_epoch(writer.epoch),
        Ok(_) => response,
        Err(error) => response.with_error_code(fenced_for(error, call.version >= 2).code()),
    }
}
