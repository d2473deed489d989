//! PLACEHOLDER

use millrace_proto::stored::metadata::{self as stored, record::Change};

/// Every ACL of the cluster. It is part of the image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {}

impl Acls {
    pub(crate) fn add(&mut self, _: &stored::Acl) {}

    pub(crate) fn remove(&mut self, _: &stored::Acl) {}

    /// The records that state them all.
    pub(crate) fn records(&self) -> impl Iterator<Item = Change> {
        std::iter::empty()
    }
}
