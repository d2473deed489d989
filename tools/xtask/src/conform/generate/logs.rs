//! Moves that write, read and trim partitions.

use anyhow::Result;
use serde_json::{Value, json};

use super::Generator;
use crate::conform::chores::list;

/// Kafka takes any id, and gives out none this large.
const PRODUCERS: [i64; 2] = [1_000_001, 1_000_002];
/// Times are drawn from so few that they collide.
const TIME_COUNT: u32 = 40;

/// What Kafka's replies have shown of a partition.
#[derive(Clone, Default)]
pub struct Log {
    start: i64,
    end: i64,
    /// For each of [`PRODUCERS`], the batches that were stored.
    batches: [Vec<Value>; 2],
}

impl Generator<'_, '_> {
    fn log(&mut self, topic: &str, index: i64) -> Option<&mut Log> {
        (self.topics.get_mut(topic)?).get_mut(usize::try_from(index).ok()?)
    }

    /// Mostly inside the log.
    fn offset(&mut self, topic: &str, index: i64) -> i64 {
        let (start, end) = self
            .log(topic, index)
            .map_or((0, 0), |log| (log.start, log.end));
        let inside = self.rng.i64(start..=end.max(start));
        let usual = self.pick(&[start, end, inside, inside]);
        self.or_odd(usual, &[start - 1, end + 1, 0, -1, -2, i64::MAX])
    }

    fn time(&mut self) -> Value {
        format!("@t+{}", self.rng.u32(..TIME_COUNT)).into()
    }

    fn claimed_epoch(&mut self) -> Value {
        let usual = self.pick(&[-1, 0]);
        json!({"CurrentLeaderEpoch": self.or_odd(usual, &[-2, 1])})
    }
}

pub fn produce(g: &mut Generator) -> Result<()> {
    let (at, version) = (
        g.at(3, |g, t, i| vec![batch(g, t, i)]),
        g.version("Produce", 3),
    );
    let usual = g.pick(&[-1, 1]);
    let request = json!({"Acks": g.or_odd(usual, &[2]), "At": at});
    let reply = g.call_at("Produce", version, request)?;
    for place in list(&at) {
        let (name, index) = (place[0].as_str().unwrap_or_default(), &place[1]);
        let id = format!("@id:{name}#");
        let is_it = |topic: &&Value| {
            topic["Name"] == name
                || topic["TopicId"]
                    .as_str()
                    .is_some_and(|its| its.starts_with(&id))
        };
        let topics = list(&reply["Responses"]).iter().filter(is_it);
        let mut partitions = topics.flat_map(|topic| list(&topic["PartitionResponses"]));
        let base = partitions
            .find(|one| one["Index"] == *index)
            .map(|one| &one["BaseOffset"]);
        if let Some(log) = index.as_i64().and_then(|index| g.log(name, index))
            && base == Some(&json!(log.end))
        {
            log.end += list(&place[2]["Records"]).len() as i64;
            if let Some(n) = PRODUCERS
                .iter()
                .position(|id| place[2]["Producer"][0] == *id)
            {
                log.batches[n].push(place[2].clone());
            }
        }
    }
    Ok(())
}

fn batch(g: &mut Generator, topic: &str, index: i64) -> Value {
    let records = Value::from_iter((0..g.rng.usize(1..=4)).map(|_| record(g)));
    let codec = g.pick(&["none", "none", "gzip", "snappy", "lz4", "zstd"]);
    let mut batch = json!({"Records": records, "Codec": codec});
    let producer = g.rng.usize(..2 * PRODUCERS.len());
    let log = g.log(topic, index).cloned();
    let Some(log) = log.filter(|_| producer < PRODUCERS.len()) else {
        let headers = [
            json!({"Crc": 1}),
            json!({"BaseOffset": 1}),
            json!({"LastOffsetDelta": 9}),
            json!({"MaxTimestamp": -1}),
            json!({"PartitionLeaderEpoch": 3}),
        ];
        batch["Header"] = g.or_odd(json!({}), &headers);
        return batch;
    };
    let sent = &log.batches[producer];
    if !sent.is_empty() && g.one_in(5) {
        return g.pick(&sent[sent.len().saturating_sub(7)..]);
    }
    let (epoch, next) = sent.last().map_or((0, 0), |last| {
        let number = |n: usize| last["Producer"][n].as_i64().unwrap_or_default();
        (number(1), number(2) + list(&last["Records"]).len() as i64)
    });
    let odd = [
        (epoch, next + 1),
        (epoch + 1, 0),
        (epoch + 1, next),
        ((epoch - 1).max(0), next),
    ];
    // Only Kafka lets a partition's very first batch start at any number.
    let (epoch, sequence) = if log.end == 0 {
        (0, 0)
    } else {
        g.or_odd((epoch, next), &odd)
    };
    batch["Producer"] = json!([PRODUCERS[producer], epoch, sequence]);
    batch
}

