//! PLACEHOLDER

/// One shard's TLS state.
#[derive(Default)]
pub struct Tls {}
