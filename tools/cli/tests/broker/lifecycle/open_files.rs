//! A node under a `ulimit -n` that it cannot raise.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::harness::records::*;
use crate::harness::{Launch, assert_refuses};

/// The least for two shards.
const LEAST: u64 = 384;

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
    assert_refuses(command, &["383 open files", "384 or more", "ulimit -n"]);
}

#[test]
fn the_fewest_open_files_serve_more_segments_than_that() {
    let mut broker = Launch::new().start_with(|command| limit(command, LEAST));
    let topic = broker.topic("a", 400, &[]);
    let mut connections: Vec<_> = (0..90).map(|_| broker.connect()).collect();
    // This is large enough to go straight to a segment.
    let large = batch(vec![7; 130 << 10]);
    let all: Vec<_> = (0..400).map(|index| (index, &large)).collect();
    let reply = connections[0].call(&topic.produce(&all)).unwrap();
    assert_eq!(outcomes(&reply), [Ok(0); 400]);
    for index in 0..400 {
        assert_eq!(topic.read(&mut connections[1], index).len(), 1);
    }
    broker.stop();
    assert!(!broker.process.log().contains(" ERROR "));
}
