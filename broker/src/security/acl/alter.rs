//! The commands that add and remove ACLs. A change to nothing writes no record.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::PolicyViolation;
use millrace_proto::stored::metadata::record::Change;

use super::binding::invalid;
use super::{Acl, Filter};
use crate::controller::{Command, Decision, Machine, Refusal};

/// Every node keeps them all in memory, and a snapshot states them in one batch.
const MAX_ACLS: usize = 50_000;
const MAX_TEXT_BYTES: usize = 4 << 20;
/// Kafka's limit. It bounds the reply too, so an ACL counts once for each filter that it matches.
const MAX_REMOVALS: usize = 10_000;

#[derive(Clone, Debug)]
pub(crate) struct CreateAcl(pub Acl);

/// The reply has each filter's matches.
#[derive(Clone, Debug)]
pub(crate) struct DeleteAcls(pub Vec<Filter>);

impl Command for CreateAcl {
    type Reply = ();

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<()> {
        let acls = &machine.image().acls;
        if acls.contains(&self.0) {
            return Ok((Vec::new(), ()));
        }
        if acls.count >= MAX_ACLS || acls.text_bytes + self.0.text_bytes() > MAX_TEXT_BYTES {
            let message = format!(
                "A cluster has at most {MAX_ACLS} ACLs, with {MAX_TEXT_BYTES} bytes of names, principals and hosts."
            );
            return Err(Refusal::new(PolicyViolation, message));
        }
        Ok((vec![Change::Acl(self.0.record())], ()))
    }
}

impl Command for DeleteAcls {
    type Reply = Vec<Vec<Acl>>;

    fn decide(self, machine: &Machine, _: &mut dyn FnMut() -> u64) -> Decision<Self::Reply> {
        let (mut room, mut matches) = (MAX_REMOVALS, Vec::new());
        for filter in &self.0 {
            let found = Vec::from_iter(machine.image().acls.matching(filter).take(room + 1));
            room = room.checked_sub(found.len()).ok_or_else(|| {
                invalid(format!("A request may remove at most {MAX_REMOVALS} ACLs."))
            })?;
            matches.push(found);
        }
        let distinct = BTreeSet::from_iter(matches.iter().flatten()).into_iter();
        let changes = Vec::from_iter(distinct.map(|acl| Change::AclRemoval(acl.record())));
        Ok((changes, matches))
    }
}
