//! The count of a node's connections, which its shards share.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::config::{Config, ConnectionLimits, Descriptors};

#[derive(Default)]
pub(super) struct Census(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    total: usize,
    /// No count is zero.
    by_address: BTreeMap<IpAddr, usize>,
}

/// The limit that a new connection would pass.
#[derive(Debug, thiserror::Error)]
#[error("refusing connections at the limit of {limit}: raise {cause}")]
pub(super) struct Full {
    limit: usize,
    cause: &'static str,
}

/// One connection's place in the count.
pub(super) struct Seat(Arc<Census>, IpAddr);

impl Census {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().expect("a panic ends the process")
    }

    pub fn admit(
        self: &Arc<Self>,
        address: IpAddr,
        limits: &ConnectionLimits,
        config: &Config,
    ) -> Result<Seat, Full> {
        let address = address.to_canonical();
        let descriptors = Descriptors::of_process(config.shards);
        let mut counts = self.counts();
        let (all, own) = (counts.total, *counts.by_address.get(&address).unwrap_or(&0));
        for (count, limit, cause) in [
            (own, limits.of_address(address), "max.connections.per.ip"),
            (all, limits.total, "max.connections"),
            (all, descriptors.connections, "`ulimit -n`"),
            (all, config.memory.max_connections(), "--memory"),
        ] {
            if count >= limit {
                return Err(Full { limit, cause });
            }
        }
        counts.total += 1;
        counts.by_address.insert(address, own + 1);
        Ok(Seat(self.clone(), address))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut counts = self.0.counts();
        counts.total -= 1;
        if let Some(count @ 2..) = counts.by_address.remove(&self.1) {
            counts.by_address.insert(self.1, count - 1);
        }
    }
}
