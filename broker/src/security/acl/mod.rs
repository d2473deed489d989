//! Kafka's ACLs, decided as by its `StandardAuthorizer`.
//!
//! The [`Acls`] are part of the image. Each request gets an [`Access`] from the image of its
//! shard as it starts, so no verdict outlives a change. The API table says what each API needs.

mod access;
mod alter;
mod binding;
mod filter;
mod host;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use access::{Access, CLUSTER_NAME, Denied, Viewer, may_on_cluster};
pub(crate) use alter::{CreateAcl, DeleteAcls};
pub(crate) use binding::Acl;
pub use binding::{Operation, ResourceType};
pub(crate) use filter::Filter;
pub use table::Acls;
