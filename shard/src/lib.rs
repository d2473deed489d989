//! One core's world: its runtime, mailbox, peer links and partition replicas.

pub mod budget;
pub mod env;
pub mod links;
pub mod mesh;
pub mod replicas;
pub mod sync;
