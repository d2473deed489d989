//! Which ACLs DescribeAcls and DeleteAcls mean.

use std::ops::Bound;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use super::binding::{Entry, Operation, PatternType, Permission, ResourceType, WILDCARD};
use crate::controller::Refusal;

const ANY: i8 = 1;
/// A pattern type that asks for all the ACLs that apply to the name.
const MATCH: i8 = 2;

/// What is `None` may be anything.
#[derive(Clone, Debug)]
pub(crate) struct Filter {
    kind: Option<ResourceType>,
    form: Option<PatternType>,
    name: Option<String>,
    /// Whether the wildcard and the name's prefixes count as the name.
    widens: bool,
    principal: Option<String>,
    host: Option<String>,
    operation: Option<Operation>,
    permission: Option<Permission>,
}

impl Filter {
    pub(super) const ANY: &Self = &Self {
        kind: None,
        form: None,
        name: None,
        widens: false,
        principal: None,
        host: None,
        operation: None,
        permission: None,
    };

    pub fn new(given: &DeleteAclsFilter) -> Result<Self, Refusal> {
        let widens = given.pattern_type_filter == MATCH;
        let form = if widens {
            ANY
        } else {
            given.pattern_type_filter
        };
        Ok(Self {
            kind: unless_any(given.resource_type_filter, ResourceType::parse)?,
            form: unless_any(form, PatternType::parse)?,
            name: given.resource_name_filter.as_deref().map(str::to_owned),
            widens,
            principal: given.principal_filter.as_deref().map(str::to_owned),
            host: given.host_filter.as_deref().map(str::to_owned),
            operation: unless_any(given.operation, Operation::parse)?,
            permission: unless_any(given.permission_type, Permission::parse)?,
        })
    }

    pub(super) fn types(&self) -> impl Iterator<Item = (ResourceType, PatternType)> {
        let kinds = ResourceType::EACH.iter();
        let all = kinds.flat_map(|&kind| PatternType::EACH.iter().map(move |&form| (kind, form)));
        all.filter(|&(kind, form)| fits(self.kind, kind) && fits(self.form, form))
    }

    /// No name outside it can match.
    pub(super) fn name_range(&self) -> (Bound<&str>, Bound<&str>) {
        let only = self.name.as_deref().filter(|_| !self.widens);
        let bound = only.map_or(Bound::Unbounded, Bound::Included);
        (bound, bound)
    }

    pub(super) fn has_name(&self, form: PatternType, name: &str) -> bool {
        self.name.as_deref().is_none_or(|wanted| match form {
            _ if !self.widens => wanted == name,
            PatternType::Literal => wanted == name || name == WILDCARD,
            PatternType::Prefixed => wanted.starts_with(name),
        })
    }

    pub(super) fn has_entry(&self, entry: &Entry) -> bool {
        fits(self.operation, entry.operation)
            && fits(self.permission, entry.permission)
            && fits(self.principal.as_deref(), &*entry.principal)
            && fits(self.host.as_deref(), &*entry.host.text)
    }
}

fn unless_any<T>(code: i8, parse: fn(i32) -> Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| parse(code.into())).transpose()
}

fn fits<T: PartialEq>(wanted: Option<T>, value: T) -> bool {
    wanted.is_none_or(|wanted| wanted == value)
}
