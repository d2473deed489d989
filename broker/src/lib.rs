//! The Kafka service.

pub mod api;
mod broker;
mod cluster;
pub mod config;
pub mod connection;
mod controller;
mod coordination;
pub mod fetch;
mod group;
mod http;
mod latency;
pub mod logging;
pub mod metadata;
mod metrics;
pub mod node;
pub mod process;
mod quota;
mod registry;
pub mod security;
pub mod tiering;
mod transaction;

pub use broker::Broker;
