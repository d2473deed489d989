//! The command that changes an entity's quotas. A change to nothing writes no record.

use kafka_protocol::ResponseError;

use super::table::{Entity, Flow, record};
use crate::controller::{Command, Decision, Machine, Refusal};

/// Every node keeps them all in memory, and a snapshot states them in one batch.
const MAX_ENTITIES: usize = 10_000;

#[derive(Clone, Debug)]
pub(crate) struct AlterQuota {
    pub entity: Entity,
    /// With `None` to remove one.
    pub rates: Vec<(Flow, Option<u64>)>,
    pub validate_only: bool,
}

impl Command for AlterQuota {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let quotas = &machine.image().quotas.0;
        let old = quotas.get(&self.entity).copied().unwrap_or_default();
        let mut new = old;
        for (flow, rate) in self.rates {
            new[flow as usize] = rate;
        }
        if new != old && old == [None, None] && quotas.len() >= MAX_ENTITIES {
            let message =
                format!("The cluster has quotas for {MAX_ENTITIES} entities, which is the limit.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        let change = (new != old && !self.validate_only).then(|| record(&self.entity, new));
        Ok((Vec::from_iter(change), ()))
    }
}
