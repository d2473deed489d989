//! Clusters of real processes. `nodes` starts them, `requests` talks to them, and `load` keeps
//! librdkafka writing while a test does its harm.

mod admin;
mod backup;
mod cleanup;
mod command;
mod damage;
mod failover;
mod forming;
mod growing;
mod load;
mod maintenance;
mod nodes;
mod operating;
mod racks;
mod reassignment;
mod refusals;
mod replication;
pub mod requests;
mod settings;

use load::Load;
pub use nodes::{Cluster, free_address};
