//! One core's world: its runtime, mailbox and partition replicas.

pub mod budget;
pub mod env;
pub mod mesh;
pub mod replicas;
pub mod sync;
