//! Transactions. docs/transactions.md follows one through.
//!
//! A transactional id belongs to one partition of `__transaction_state`, and the shard that leads
//! that partition runs its coordinator.
//!
//! - `rules` are one id's states, and `record` is their form in the log.
//! - `coordinator` is the state machine over all of a partition's ids, and `host` does its I/O.
//! - `route` takes a client's request to it.
//! - `gate` holds a write at its partition until the coordinator has vouched for it.
//! - `markers` takes the outcome to each partition, and writes it there.
//! - `calls` carries the last two between nodes.

mod calls;
mod coordinator;
mod gate;
mod host;
mod markers;
mod record;
mod route;
mod rules;
#[cfg(test)]
mod tests;

pub(crate) use calls::{Calls, hear_answer, hear_call};
pub(crate) use gate::{Claim, Denial, Gates, pass};
pub(crate) use host::{Transactions, image_changed, leader_changed};
pub(crate) use markers::write_marker;
pub(crate) use record::{Phase, Transaction};
pub(crate) use route::{Filter, describe, list, locate, submit};
pub(crate) use rules::{Request, Writer};
