//! One ACL: a pattern of resources, and an entry that allows or denies something on them.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use millrace_proto::stored::metadata as stored;

use super::CLUSTER_NAME;
use super::host::Host;
use crate::controller::Refusal;

/// As a literal name it stands for every resource, and as a user's name for every user.
pub(super) const WILDCARD: &str = "*";
/// For a resource's name, a principal or a host. A certificate's subject can be this long.
const MAX_TEXT_BYTES: usize = 1024;

/// An enum with the numbers of Kafka's protocol.
macro_rules! coded {
    ($name:ident: $($variant:ident = $code:literal),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($variant = $code),*
        }

        impl $name {
            pub const EACH: &[Self] = &[$(Self::$variant),*];

            pub(super) fn parse(code: i32) -> Result<Self, Refusal> {
                let found = Self::EACH.iter().find(|one| **one as i32 == code);
                found.copied().ok_or_else(|| {
                    let choices = Self::EACH.iter().map(|one| format!("{} ({one:?})", *one as i32));
                    let choices = Vec::from_iter(choices).join(", ");
                    invalid(format!("Invalid {} {code}: an ACL has one of {choices}.", stringify!($name)))
                })
            }
        }
    };
}

coded!(ResourceType: Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6,
    User = 7);
coded!(PatternType: Literal = 3, Prefixed = 4);
coded!(Operation: All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
    ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
    CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15);
coded!(Permission: Deny = 2, Allow = 3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Acl {
    pub pattern: Pattern,
    pub entry: Entry,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern {
    pub kind: ResourceType,
    pub form: PatternType,
    pub name: Arc<str>,
}

/// They sort by principal first, which a check searches by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    /// With its type, as in `User:alice`.
    pub principal: Arc<str>,
    pub host: Host,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    /// One that a client asks for.
    pub fn new(given: &stored::Acl) -> Result<Self, Refusal> {
        for (what, text) in [
            ("resource name", &given.resource_name),
            ("principal", &given.principal),
            ("host", &given.host),
        ] {
            if !(1..=MAX_TEXT_BYTES).contains(&text.len()) {
                let message = format!("An ACL's {what} must be 1 to {MAX_TEXT_BYTES} bytes long.");
                return Err(invalid(message));
            }
        }
        let acl = Self::read(given)?;
        if acl.pattern.kind == ResourceType::Cluster && given.resource_name != CLUSTER_NAME {
            return Err(invalid(format!("The cluster's name is {CLUSTER_NAME}.")));
        }
        if !given.principal.contains(':') {
            return Err(invalid("A principal has a type, as in User:alice."));
        }
        if acl.entry.host.is_broken_range() {
            return Err(invalid(
                "A range of hosts is written like 10.0.0.0/8 or 2001:db8::/32.",
            ));
        }
        Ok(acl)
    }

    /// One from the log, which need not pass this release's checks of new ones.
    pub(super) fn read(record: &stored::Acl) -> Result<Self, Refusal> {
        Ok(Self {
            pattern: Pattern {
                kind: ResourceType::parse(record.resource_type)?,
                form: PatternType::parse(record.pattern_type)?,
                name: record.resource_name.as_str().into(),
            },
            entry: Entry {
                principal: record.principal.as_str().into(),
                host: Host::new(&record.host),
                operation: Operation::parse(record.operation)?,
                permission: Permission::parse(record.permission)?,
            },
        })
    }

    pub fn record(&self) -> stored::Acl {
        stored::Acl {
            resource_type: self.pattern.kind as i32,
            resource_name: self.pattern.name.to_string(),
            pattern_type: self.pattern.form as i32,
            principal: self.entry.principal.to_string(),
            host: self.entry.host.text.to_string(),
            operation: self.entry.operation as i32,
            permission: self.entry.permission as i32,
        }
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.pattern.name.len() + self.entry.principal.len() + self.entry.host.text.len()
    }
}

impl Entry {
    /// Allowing an operation may imply another. Denying one never does.
    pub(super) fn covers(&self, wanted: Operation) -> bool {
        use Operation::{All, Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
        match (self.operation, wanted) {
            (All, _) => true,
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs) => {
                self.permission == Permission::Allow
            }
            (own, _) => own == wanted,
        }
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}
