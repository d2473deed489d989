//! Tests of the real binary, through real sockets and a real disk.

mod admin;
mod configuration;
mod groups;
mod harness;
mod lifecycle;
