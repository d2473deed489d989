//! Tests of the real binary, through real sockets and a real disk.

mod admin;
mod bench_command;
mod configuration;
mod groups;
mod harness;
mod lifecycle;
mod topic_command;
