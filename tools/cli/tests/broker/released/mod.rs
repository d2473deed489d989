//! What a release stored opens in every later one, and reads the same.
//!
//! Each archive in `tests/released` has a killed node's data directory, its remote store, and what
//! the commands printed of those then. An archive is never changed: a new format adds its own.

mod sample;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use millrace_proto::TopicId;
use serde_json::Value;
use tempfile::TempDir;

use crate::cluster::requests::metadata;
use crate::harness::records::{Topic, batch};
use crate::harness::secured::{SUPERUSER, SUPERUSER_PASSWORD};
use crate::harness::{Broker, Launch, Outcome, millrace, name};
use crate::registry::address_of;
use crate::transactions::producer::{Producer, Protocol};

const ARCHIVES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");
/// In an archive: a list of command lines, each with the JSON values that it printed.
const ANSWERS: &str = "answers.json";
const READ_TIERED: &str = "topic consume tiered --read-committed";

fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn tar(words: &str, archive: &Path, dir: &Path, members: &[&str]) {
    let mut tar = Command::new("tar");
    tar.args(words.split(' ')).arg(archive).arg("-C").arg(dir);
    assert!(tar.args(members).status().unwrap().success());
}

/// Nothing expires, however old the archive is.
fn launch(dir: &Path) -> Launch {
    let store = format!("file://{}", dir.join("store").display());
    (Launch::new().sasl().flag("memory", "128MiB"))
        .flag("registry", "127.0.0.1:0")
        .flag("remote-store", &store)
        .set("offsets.retention.minutes", &i32::MAX.to_string())
        .set("log.retention.ms", "-1")
        .set("remote.log.manager.task.interval.ms", "50")
}

fn on_data(dir: &Path) -> Launch {
    launch(dir).flag("data-dir", dir.join("data").to_str().unwrap())
}

/// A command line, as the superuser.
fn run(node: &Broker, line: &str, input: &str) -> Outcome {
    let mut command = millrace(line);
    command.envs([
        ("MILLRACE_CLIENT_BROKERS", node.address.as_str()),
        ("MILLRACE_CLIENT_ADMIN", &node.http),
        ("MILLRACE_CLIENT_REGISTRY", &address_of(node)),
        ("MILLRACE_CLIENT_SASL_USER", SUPERUSER),
        ("MILLRACE_CLIENT_SASL_PASSWORD", SUPERUSER_PASSWORD),
    ]);
    Outcome::run(command, input.as_bytes())
}

fn ask(node: &Broker, line: &str) -> Value {
    let output = run(node, &format!("{line} --format json"), "").bytes();
    let values = serde_json::Deserializer::from_slice(&output).into_iter::<Value>();
    values.map(Result::unwrap).collect()
}

/// A later release may add members to an object.
#[track_caller]
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (key, old) in then {
                let new = now
                    .get(key)
                    .unwrap_or_else(|| panic!("{place} lacks {key}"));
                assert_keeps(new, old, &format!("{place}.{key}"));
            }
        }
        (Value::Array(now), Value::Array(then)) => {
            assert_eq!(now.len(), then.len(), "{place}");
            for (at, (new, old)) in now.iter().zip(then).enumerate() {
                assert_keeps(new, old, &format!("{place}[{at}]"));
            }
        }
        _ => assert!(now == then, "{place} is {now:.200}, and was {then:.200}"),
    }
}

fn existing(node: &Broker, topic: &str) -> Topic {
    let (mut all, name) = (metadata(node).topics.into_iter(), name(topic));
    let found = all.find(|each| each.name.as_ref() == Some(&name));
    let id = TopicId(found.unwrap().topic_id);
    Topic { name, id }
}

/// Each archive unpacked, with its answers.
fn samples() -> Vec<(TempDir, Vec<(String, Value)>)> {
    let unpack = |archive: PathBuf| {
        let dir = scratch();
        tar("--no-same-owner -xzf", &archive, dir.path(), &[]);
        let answers = fs::read(dir.path().join(ANSWERS)).unwrap();
        (dir, serde_json::from_slice(&answers).unwrap())
    };
    let archives = fs::read_dir(ARCHIVES).unwrap();
    let all = Vec::from_iter(archives.map(|entry| unpack(entry.unwrap().path())));
    assert!(!all.is_empty());
    all
}

#[test]
fn a_released_data_directory_opens_whole_and_takes_writes() {
    for (dir, answers) in samples() {
        let data = dir.path().join("data");
        let mut inspect = millrace("inspect --data-dir");
        inspect.arg(&data);
        Outcome::run(inspect, b"").bytes();
        let mut node = on_data(dir.path()).start();
        for round in 0..2 {
            for (line, then) in &answers {
                assert_keeps(&ask(&node, line), then, line);
            }
            if round == 0 {
                node.stop();
                node.restart_with(&["--shards", "1"]);
            }
        }
        let plain = existing(&node, "plain");
        let (end, _) = plain.find(&node, -1);
        // Its password and its ACL are stored.
        let written = plain.append(&mut node.connect_as("billing"), 0, &batch("new"));
        assert_eq!(written, Ok(end));
        let mut producer = Producer::start(&node, "payer", Protocol::Explicit);
        assert_eq!(producer.write(&node, &plain, "newer"), Ok(end + 1));
        producer.end(&node, true).unwrap();
    }
}

#[test]
fn a_released_store_is_restored_from() {
    for (dir, answers) in samples() {
        let node = launch(dir.path()).start();
        run(&node, "topic restore tiered --yes", "").bytes();
        let (line, then) = answers
            .iter()
            .find(|(line, _)| line == READ_TIERED)
            .unwrap();
        assert_keeps(&ask(&node, line), then, line);
    }
}
