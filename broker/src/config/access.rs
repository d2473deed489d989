//! Whether ACLs are enforced, and on whom.

use std::collections::BTreeSet;

use super::{ConfigError, Given, LoginConfig, typed};
use crate::security::Principal;

const STANDARD_AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

#[derive(Clone, Debug, PartialEq)]
pub struct AccessConfig {
    /// Whether ACLs are enforced.
    pub is_enforced: bool,
    /// Those of `super.users`, and `--superuser`.
    pub superusers: BTreeSet<Principal>,
    pub allows_if_no_acl: bool,
}

impl AccessConfig {
    pub(super) fn new<'a>(
        login: &LoginConfig,
        given: &Given,
        value: impl Fn(&str) -> &'a str,
    ) -> Result<Self, ConfigError> {
        let has_authorizer = given.parse("authorizer.class.name", parse_authorizer)?;
        let superusers = given.parse("super.users", parse_superusers)?;
        let mut superusers = superusers.unwrap_or_default();
        superusers.extend(login.superuser.as_deref().map(Principal::user));
        Ok(Self {
            is_enforced: login.sasl || has_authorizer == Some(true),
            superusers,
            allows_if_no_acl: typed(value("allow.everyone.if.no.acl.found")),
        })
    }
}

fn parse_authorizer(text: &str) -> Result<bool, String> {
    match text.trim() {
        "" => Ok(false),
        STANDARD_AUTHORIZER => Ok(true),
        _ => Err(format!("it must be {STANDARD_AUTHORIZER}, or empty")),
    }
}

/// Semicolons part them, as a certificate's subject has commas.
fn parse_superusers(text: &str) -> Result<BTreeSet<Principal>, String> {
    let items = text
        .split(';')
        .map(str::trim)
        .filter(|item| !item.is_empty());
    let users = items.map(|item| match item.strip_prefix("User:") {
        Some(name) if !name.is_empty() && !name.contains(",User:") => Ok(Principal::user(name)),
        _ => Err("it must be like User:alice;User:CN=bob,O=example".to_owned()),
    });
    users.collect()
}
