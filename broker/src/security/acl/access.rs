//! What the caller of one request may do.
//!
//! `check` is for what a request names, and logs a refusal. `allows` is for what a reply leaves
//! out, and for the first of two ways to be allowed, and logs nothing.

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use millrace_proto::Instant;
use millrace_shard::env::Env;

use super::table::{Finding, Question};
use super::{Acls, Operation, ResourceType};
use crate::Broker;
use crate::api::Api;
use crate::config::AccessConfig;
use crate::controller::Refusal;
use crate::security::{Principal, RefusalLog};

/// The one resource of its type.
pub(crate) const CLUSTER_NAME: &str = "kafka-cluster";
/// No topic has a longer name.
const MAX_LOGGED_NAME_BYTES: usize = 249;

/// `None` if the caller may do anything.
pub(crate) struct Access(Option<Checks>);

struct Checks {
    caller: Caller,
    acls: Arc<Acls>,
    api: &'static Api,
    log: Rc<RefusalLog>,
    now: Instant,
}

/// Someone whom ACLs bind.
#[derive(Clone, Debug)]
struct Caller {
    principal: Principal,
    peer: SocketAddr,
    allows_if_no_acl: bool,
}

/// A caller, for whatever decides for it later or on another thread. The default sees them all.
#[derive(Clone, Debug, Default)]
pub struct Viewer(Option<Caller>);

/// What a caller lacks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Denied {
    operation: Operation,
    kind: ResourceType,
}

impl Access {
    #[inline]
    pub fn new<E: Env>(
        broker: &Broker<E>,
        who: (&Principal, SocketAddr),
        api: &'static Api,
        now: Instant,
    ) -> Self {
        Self(
            Caller::new(&broker.config.access, who).map(|caller| Checks {
                caller,
                acls: broker.image().acls.clone(),
                api,
                log: broker.refusal_log.clone(),
                now,
            }),
        )
    }

    #[inline]
    pub fn check(
        &self,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), Denied> {
        match &self.0 {
            None => Ok(()),
            Some(checks) => checks.check(Denied { operation, kind }, name),
        }
    }

    #[inline]
    pub fn allows(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        (self.0.as_ref()).is_none_or(|checks| checks.decide(operation, kind, name).is_ok())
    }

    pub fn check_cluster(&self, operation: Operation) -> Result<(), Denied> {
        self.check(operation, ResourceType::Cluster, CLUSTER_NAME)
    }

    pub fn allows_cluster(&self, operation: Operation) -> bool {
        self.allows(operation, ResourceType::Cluster, CLUSTER_NAME)
    }

    /// Whether there is, or could be, a resource on which it is allowed.
    pub fn allows_some(&self, operation: Operation, kind: ResourceType) -> bool {
        // The empty name stands for one that only a wildcard matches.
        self.allows(operation, kind, "")
            || (self.0.iter()).any(|c| c.acls.allows_some(c.caller.asks(operation, kind)))
    }

    /// A reply's authorized operations: a bit for the number of each. A caller that may not
    /// describe the cluster is told none of the cluster's.
    pub fn operations(&self, kind: ResourceType, name: &str) -> i32 {
        use Operation::*;
        let allows = |operation: Operation| {
            (self.0.iter()).all(|c| c.caller.decide(&c.acls, operation, kind, name).is_ok())
        };
        let own: &[Operation] = match kind {
            ResourceType::Topic => &[Read, Write, Create, Delete, Alter],
            ResourceType::Group => &[Read, Delete],
            ResourceType::Cluster if allows(Describe) => {
                &[Create, Alter, ClusterAction, IdempotentWrite]
            }
            _ => return 0,
        };
        let all = own.iter().chain(&[Describe, DescribeConfigs, AlterConfigs]);
        (all.filter(|operation| allows(**operation)))
            .fold(0, |bits, operation| bits | 1 << *operation as i32)
    }

    pub fn viewer(&self) -> Viewer {
        Viewer(self.0.as_ref().map(|checks| checks.caller.clone()))
    }
}

impl Checks {
    fn decide(&self, operation: Operation, kind: ResourceType, name: &str) -> Result<(), Finding> {
        debug_assert!(
            self.api.needs.contains(&(operation, kind)),
            "the table does not give API {} {operation:?} on {kind:?}",
            self.api.key
        );
        self.caller.decide(&self.acls, operation, kind, name)
    }

