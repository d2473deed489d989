//! Tests of the real binary, through real sockets and a real disk.

mod acls;
mod admin;
mod api_versions;
mod bad_input;
mod bench_command;
mod bench_files;
mod bench_output;
mod cleanup;
mod cluster;
mod configuration;
mod connections;
mod fetch;
mod groups;
mod harness;
mod latency;
mod lifecycle;
mod memory;
mod odd_requests;
mod offsets;
mod produce;
mod quotas;
mod secured_commands;
mod settings;
mod topic_command;
mod transactions;
mod txn_command;
