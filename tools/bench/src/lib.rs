//! An open-loop load generator for any Kafka broker.
//!
//! One thread drives every connection through epoll, and encodes Produce and Fetch itself, so that
//! it costs less than the broker it measures. A [`Session`] owns a topic and its connections, and
//! runs turns of load on them. [`run`] is a whole benchmark: a warm-up, then one turn, a [`Sweep`],
//! or a pair of turns beside [`OldData`].

mod ageing;
mod clock;
mod consumer;
mod error;
mod follow;
mod ledger;
mod link;
mod overrides;
mod payload;
mod producer;
mod run;
mod schedule;
mod scout;
mod session;
mod sweep;
mod tally;
mod turn;
mod workload;

pub use ageing::{AGEING_SETTINGS, Aged, Freed, OldData};
pub use error::{Error, Result};
pub use overrides::Overrides;
pub use run::{Report, run};
pub use session::{Endpoint, Session};
pub use sweep::Sweep;
pub use tally::{Faults, Latency, Turn};
pub use turn::Unchecked;
pub use workload::{Consume, Length, Pace, Preset, Spread, Workload};
