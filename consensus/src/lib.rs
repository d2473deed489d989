//! Raft groups with no I/O.
