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

use std::cell::RefCell;

use bytes::Bytes;
use millrace_proto::Timestamp;
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use serde::Serialize;

use self::call::Call;
pub(super) use self::call::NEW_FIELDS;
pub(super) use self::rights::Rights;
use self::routes::{Handler, Target};
pub(super) use self::routes::{Kind, methods};
use super::content::to_json;
use super::fault::{Code, Fault};
use super::record::Change;
use super::state::State;

/// A link between nodes has room for this.
const MAX_REPLY_BYTES: usize = 8 << 20;
/// A body of this size is read in well under a millisecond.
const MAX_RECALLED_BYTES: usize = 128 << 10;

pub(super) struct Request {
    pub kind: Kind,
    /// Whether it only removes things, and so is served when the registry is full.
    is_removal: bool,
    /// Whether it registers a schema or looks one up.
    names_schema: bool,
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
        let (kind, handler, target, names_schema) = routes::find(method, target)?;
        Ok(Self {
            kind,
            is_removal: method == "DELETE",
            names_schema,
            handler,
            target,
            body: Bytes::new(),
        })
    }

    /// The leader's own, which appends only what [`State::repairs`] gives.
    pub fn repair() -> Self {
        Self {
            kind: Kind::Write,
            is_removal: true,
            names_schema: false,
            handler: |call| change(&(), call.state.repairs(&[])),
            target: Target::default(),
            body: Bytes::new(),
        }
    }

    pub fn with_body(self, body: Bytes) -> Self {
        Self { body, ..self }
    }

    pub fn may_be_known(&self) -> bool {
        self.names_schema && self.body.len() <= MAX_RECALLED_BYTES
    }

    /// The reply, if it takes no parsing and changes nothing.
    pub fn recall(&self, state: &State, rights: &Rights) -> Option<Vec<u8>> {
        let call = Call {
            may_parse: false,
            ..self.call(state, rights, &|| false)
        };
        let Outcome { body, changes } = (self.handler)(&call).ok()?;
        (changes.is_empty() && body.len() <= MAX_REPLY_BYTES).then_some(body)
    }

    fn call<'a>(
        &'a self,
        state: &'a State,
        rights: &'a Rights,
        is_abandoned: &'a dyn Fn() -> bool,
    ) -> Call<'a> {
        Call {
            state,
            rights,
            target: &self.target,
            body: &self.body,
            is_abandoned,
            may_parse: true,
            readable: RefCell::default(),
        }
    }

    pub fn decide(
        &self,
        (state, rights): (&State, &Rights),
        (max_bytes, now): (usize, Timestamp),
        is_abandoned: &dyn Fn() -> bool,
    ) -> Result<Decided, Fault> {
        let Outcome { body, changes } = (self.handler)(&self.call(state, rights, is_abandoned))?;
        if body.len() > MAX_REPLY_BYTES {
            return Err(Code::Unprocessable.because(format_args!(
                "The reply would have more than {MAX_REPLY_BYTES} bytes: ask for a part, with offset and limit"
            )));
        }
        let mut builder = BatchBuilder::new(Codec::None);
        let mut repairs = match changes.is_empty() {
            true => Vec::new(),
            false => state.repairs(&changes),
        };
        repairs.retain(|repair| changes.iter().all(|it| it.key != repair.key));
        for Change { key, value } in repairs.iter().chain(&changes) {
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