fn record(g: &mut Generator) -> Value {
    let (key, value) = (format!("k{}", g.rng.u8(..4)), format!("v{}", g.rng.u16(..)));
    let time = g.time();
    json!({
        "Time": if g.one_in(40) { json!("@t+9000000") } else { time },
        "Key": g.or_odd(json!(key), &[json!(""), Value::Null]),
        "Value": g.or_odd(json!(value), &[json!(""), json!("@200*x"), Value::Null]),
        "Headers": g.or_odd(json!([]), &[json!([["h", "1"], ["h", null]])]),
    })
}

fn positions(g: &mut Generator, most: usize) -> Value {
    g.at(most, |g, topic, index| {
        let mut others = g.claimed_epoch();
        others["PartitionMaxBytes"] = g.or_odd(1 << 20, &[0, 1, 100, 300]).into();
        vec![g.offset(topic, index).into(), others]
    })
}

pub fn fetch(g: &mut Generator) -> Result<()> {
    // Kafka spends a reply's limit on parts of batches too, which leaves less for later partitions.
    let (most, max_bytes) = g.or_odd((4, i32::MAX), &[(4, 0), (1, 100), (1, 300)]);
    let request = json!({
        "At": positions(g, most),
        "MaxBytes": max_bytes,
        "IsolationLevel": g.rng.u8(..2),
    });
    g.call("Fetch", request).map(drop)
}

pub fn fetch_in_session(g: &mut Generator) -> Result<()> {
    let kept = g.session.filter(|_| !g.one_in(12));
    let (version, epoch) = kept.unwrap_or_else(|| (g.version("Fetch", 7), 0));
    let mut request = json!({"SessionEpoch": epoch});
    if g.session.is_some() {
        request["SessionId"] = json!("@session");
    }
    if epoch == 0 || g.rng.bool() {
        request["At"] = positions(g, 3);
    }
    if epoch > 0 && g.one_in(4) {
        // Kafka serves a partition that is both listed and forgotten, if that empties the session.
        let is_listed = |(topic, index): &(String, i64)| {
            (list(&request["At"]).iter()).any(|place| place[0] == *topic && place[1] == *index)
        };
        let places = g.places(2).into_iter().filter(|place| !is_listed(place));
        let forgotten = places.map(|(topic, index)| json!({"Topic": topic, "Partitions": [index]}));
        request["ForgottenTopicsData"] = forgotten.collect();
    }
    let reply = g.call_at("Fetch", version, request)?;
    g.session = reply["SessionId"]
        .is_string()
        .then_some((version, epoch + 1));
    Ok(())
}

pub fn list_offsets(g: &mut Generator) -> Result<()> {
    let at = g.at(4, |g, topic, index| {
        // Asked for the latest time, Kafka may answer with a record that has been deleted.
        let is_whole = g.log(topic, index).is_none_or(|log| log.start == 0);
        let latest = if is_whole { -3 } else { -1 };
        let (time, mark) = (g.time(), json!(g.pick(&[0, -1, -2, latest, -4, -5, -6])));
        vec![g.pick(&[time, mark]), g.claimed_epoch()]
    });
    let request = json!({"At": at, "IsolationLevel": g.rng.u8(..2)});
    g.call("ListOffsets", request).map(drop)
}

pub fn delete_records(g: &mut Generator) -> Result<()> {
    let at = g.at(2, |g, topic, index| vec![g.offset(topic, index).into()]);
    let reply = g.call("DeleteRecords", json!({"At": at}))?;
    for topic in list(&reply["Topics"]) {
        for partition in list(&topic["Partitions"]) {
            if let (Some(name), Some(index), Some(start @ 0..)) = (
                topic["Name"].as_str(),
                partition["PartitionIndex"].as_i64(),
                partition["LowWatermark"].as_i64(),
            ) && let Some(log) = g.log(name, index)
            {
                log.start = start;
            }
        }
    }
    Ok(())
}

pub fn end_of_epoch(g: &mut Generator) -> Result<()> {
    let at = g.at(3, |g, _, _| {
        vec![g.or_odd(0, &[-1, 1]).into(), g.claimed_epoch()]
    });
    g.call("OffsetForLeaderEpoch", json!({"At": at})).map(drop)
}

pub fn new_producer(g: &mut Generator) -> Result<()> {
    let request = json!({"ProducerId": g.pick(&[-1, 7]), "ProducerEpoch": g.pick(&[-1, 0])});
    g.call("InitProducerId", request).map(drop)
}

pub fn describe(g: &mut Generator) -> Result<()> {
    // Kafka frees the space of deleted records later.
    let is_whole = g.topics.values().flatten().all(|log| log.start == 0);
    let api = match is_whole && g.rng.bool() {
        true => "DescribeLogDirs",
        false => "DescribeProducers",
    };
    let at = g.at(3, |_, _, _| vec![]);
    g.call(api, json!({"At": at})).map(drop)
}
