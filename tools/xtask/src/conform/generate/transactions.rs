//! Moves of two transactional producers, which share a topic and a group of their own.

use anyhow::Result;
use serde_json::{Value, json};

use super::Generator;
use crate::conform::chores::list;

const MOVE_COUNT: usize = 60;
const TOPIC: &str = "transacted";
const GROUP: &str = "$transacted";
const PARTITION_COUNT: usize = 2;
/// No transaction times out during a seed.
const TIMEOUT_MS: i32 = 600_000;

/// What Kafka's replies have shown of a transactional id.
#[derive(Default)]
struct Producer {
    id: &'static str,
    producer_id: Value,
    epoch: i64,
    /// Whether it speaks the versions that have an epoch per transaction.
    bumps: bool,
    sequences: [i64; PARTITION_COUNT],
}

type Move = fn(&mut Generator, &mut Producer) -> Result<()>;

/// Each with its weight.
const MOVES: &[(usize, Move)] = &[(1, init), (8, produce), (3, stage), (5, end), (6, look)];

pub fn run(g: &mut Generator) -> Result<()> {
    let topic = json!({"Name": TOPIC, "NumPartitions": PARTITION_COUNT});
    g.call("CreateTopics", json!({"Topics": [topic]}))?;
    // Only Kafka lets a partition's very first batch start at any number.
    let firsts = Value::from_iter((0..PARTITION_COUNT).map(|index| json!([TOPIC, index, 1])));
    g.call_at("Produce", 9, json!({"At": firsts}))?;
    let mut producers = ["$p", "$q"].map(|id| Producer {
        id,
        ..Producer::default()
    });
    let moves = Vec::from_iter(MOVES.iter().flat_map(|&(weight, one)| vec![one; weight]));
    for _ in 0..MOVE_COUNT {
        let producer = &mut producers[g.rng.usize(..2)];
        let next = match producer.producer_id.is_null() {
            true => init,
            false => g.pick(&moves),
        };
        next(g, producer)?;
        if !g.pair.case.mismatches.is_empty() {
            break;
        }
    }
    Ok(())
}

impl Producer {
    /// Mostly the right one.
    fn claimed_epoch(&self, g: &mut Generator) -> i64 {
        g.or_odd(self.epoch, &[(self.epoch - 1).max(0)])
    }

    fn by(&self, g: &mut Generator) -> Value {
        json!([self.id, self.claimed_epoch(g), self.producer_id])
    }

    /// `first_bumping` is the API's first version with an epoch per transaction.
    fn version(&self, g: &mut Generator, api: &str, least: i16, first_bumping: i16) -> i16 {
        match self.bumps {
            true => g.version(api, first_bumping),
            false => g.rng.i16(least..first_bumping),
        }
    }

    fn renew(&mut self, reply: &Value) {
        if let (Some(0), Some(epoch)) =
            (reply["ErrorCode"].as_i64(), reply["ProducerEpoch"].as_i64())
            && (epoch > self.epoch || self.producer_id.is_null())
        {
            (self.producer_id, self.epoch) = (reply["ProducerId"].clone(), epoch);
            self.sequences = Default::default();
        }
    }
}

fn init(g: &mut Generator, p: &mut Producer) -> Result<()> {
    let mut request = json!({"TransactionalId": p.id, "TransactionTimeoutMs": TIMEOUT_MS});
    if !p.producer_id.is_null() && g.rng.bool() {
        request["By"] = json!([p.id, p.epoch, p.producer_id]);
    }
    p.renew(&g.call("InitProducerId", request)?);
    p.bumps = g.rng.bool();
    Ok(())
}

fn produce(g: &mut Generator, p: &mut Producer) -> Result<()> {
    let (index, count) = (g.rng.usize(..PARTITION_COUNT), g.rng.i64(1..=3));
    if !p.bumps && !g.one_in(8) {
        let (version, by) = (g.rng.i16(0..=3), p.by(g));
        let request = json!({"By": by, "At": [[TOPIC, index]]});
        g.call_at("AddPartitionsToTxn", version, request)?;
    }
    let (version, epoch) = (p.version(g, "Produce", 3, 12), p.claimed_epoch(g));
    // Kafka holds a new producer to the sequence of a write that it was refused for good.
    let sequence = match p.sequences[index] {
        0 if !p.bumps => 0,
        next => g.or_odd(next, &[next + 1]),
    };
    let batch = json!({"Count": count, "Txn": [epoch, sequence, p.producer_id]});
    let request = json!({"TransactionalId": p.id, "At": [[TOPIC, index, batch]]});
    let reply = g.call_at("Produce", version, request)?;
    let result = &reply["Responses"][0]["PartitionResponses"][0];
    if result["ErrorCode"] == 0 && epoch == p.epoch {
        p.sequences[index] = sequence + count;
    }
    Ok(())
}

fn stage(g: &mut Generator, p: &mut Producer) -> Result<()> {
    if !p.bumps && !g.one_in(8) {
        let request = json!({"By": p.by(g), "GroupId": GROUP});
        g.call("AddOffsetsToTxn", request)?;
    }
    let version = p.version(g, "TxnOffsetCommit", 0, 5);
    let at = json!([[TOPIC, g.rng.usize(..PARTITION_COUNT), g.rng.u8(..)]]);
    let request = json!({"By": p.by(g), "GroupId": GROUP, "At": at});
    g.call_at("TxnOffsetCommit", version, request).map(drop)
}

fn end(g: &mut Generator, p: &mut Producer) -> Result<()> {
    let version = p.version(g, "EndTxn", 0, 5);
    let request = json!({"By": p.by(g), "Committed": g.rng.bool()});
    p.renew(&g.call_at("EndTxn", version, request)?);
    Ok(())
}

fn look(g: &mut Generator, p: &mut Producer) -> Result<()> {
    let index = g.rng.usize(..PARTITION_COUNT);
    let place = json!([[TOPIC, index]]);
    let (api, request) = match g.rng.u8(..6) {
        0 => ("DescribeTransactions", json!({"TransactionalIds": [p.id]})),
        1 => ("ListTransactions", json!({})),
        2 => ("DescribeProducers", json!({"At": place})),
        3 => {
            let group = json!({"GroupId": GROUP, "At": place});
            let mut request = group.clone();
            request["Groups"] = json!([group]);
            request["RequireStable"] = g.rng.bool().into();
            ("OffsetFetch", request)
        }
        _ => {
            let request = json!({"At": [[TOPIC, index, -1]], "IsolationLevel": g.rng.u8(..2)});
            let reply = g.call("ListOffsets", request)?;
            let partitions = list(&reply["Topics"][0]["Partitions"]);
            let end = partitions.first().and_then(|one| one["Offset"].as_i64());
            let at = json!([[TOPIC, index, g.rng.i64(0..=end.unwrap_or(0).max(0))]]);
            (
                "Fetch",
                json!({"At": at, "IsolationLevel": g.or_odd(1, &[0])}),
            )
        }
    };
    g.call(api, request).map(drop)
}
