//! The journal, checkpoint and segments of one shard.

pub mod disk;
