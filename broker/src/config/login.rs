//! PLACEHOLDER

use super::{ConfigError, Given};

#[derive(Clone, Debug, PartialEq)]
pub struct LoginConfig {
    /// Whether `--sasl` is given.
    pub sasl: bool,
    /// The name from `--superuser`.
    pub superuser: Option<String>,
}

impl LoginConfig {
    pub(super) fn new<'a>(_: &Given, _: impl Fn(&str) -> &'a str) -> Result<Self, ConfigError> {
        Ok(Self {
            sasl: false,
            superuser: None,
        })
    }
}
