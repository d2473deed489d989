//! The Kafka service.

mod broker;
pub mod config;
pub mod metadata;

pub use broker::Broker;
