//! One core's world: its runtime, mailbox and partition replicas.

pub mod env;
