//! Quotas on the bytes that clients produce and fetch, for each node.
//!
//! The image says which quota a client falls under. What it has used is counted on one shard,
//! whichever shards its connections are on, so a request under a quota costs a message there. A
//! client that is over its quota gets its response at once, with the time that it must then wait.

mod alter;
mod meters;
mod table;

use std::future::ready;
use std::time::Duration;

use millrace_proto::ShardId;
use millrace_shard::env::Env;
use ring::digest::{Context, SHA256};

pub(crate) use alter::AlterQuota;
pub(crate) use meters::Meters;
pub(crate) use table::{Entity, Flow, Name, Quotas};

use crate::Broker;
use crate::api::Call;
use crate::connection::Client;

/// The quota that one request counts against.
#[derive(Clone, Copy)]
pub(crate) struct Quota {
    /// Stands for all who share it.
    meter: u128,
    bytes_per_second: u64,
}

impl Quota {
    pub fn of<E: Env>(broker: &Broker<E>, call: &Call, flow: Flow) -> Option<Self> {
        let (user, client_id) = (call.principal.name(), &call.client_id);
        let (entity, bytes_per_second) = broker.image().quotas.find(user, client_id, flow)?;
        let mut hash = Context::new(&SHA256);
        hash.update(&[flow as u8]);
        for (part, text) in [(entity.user, user), (entity.client_id, client_id)] {
            hash.update(part.map_or(&[], |_| text.as_bytes()));
            // No text has this byte.
            hash.update(&[0xFF]);
        }
        Some(Self {
            meter: u128::from_le_bytes(*hash.finish().as_ref().first_chunk()?),
            bytes_per_second,
        })
    }

    /// The most that a client which has been quiet may move with no wait.
    pub fn burst_bytes<E: Env>(self, broker: &Broker<E>) -> usize {
        (self.bytes_per_second).saturating_mul(broker.config.quota_burst.as_secs()) as usize
    }

    /// Counts `bytes`, and mutes the connection if that is over. Gives the throttle time in ms.
    pub async fn charge<E: Env>(self, client: &Client<E>, bytes: usize) -> i32 {
        let broker = &client.broker;
        let home = ShardId((self.meter % broker.mesh.count() as u128) as usize);
        let owed = broker.mesh.call(home, move |home| {
            let (now, burst) = (home.env.now(), home.config.quota_burst);
            ready(home.meters.charge(self, burst, bytes, now))
        });
        let ms = i32::try_from(owed.await.as_millis()).unwrap_or(i32::MAX);
        if ms > 0 {
            client.mute(broker.env.now() + Duration::from_millis(ms as u64));
        }
        ms
    }
}
