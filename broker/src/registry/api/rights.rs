//! Kafka's ACLs know no subjects, so a subject has those of a topic: the one with its name, less
//! `-key` or `-value`. Whoever may produce can so register, and whoever may consume can read.

use std::net::SocketAddr;
use std::sync::Arc;

use millrace_shard::env::Env;

use super::call::Call;
use crate::Broker;
use crate::registry::fault::{Code, Fault};
use crate::registry::state::Version;
use crate::security::Principal;
use crate::security::acl::{Acls, CLUSTER_NAME, Operation, ResourceType, Viewer};

/// The default may do anything.
#[derive(Default)]
pub(in crate::registry) struct Rights {
    viewer: Viewer,
    acls: Arc<Acls>,
}

fn topic_of(subject: &str) -> &str {
    let stem = subject
        .strip_suffix("-value")
        .or(subject.strip_suffix("-key"));
    stem.unwrap_or(subject)
}

impl Rights {
    pub fn new<E: Env>(broker: &Broker<E>, who: (&Principal, SocketAddr)) -> Self {
        Self {
            viewer: Viewer::new(&broker.config.access, who),
            acls: broker.image().acls.clone(),
        }
    }

    pub fn sees(&self, subject: &str) -> bool {
        self.viewer.sees_topic(&self.acls, topic_of(subject))
    }

    pub fn check(&self, operation: Operation, subject: &str) -> Result<(), Fault> {
        self.demand(operation, (ResourceType::Topic, topic_of(subject)))
    }

    /// For what bears on more than one subject.
    pub fn check_cluster(&self) -> Result<(), Fault> {
        self.demand(
            Operation::AlterConfigs,
            (ResourceType::Cluster, CLUSTER_NAME),
        )
    }

    fn demand(
        &self,
        operation: Operation,
        (kind, name): (ResourceType, &str),
    ) -> Result<(), Fault> {
        match self.viewer.may(&self.acls, operation, (kind, name)) {
            true => Ok(()),
            false => Err(Code::Forbidden.because(format_args!(
                "This needs an ACL for {operation:?} on the {kind:?} {name:?}"
            ))),
        }
    }
}

impl Call<'_> {
    /// A schema is of no use without its references, so whoever may read it may read those.
    /// One request looks at each link once, however many versions it asks about.
    pub fn may_read(&self, version: &Version) -> bool {
        let (mut known, mut path) = (self.readable.borrow_mut(), Vec::new());
        let mut next = Some(version);
        loop {
            match next {
                Some(it) if self.rights.sees(&it.subject) => break,
                Some(it) => match known.get(&it.slot()) {
                    Some(true) => break,
                    Some(false) => {}
                    None => {
                        known.insert(it.slot(), false);
                        path.push((it.slot(), self.state.referrers(it)));
                    }
                },
                None => drop(path.pop()),
            }
            let Some((_, referrers)) = path.last_mut() else {
                return false;
            };
            next = referrers.next();
        }
        known.extend(path.into_iter().map(|(slot, _)| (slot, true)));
        true
    }

    /// A caller with no right to the subject does not learn what it lacks.
    pub fn guard<'v>(
        &self,
        subject: &str,
        found: Result<&'v Version, Fault>,
    ) -> Result<&'v Version, Fault> {
        if !found.as_ref().is_ok_and(|version| self.may_read(version)) {
            self.rights.check(Operation::Describe, subject)?;
        }
        found
    }
}
