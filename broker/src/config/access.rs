//! PLACEHOLDER

use super::{ConfigError, Given, LoginConfig};

#[derive(Clone, Debug, PartialEq)]
pub struct AccessConfig {
    /// Whether ACLs are enforced.
    pub is_enforced: bool,
}

impl AccessConfig {
    pub(super) fn new<'a>(
        login: &LoginConfig,
        _: &Given,
        _: impl Fn(&str) -> &'a str,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            is_enforced: login.sasl,
        })
    }
}
