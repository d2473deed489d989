//! What the coordinators of groups and of transactions have in common.
//!
//! A name belongs to one partition of an internal topic, and the shard that leads that partition
//! runs its coordinator, for one leader epoch.

mod log;
pub mod record;
mod room;
mod route;
mod tenure;

use std::sync::Arc;

use millrace_proto::{Instant, Timestamp};
use millrace_shard::env::Env;

pub(crate) use log::{Appends, Event, LoadError, Replay, load};
pub use record::RecordError;
pub use room::Footprint;
pub(crate) use room::{Room, Share};
#[cfg(test)]
pub(crate) use route::partition_for;
pub(crate) use route::{ask_each, locate, partition_of};
pub(crate) use tenure::{Hosted, Tenures, image_changed, leader_changed};

/// A client's string, copied.
pub type Text = Arc<str>;

/// Deadlines use the monotonic time, and records the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

impl Now {
    pub fn of(env: &impl Env) -> Self {
        Self {
            instant: env.now(),
            wall: env.wall_clock(),
        }
    }
}
