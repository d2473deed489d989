//! An open-loop load generator for any Kafka broker.
//!
//! One thread drives every connection through epoll, and encodes Produce and Fetch itself, so that
//! it costs less than the broker it measures. A [`Session`] owns a topic and its connections, and
//! runs turns of load on them. [`run`] is a whole benchmark: a warm-up, then one turn, a [`Sweep`],
//! or a pair of turns with other work [`Beside`] the second.

mod ageing;
mod backlog;
mod beside;
mod clock;
mod consumer;
mod curves;
mod encode;
mod error;
mod file;
mod follow;
mod groups;
mod hdr_log;
mod keys;
mod ledger;
pub mod limits;
mod link;
mod logins;
mod member;
mod overrides;
mod payload;
pub mod plot;
mod preset;
mod producer;
mod run;
mod schedule;
mod scout;
mod session;
mod socket;
mod sweep;
mod tally;
mod transactions;
mod transactor;
mod trickle;
mod turn;
mod validate;
mod watch;
mod workload;

pub use ageing::{AGEING_SETTINGS, Aged, Freed, OldData};
pub use backlog::Drained;
pub use beside::{Beside, Compared, Work};
pub use curves::{Curve, Curves, Interval, Point, TurnCurves};
pub use error::{Error, Result};
pub use hdr_log::HdrLog;
pub use overrides::Overrides;
pub use preset::{Preset, Source, SourceParser};
pub use run::{Report, run};
pub use session::{Endpoint, Session};
pub use sweep::Sweep;
pub use tally::{Errors, Faults, Latency, Transacted, Turn};
pub use trickle::Trickled;
pub use turn::Unchecked;
pub use watch::{Beginning, Event, Phase, Slice, Watch};
pub use workload::{
    Acks, Codec, Consume, Keys, Length, Pace, Side, Spread, Transactions, Workload,
};
