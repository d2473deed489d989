//! The Schema Registry, with Confluent's REST API and its records. docs/registry.md describes it.
//!
//! The node that leads the one partition of `_schemas` answers every request, on its shard 0.
//!
//! - `port` takes a request on any node, and `forward` carries it to the leader.
//! - `leader` shows that it still leads, has the request decided, and appends the records. An
//!   append succeeds only at the offset up to which its decision had read. So no record that loses
//!   a race is ever written, and compaction has no winner to remove.
//! - `follow` replays the log into a `state`, which nothing else changes.
//! - `api` decides: from a state and a request it gives a reply and records, with no I/O.
//! - `threads` runs those two away from the shards.

mod api;
mod content;
mod fault;
mod follow;
mod forward;
mod leader;
mod name;
mod port;
mod record;
mod settings;
mod source;
mod state;
#[cfg(test)]
mod tests;
mod threads;
mod topic;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;

use millrace_proto::{PartitionId, Timings};
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane};

pub(crate) use self::leader::hear;
pub(crate) use self::source::{Source, find_schema};
pub(crate) use self::threads::{in_spare_time, start_threads};
use crate::metadata::SCHEMAS_TOPIC;
use crate::node::NodeError;
use crate::{Broker, http};

/// Requests that the leader has in hand, from all nodes. The others are sent again.
const MAX_RUNNING: usize = 256;

/// Shard 0's part.
pub(crate) struct Registry {
    /// While this node leads, except while it is being brought up to date.
    view: RefCell<Option<follow::View>>,
    held: Cell<Option<Held>>,
    last_found: Cell<Option<PartitionId>>,
    running: Budget,
    follow_turn: Budget,
    write_turn: Budget,
    /// One such request at a time, so that few old states are kept alive.
    long_read_turn: Budget,
    statuses: RefCell<BTreeMap<u16, u64>>,
    durations: RefCell<Timings>,
}

/// What the leader's state amounts to.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub subjects: usize,
    pub schemas: usize,
    pub skipped: usize,
    pub bytes: usize,
    /// Whether the log has lost records from its start.
    pub is_trimmed: bool,
}

pub(crate) struct Figures {
    pub statuses: BTreeMap<u16, u64>,
    pub durations: Timings,
    pub held: Option<Held>,
}

impl Default for Registry {
    fn default() -> Self {
        Self {
            view: RefCell::default(),
            held: Cell::default(),
            last_found: Cell::default(),
            running: Budget::new(MAX_RUNNING),
            follow_turn: Budget::new(1),
            write_turn: Budget::new(1),
            long_read_turn: Budget::new(1),
            statuses: RefCell::default(),
            durations: RefCell::default(),
        }
    }
}

impl Registry {
    pub fn figures(&self) -> Figures {
        Figures {
            statuses: self.statuses.borrow().clone(),
            durations: *self.durations.borrow(),
            held: self.held.get(),
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.held.get().map_or(0, |held| held.bytes)
    }
}

/// Call it on shard 0, once that is ready. Until then the port refuses connections, which is what
/// makes every client try its next address. A node with no port may still lead the topic.
pub(crate) fn start<E: Env>(
    home: &Rc<Broker<E>>,
    address: Option<SocketAddr>,
) -> Result<(), NodeError> {
    let env = &home.env;
    if let Some(address) = address {
        let listener = env.listen(address);
        let listener = listener.map_err(|cause| NodeError::Listen { address, cause })?;
        let (tls, port) = (home.config.registry_tls.clone(), port::Port::new(home));
        env.spawn(
            Lane::Client,
            http::serve(env.clone(), (listener, tls), port),
        );
    }
    env.spawn(Lane::Background, follow::keep_up(home.clone()));
    Ok(())
}

/// For `/v1/health`. Without `--registry`, the topic may be some other registry's.
pub(crate) fn problems<E: Env>(home: &Broker<E>) -> Vec<String> {
    let image = home.image();
    let Some(topic) = (image.topic(SCHEMAS_TOPIC)).filter(|_| home.config.registry.is_some())
    else {
        return Vec::new();
    };
    let faults = [
        topic::partition(topic).err(),
        topic::check_policy(topic).err(),
    ];
    let mut problems = Vec::from_iter(faults.into_iter().flatten().map(|fault| fault.message));
    if let Some(held) = home.registry.held.get() {
        let limit = home.config.memory.registry_bytes();
        if held.skipped > 0 {
            problems.push(format!(
                "the registry cannot use {} of the records in {SCHEMAS_TOPIC}; this node's log has their offsets",
                held.skipped
            ));
        }
        if held.is_trimmed {
            problems.push(format!(
                "records at the start of {SCHEMAS_TOPIC} have been deleted, so schemas may be lost and their ids given again; import a complete export into a new topic"
            ));
        }
        if held.bytes >= limit / 10 * 9 {
            problems.push(format!(
                "the registry has {} bytes, and room for {limit}; delete schemas permanently, or give more --memory",
                held.bytes
            ));
        }
    }
    problems
}