    fn check(&self, need: Denied, name: &str) -> Result<(), Denied> {
        let verdict = self.decide(need.operation, need.kind, name);
        verdict.map_err(|finding| {
            let api = ApiKey::try_from(self.api.key).expect("the table has Kafka's APIs");
            let (who, reason) = (self.caller.who(), Reason(need, name, finding));
            (self.log).record(self.now, "a request", who, format_args!("{api:?} {reason}"));
            need
        })
    }
}

impl Caller {
    #[inline]
    fn new(config: &AccessConfig, (principal, peer): (&Principal, SocketAddr)) -> Option<Self> {
        let is_bound = config.is_enforced && !config.superusers.contains(principal);
        is_bound.then(|| Self {
            principal: principal.clone(),
            peer,
            allows_if_no_acl: config.allows_if_no_acl,
        })
    }

    fn who(&self) -> (&Principal, SocketAddr) {
        (&self.principal, self.peer)
    }

    fn asks(&self, operation: Operation, kind: ResourceType) -> Question<'_> {
        Question {
            user: self.principal.name(),
            address: self.peer.ip(),
            operation,
            kind,
        }
    }

    fn decide(
        &self,
        acls: &Acls,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), Finding> {
        match acls.find(self.asks(operation, kind), name) {
            Finding::Allowed => Ok(()),
            Finding::NoAcl if self.allows_if_no_acl => Ok(()),
            finding => Err(finding),
        }
    }
}

impl Viewer {
    pub(crate) fn new(config: &AccessConfig, who: (&Principal, SocketAddr)) -> Self {
        Self(Caller::new(config, who))
    }

    pub fn sees_topic(&self, acls: &Acls, name: &str) -> bool {
        self.may(acls, Operation::Describe, (ResourceType::Topic, name))
    }

    pub fn may(
        &self,
        acls: &Acls,
        operation: Operation,
        (kind, name): (ResourceType, &str),
    ) -> bool {
        (self.0.iter()).all(|caller| caller.decide(acls, operation, kind, name).is_ok())
    }
}

/// For the HTTP API. It logs a refusal.
pub(crate) fn may_on_cluster<E: Env>(
    broker: &Broker<E>,
    who: (&Principal, SocketAddr),
    operation: Operation,
) -> bool {
    let Some(caller) = Caller::new(&broker.config.access, who) else {
        return true;
    };
    let kind = ResourceType::Cluster;
    let verdict = caller.decide(&broker.image().acls, operation, kind, CLUSTER_NAME);
    if let Err(finding) = verdict {
        let reason = Reason(Denied { operation, kind }, CLUSTER_NAME, finding);
        let reason = format_args!("it {reason}");
        (broker.refusal_log).record(broker.env.now(), "an HTTP request", who, reason);
    }
    verdict.is_ok()
}

impl Denied {
    pub fn error(self) -> ResponseError {
        match self.kind {
            ResourceType::Topic => ResponseError::TopicAuthorizationFailed,
            ResourceType::Group => ResponseError::GroupAuthorizationFailed,
            ResourceType::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            ResourceType::DelegationToken => ResponseError::DelegationTokenAuthorizationFailed,
            ResourceType::Cluster | ResourceType::User => ResponseError::ClusterAuthorizationFailed,
        }
    }

    pub fn code(self) -> i16 {
        self.error().code()
    }

    /// For a reply's `error_message`.
    pub fn message(self) -> Option<StrBytes> {
        Some(Refusal::from(self).message.into())
    }
}

impl From<Denied> for ResponseError {
    fn from(denied: Denied) -> Self {
        denied.error()
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        let Denied { operation, kind } = denied;
        let message = format!("Authorization failed: this needs {operation:?} on the {kind:?}.");
        Self::new(denied.error(), message)
    }
}

/// It is put into words only if the log has a line for it.
struct Reason<'a>(Denied, &'a str, Finding);

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(Denied { operation, kind }, name, finding) = self;
        let name = &name[..name.floor_char_boundary(MAX_LOGGED_NAME_BYTES)];
        let cause = match finding {
            Finding::Denied => "an ACL denies it",
            _ => "no ACL allows it",
        };
        write!(f, "needs {operation:?} on {kind:?} {name:?}, and {cause}")
    }
}
