//! Raft groups with no I/O, over tikv's `raft` crate, whose types stay inside this crate.
//!
//! A [`Group`] takes proposals and word of what is durable, and gives [`Step`]s: what to write and
//! what has committed. Every group has one voter, which needs neither messages nor ticks.

mod group;
mod window;

pub use group::{Group, NotLeader, Restored, Step, Ticket};
