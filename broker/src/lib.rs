//! The Kafka service.

pub mod api;
mod broker;
mod cluster;
pub mod config;
pub mod connection;
mod controller;
pub mod fetch;
mod group;
mod http;
mod latency;
pub mod metadata;
pub mod node;
pub mod process;

pub use broker::Broker;
