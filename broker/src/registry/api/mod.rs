//! The REST API, with no I/O. A handler reads a state, and gives a reply and the records to append.

mod call;
mod compatibility;
mod delete;
mod ids;
mod proposal;
mod references;
mod register;
mod rights;
mod routes;
mod settings;
mod show;
mod subjects;

use bytes::Bytes;
use millrace_proto::Timestamp;
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use serde::Serialize;

use self::call::Call;
pub(super) use self::rights::Rights;
use self::routes::{Handler, Target};
pub(super) use self::routes::{Kind, methods};
use super::content::to_json;
use super::fault::{Code, Fault};
use super::record::Change;
use super::state::State;

/// A link between nodes has room for this.
const MAX_REPLY_BYTES: usize = 8 << 20;

pub(super) struct Request {
    pub kind: Kind,
    /// Whether it only removes things, and so is served when the registry is full.
    is_removal: bool,
    handler: Handler,
    target: Target,
    body: Bytes,
}

pub(super) struct Decided {
    /// It holds once the batch has committed.
    pub body: Vec<u8>,
    pub batch: Option<Batch>,
}

type Answer = Result<Outcome, Fault>;

#[derive(Default)]
struct Outcome {
    body: Vec<u8>,
    changes: Vec<Change>,
}

fn reply(body: &impl Serialize) -> Answer {
    change(body, Vec::new())
}

fn change(body: &impl Serialize, changes: Vec<Change>) -> Answer {
    let body = to_json(body);
    Ok(Outcome { body, changes })
}

impl Request {
    pub fn new(method: &str, target: &str) -> Result<Self, Fault> {
        let (kind, handler, target) = routes::find(method, target)?;
        Ok(Self {
            kind,
            is_removal: method == "DELETE",
            handler,
            target,
            body: Bytes::new(),
        })
    }

    pub fn with_body(self, body: Bytes) -> Self {
        Self { body, ..self }
    }

    pub fn decide(
        &self,
        (state, rights): (&State, &Rights),
        (max_bytes, now): (usize, Timestamp),
        is_abandoned: &dyn Fn() -> bool,
    ) -> Result<Decided, Fault> {
        let call = Call {
            state,
            rights,
            target: &self.target,
            body: &self.body,
            is_abandoned,
        };
        let Outcome { body, changes } = (self.handler)(&call)?;
        if body.len() > MAX_REPLY_BYTES {
            return Err(Code::Unprocessable.because(format_args!(
                "The reply would have more than {MAX_REPLY_BYTES} bytes: ask for a part, with offset and limit"
            )));
        }
        let mut builder = BatchBuilder::new(Codec::None);
        for Change { key, value } in &changes {
            for spelling in state.spellings(key) {
                builder.push(now, Some(spelling), None, &[]);
            }
            builder.push(now, Some(&key.encode()), value.as_deref(), &[]);
        }
        let batch = (!builder.is_empty()).then(|| builder.finish());
        if !self.is_removal
            && batch
                .iter()
                .any(|batch| state.bytes + batch.size() > max_bytes)
        {
            return Err(Code::NotPermitted.because(format_args!(
                "The registry is full, at {max_bytes} bytes: delete schemas permanently, or give the nodes more --memory"
            )));
        }
        Ok(Decided { body, batch })
    }
}
