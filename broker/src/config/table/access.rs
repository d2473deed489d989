//! What clients may do.

use super::Kind::{Boolean, Text};
use super::{Setting, broker};

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    broker("authorizer.class.name", Text, "",
        "`org.apache.kafka.metadata.authorizer.StandardAuthorizer` enforces ACLs on every \
         listener. --sasl does so too."),
    broker("super.users", Text, "",
        "The principals whom no ACL binds, such as `User:alice`, with semicolons between."),
    broker("allow.everyone.if.no.acl.found", Boolean, "false",
        "While ACLs are enforced, whether anyone may use a resource that has none."),
];
