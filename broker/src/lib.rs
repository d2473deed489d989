//! The Kafka service.

pub mod api;
mod broker;
pub mod config;
pub mod connection;
pub mod fetch;
pub mod metadata;

pub use broker::Broker;
