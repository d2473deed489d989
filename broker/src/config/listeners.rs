//! PLACEHOLDER

/// A port for Kafka clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    pub has_tls: bool,
    pub has_sasl: bool,
}
