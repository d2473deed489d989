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
pub mod metadata;
pub mod node;
pub mod process;
mod transaction;

pub use broker::Broker;
