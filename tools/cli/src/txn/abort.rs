//! `txn abort`: through the coordinator by id, or by a marker in one partition.

use anyhow::{Context, Result, ensure};
use millrace_client::transaction_subject;
use millrace_proto::Offset;
use serde_json::json;

use super::parse_id;
use crate::remote::Remote;
use crate::topic::{check_partition, find, parse_name};

#[derive(clap::Args)]
pub struct Args {
    /// Abort this id's transaction in all its partitions, and fence its producer
    #[arg(value_parser = parse_id, required_unless_present = "topic")]
    #[arg(conflicts_with_all = ["topic", "partition", "start_offset"])]
    id: Option<String>,
    /// Abort in one partition of this topic alone: for a transaction that no coordinator will end
    #[arg(long, value_parser = parse_name, requires_all = ["partition", "start_offset"])]
    topic: Option<String>,
    /// That partition
    #[arg(long, value_name = "N", requires = "topic")]
    partition: Option<i32>,
    /// The transaction's first offset there, as `describe --topic` gives it
    #[arg(long, value_name = "OFFSET", requires = "topic")]
    start_offset: Option<i64>,
}

pub fn run(remote: &Remote, args: &Args) -> Result<()> {
    match (&args.id, &args.topic, args.partition, args.start_offset) {
        (Some(id), ..) => fence(remote, id),
        (_, Some(topic), Some(partition), Some(start)) => {
            mark(remote, topic, partition, Offset(start))
        }
        _ => unreachable!("clap requires an id, or all of the rest"),
    }
}

fn fence(remote: &Remote, id: &str) -> Result<()> {
    let mut client = remote.connect()?;
    // Taking over an id would also make one that is mistyped, or stop a producer that is idle.
    let found = client.transaction(id)?;
    ensure!(
        found.state == "Ongoing",
        "{} has no transaction to abort: its state is {}",
        transaction_subject(id),
        found.state.escape_debug()
    );
    client.transactional_producer(id, found.timeout)?;
    remote.print(&json!({ "fenced": id }), || {
        format!("Fenced the producer of {id:?}, and aborted what it had not committed")
    })
}

fn mark(remote: &Remote, topic: &str, partition: i32, start: Offset) -> Result<()> {
    let mut client = remote.connect()?;
    check_partition(&find(&mut client, topic)?, Some(partition))?;
    let open = client.open_transactions(topic, &[partition])?;
    let &found = (open.iter().find(|each| each.start == start)).with_context(|| {
        format!(
            "no open transaction starts at offset {start} in partition {partition} of topic \
             {topic:?}; see `millrace txn describe --topic {topic}`"
        )
    })?;
    client.write_abort_marker(topic, found)?;
    let producer = found.producer.id;
    let json = json!({
        "topic": topic,
        "partition": partition,
        "start_offset": start.0,
        "producer_id": producer.0,
    });
    remote.print(&json, || {
        format!(
            "Aborted the records of producer {producer} in {topic}-{partition}, from offset {start}"
        )
    })
}
