//! Who a client is, and what it may do.
//!
//! `tls` and `login` give a connection its [`Principal`], and `acl` decides each request by that.

pub mod acl;
pub mod login;
mod refusals;
pub mod tls;

use std::fmt;

use kafka_protocol::protocol::StrBytes;

pub(crate) use refusals::RefusalLog;

/// A user, by name. ACLs write it with `User:` before it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Principal(StrBytes);

impl Principal {
    /// Whoever has neither logged in nor shown a certificate.
    pub fn anonymous() -> Self {
        Self(StrBytes::from_static_str("ANONYMOUS"))
    }

    pub fn user(name: &str) -> Self {
        Self(name.to_owned().into())
    }

    pub fn name(&self) -> &StrBytes {
        &self.0
    }
}

/// For logs, where a name must not pass for anything else.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"User:{}\"", self.0.escape_debug())
    }
}
