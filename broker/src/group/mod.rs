//! Consumer groups and their committed offsets.
//!
//! A group belongs to one partition of `__consumer_offsets`, and the shard that leads that
//! partition runs its coordinator. From the outside in:
//!
//! - `route` takes a request to that shard.
//! - `host` does the I/O: it appends to the log and keeps time.
//! - `coordinator` is the state machine, with `membership` for members' requests, `offsets` for
//!   commits, `deletion` and `sweep` for their end, and `stored` for what the log's `record`s add
//!   up to, of which `staged` has the offsets of open transactions.
//! - `kind` is one group, in the `classic` or the `consumer` protocol.

mod classic;
pub(crate) mod consumer;
pub(crate) mod convert;
mod coordinator;
mod deletion;
mod footprint;
mod host;
mod kind;
mod limits;
mod membership;
pub(crate) mod messages;
mod offsets;
mod outbox;
mod record;
mod route;
mod staged;
mod stored;
mod sweep;
#[cfg(test)]
mod tests;
mod walk;

pub(crate) use host::{Groups, image_changed, leader_changed};
pub(crate) use limits::MAX_OWNED_PARTITIONS;
pub(crate) use route::{
    describe, describe_consumers, fetch, heartbeat, list, locate, partition_of, submit,
};
pub(crate) use walk::{Committed, each_offset};
