//! A node under a `ulimit -n` that it cannot raise.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::harness::records::*;
use crate::harness::{Launch, assert_refuses};

/// The least for two shards.
const LEAST: u64 = 171;

fn limit(command: &mut Command, files: u64) {
    let (current, maximum) = (Some(files), Some(files));
    let lower = move || Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?);
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(lower) };
}

#[test]
fn too_few_open_files_are_refused() {
    let launch = Launch::new();
    let mut command = launch.command();
    limit(&mut command, LEAST - 1);
    assert_refuses(command, &["170 open files", "171 or more", "ulimit -n"]);
}

#[test]
fn the_fewest_open_files_serve_more_segments_than_that_in_turn() {
    let mut broker = Launch::new().start_with(|command| limit(command, LEAST));
    let topic = broker.topic("a", 200, &[]);
    let mut connections: Vec<_> = (0..40).map(|_| broker.connect()).collect();
    // This is large enough to go straight to a segment.
    let large = batch(vec![7; 130 << 10]);
    for index in 0..200 {
        assert_eq!(topic.append(&mut connections[0], index, &large), Ok(0));
    }
    for index in 0..200 {
        assert_eq!(topic.read(&mut connections[1], index).len(), 1);
    }
    broker.stop();
    assert!(!broker.process.log().contains(" ERROR "));
}
