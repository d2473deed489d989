//! Checks how a suite's batches were stored, which its own client cannot see.
//!
//! A client that dislikes the advertised versions silently stops compressing, or stops being
//! idempotent, and its round trip still succeeds. So a client's suite writes to the topics
//! `codec-<name>` and `idempotent`, and their batch headers are read here.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_client::Client;
use millrace_proto::Offset;
use millrace_proto::batch::{self, Batch, Codec};

const TIMEOUT: Duration = Duration::from_secs(10);
const CODEC_TOPICS: [(&str, Codec); 4] = [
    ("codec-gzip", Codec::Gzip),
    ("codec-snappy", Codec::Snappy),
    ("codec-lz4", Codec::Lz4),
    ("codec-zstd", Codec::Zstd),
];

pub fn check_codecs(broker: SocketAddr) -> Result<()> {
    let mut client = Client::connect(&[broker.to_string()], TIMEOUT)?;
    for (topic, wanted) in CODEC_TOPICS {
        for batch in first_batches(&mut client, topic)? {
            let codec = batch.codec()?;
            ensure!(codec == wanted, "{topic} has a batch with codec {codec:?}");
        }
    }
    Ok(())
}

pub fn check_idempotent(broker: SocketAddr) -> Result<()> {
    let mut client = Client::connect(&[broker.to_string()], TIMEOUT)?;
    for batch in first_batches(&mut client, "idempotent")? {
        ensure!(batch.producer_id().is_some(), "a batch has no producer id");
    }
    Ok(())
}

fn first_batches(client: &mut Client, topic: &str) -> Result<Vec<Batch>> {
    let start = BTreeMap::from([(0, Offset(0))]);
    let fetched = client.fetch(topic, &start, TIMEOUT)?.pop();
    let fetched = fetched.with_context(|| format!("{topic} is empty"))?;
    Ok(batch::split(fetched.record_set).collect::<Result<_, _>>()?)
}
