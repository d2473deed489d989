//! `millrace inspect` on the files of real nodes, with bytes flipped in them.

mod journal;
mod reading;
mod segments;
mod tiered;
mod transactions;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::harness::records::{Topic, batch};
use crate::harness::{Broker, Launch, PATIENCE, millrace};

const WHOLE: Option<i32> = Some(0);
const DAMAGED: Option<i32> = Some(3);
/// A batch of this size goes straight to its segment, with all before it.
const LARGE: usize = 200_000;

fn start() -> Broker {
    let launch = Launch::new().flag("shards", "1").flag("memory", "64MiB");
    launch
        .set("log.cleaner.backoff.ms", "50")
        .set("offsets.topic.num.partitions", "1")
        .set("transaction.state.log.num.partitions", "1")
        .start()
}

/// A value that names its offset, and can be found in a file.
fn value(offset: i64, bytes: usize) -> String {
    format!("<{offset:04}>") + &".".repeat(bytes)
}

impl Topic {
    /// A record to a batch, each of which must get its offset.
    fn fill(&self, node: &Broker, offsets: impl IntoIterator<Item = i64>, bytes: usize) {
        let connection = &mut node.connect();
        for offset in offsets {
            assert_eq!(
                self.append(connection, 0, &batch(value(offset, bytes))),
                Ok(offset)
            );
        }
    }
}

impl Broker {
    fn inspection(&self, line: &str) -> Command {
        let mut command = millrace(format!("inspect {line}").trim());
        command.arg("--data-dir").arg(self.data_dir());
        command
    }

    /// The exit status and the output.
    #[track_caller]
    fn inspect(&self, line: &str) -> (Option<i32>, String) {
        let output = self
            .inspection(line)
            .stdout(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        (
            output.status.code(),
            String::from_utf8(output.stdout).unwrap(),
        )
    }

    #[track_caller]
    fn inspect_json(&self, line: &str, status: Option<i32>) -> Vec<Value> {
        let (code, output) = self.inspect(format!("{line} --format json").trim());
        assert_eq!(code, status, "{output}");
        let values = serde_json::Deserializer::from_str(&output).into_iter();
        values.map(Result::unwrap).collect()
    }

    /// Salvages what the dry run has said, and returns that.
    #[track_caller]
    fn salvage(&self) -> Value {
        let before = self.files();
        let plan = self.inspect_json("salvage --dry-run", DAMAGED).remove(0);
        assert!(self.files() == before, "the dry run has changed a file");
        let done = self.inspect_json("salvage --yes", WHOLE).remove(0);
        assert_eq!(done["partitions"], plan["partitions"]);
        self.inspect_json("", WHOLE);
        done
    }

    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn add(path: &Path, files: &mut BTreeMap<PathBuf, Vec<u8>>) {
            match fs::read_dir(path) {
                Ok(entries) => entries.for_each(|entry| add(&entry.unwrap().path(), files)),
                Err(_) if path.ends_with("spare") => {}
                Err(_) => _ = files.insert(path.to_owned(), fs::read(path).unwrap()),
            }
        }
        let mut files = BTreeMap::new();
        add(&self.data_dir(), &mut files);
        files
    }

    /// The file with this in its name that has the text, and where.
    #[track_caller]
    fn find(&self, name: &str, text: &str) -> (PathBuf, usize) {
        let files = self.files().into_iter();
        let mut named =
            files.filter(|(path, _)| path.file_name().unwrap().to_str().unwrap().contains(name));
        let place = |content: &[u8]| {
            content
                .windows(text.len())
                .position(|w| w == text.as_bytes())
        };
        named
            .find_map(|(path, content)| Some((path, place(&content)?)))
            .unwrap()
    }

    /// The offsets that librdkafka reads as committed from partition 0, to its end.
    fn offsets(&self, topic: &str) -> Vec<i64> {
        let consumer: BaseConsumer = self.rdkafka(&[
            ("group.id", "unused"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", "10"),
        ]);
        let (mut partitions, mut offsets) = (TopicPartitionList::new(), Vec::new());
        partitions
            .add_partition_offset(topic, 0, Offset::Offset(0))
            .unwrap();
        consumer.assign(&partitions).unwrap();
        loop {
            let record = match consumer.poll(PATIENCE).unwrap() {
                Err(KafkaError::PartitionEOF(_)) => return offsets,
                record => record.unwrap(),
            };
            assert!(
                record
                    .payload()
                    .unwrap()
                    .starts_with(value(record.offset(), 0).as_bytes())
            );
            offsets.push(record.offset());
        }
    }
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut content = fs::read(path).unwrap();
    change(&mut content);
    fs::write(path, content).unwrap();
}

fn flip((path, byte): (PathBuf, usize)) {
    edit(&path, |content| content[byte] ^= 0x10);
}

/// What a report says of a topic's partition 0.
#[track_caller]
fn about<'a>(report: &'a Value, topic: &str) -> &'a Value {
    let mut partitions = report["partitions"].as_array().unwrap().iter();
    let found = partitions.find(|partition| partition["topic"] == topic);
    found.unwrap_or_else(|| panic!("{topic} is not in {report:#}"))
}

fn lost(partition: &Value) -> Vec<i64> {
    let ranges = partition["lost"].as_array().unwrap().iter();
    (ranges.flat_map(|r| r["first"].as_i64().unwrap()..=r["last"].as_i64().unwrap())).collect()
}

fn without(offsets: std::ops::Range<i64>, lost: &[i64]) -> Vec<i64> {
    offsets.filter(|offset| !lost.contains(offset)).collect()
}
