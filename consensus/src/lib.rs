//! Raft groups with no I/O, over tikv's `raft` crate, whose types stay inside this crate.
//!
//! A [`Group`] takes proposals, messages, ticks and word of what is durable. It gives [`Step`]s:
//! what to write, what to send and what has committed. An idle group sleeps and needs no ticks, and
//! what its owner knows of the other nodes, as [`Peers`], stands in for its heartbeats.

mod group;
mod members;
mod message;
mod peers;
mod sense;
mod window;

pub use group::{Group, Lost, NotLeader, Reset, Restored, Step, TICK, Ticket};
pub use members::{Members, Wanted};
pub use peers::{Peers, Standing};
