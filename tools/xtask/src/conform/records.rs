//! Record sets: made from a case's description, and taken apart for the comparison.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use millrace_proto::batch::{Batch, BatchBuilder, CHECKED_FROM, Codec, Marker, split};
use millrace_proto::{ProducerId, Timestamp};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The header's fields that a case may overwrite, each with its place and its width.
const HEADER: [(&str, usize, usize); 10] = [
    ("BaseOffset", 0, 8),
    ("Length", 8, 4),
    ("PartitionLeaderEpoch", 12, 4),
    ("Magic", 16, 1),
    ("Crc", 17, 4),
    ("Attributes", 21, 2),
    ("LastOffsetDelta", 23, 4),
    ("BaseTimestamp", 27, 8),
    ("MaxTimestamp", 35, 8),
    ("RecordCount", 57, 4),
];
/// The length counts the bytes from here on.
const LENGTH_END: usize = 12;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Wanted {
    records: Vec<WantedRecord>,
    codec: Option<String>,
    /// The id, the epoch and the first sequence number.
    producer: Option<(i64, i16, i32)>,
    #[serde(default)]
    transactional: bool,
    /// Fields of [`HEADER`].
    #[serde(default)]
    header: Map<String, Value>,
    /// Bytes to overwrite, each as its place and its value. The CRC covers them.
    #[serde(default)]
    patch: Vec<(usize, u8)>,
    /// Bytes to add or take away at the end. The length and the CRC cover them.
    #[serde(default)]
    resize: isize,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct WantedRecord {
    time: i64,
    key: Option<String>,
    value: Option<String>,
    #[serde(default)]
    headers: Vec<(String, Option<String>)>,
}

/// From a batch, raw bytes as text, or a list of those.
pub fn build(wanted: &Value) -> Result<Vec<u8>> {
    match wanted {
        Value::String(raw) => Ok(raw.clone().into()),
        Value::Array(parts) => Ok(parts
            .iter()
            .map(build)
            .collect::<Result<Vec<_>>>()?
            .concat()),
        batch => Wanted::deserialize(batch)?.build(),
    }
}

impl Wanted {
    fn build(&self) -> Result<Vec<u8>> {
        let mut bytes = self.sound()?.bytes().to_vec();
        bytes.resize(bytes.len().saturating_add_signed(self.resize), 0);
        for &(at, value) in &self.patch {
            *bytes.get_mut(at).context("a patch is past the end")? = value;
        }
        let length = bytes.len() - LENGTH_END;
        set(&mut bytes, "Length", length as i64)?;
        for (name, value) in &self.header {
            set(
                &mut bytes,
                name,
                value.as_i64().context("expected a number")?,
            )?;
        }
        if !self.header.contains_key("Crc") {
            let crc = crc32c::crc32c(&bytes[CHECKED_FROM..]);
            set(&mut bytes, "Crc", crc.into())?;
        }
        Ok(bytes)
    }

    fn sound(&self) -> Result<Batch> {
        let mut builder = BatchBuilder::new(match self.codec.as_deref() {
            None | Some("none") => Codec::None,
            Some("gzip") => Codec::Gzip,
            Some("snappy") => Codec::Snappy,
            Some("lz4") => Codec::Lz4,
            Some("zstd") => Codec::Zstd,
            Some(other) => bail!("there is no codec {other}"),
        });
        if let Some((id, epoch, sequence)) = self.producer {
            builder.producer(ProducerId(id), epoch, sequence);
        }
        if self.transactional {
            builder.transactional();
        }
        for record in &self.records {
            let headers = record.headers.iter();
            let headers = Vec::from_iter(headers.map(|(key, value)| (key.as_bytes(), raw(value))));
            let (key, value) = (raw(&record.key), raw(&record.value));
            builder.push(Timestamp(record.time), key, value, &headers);
        }
        if builder.is_empty() {
            bail!("a batch needs a record");
        }
        Ok(builder.finish())
    }
}

fn raw(text: &Option<String>) -> Option<&[u8]> {
    text.as_deref().map(str::as_bytes)
}

fn set(bytes: &mut [u8], name: &str, value: i64) -> Result<()> {
    let found = HEADER.iter().find(|(known, ..)| *known == name);
    let &(_, at, width) = found.with_context(|| format!("a batch has no field {name}"))?;
    let place = bytes.get_mut(at..at + width);
    let place = place.with_context(|| format!("the batch ends before {name}"))?;
    place.copy_from_slice(&value.to_be_bytes()[8 - width..]);
    Ok(())
}

/// Compressed records are compared by what they hold, as two compressors need not agree.
pub fn describe(record_set: Bytes) -> Result<Value> {
    let batches = split(record_set.clone()).collect::<Result<Vec<_>, _>>()?;
    let whole_bytes: usize = batches.iter().map(Batch::size).sum();
    Ok(json!({
        "Batches": batches.iter().map(describe_batch).collect::<Result<Value>>()?,
        "EndsInPartOfBatch": whole_bytes < record_set.len(),
    }))
}

fn describe_batch(batch: &Batch) -> Result<Value> {
    let mut records = Vec::new();
    for record in batch.records()? {
        let record = record?;
        let headers = record.headers.into_iter();
        let headers = headers.map(|(key, value)| json!([text(Some(key)), text(value)]));
        records.push(json!({
            "Offset": batch.base_offset().0 + i64::from(record.offset_delta),
            "Timestamp": record.timestamp.0,
            "Key": text(record.key),
            "Value": text(record.value),
            "Headers": Value::from_iter(headers),
        }));
    }
    // Its epoch needs a field of its own, to be counted from each broker's first.
    if let (Some(marker), [record]) = (Marker::of(batch), &mut records[..]) {
        let value = batch
            .records()?
            .next()
            .transpose()?
            .and_then(|one| one.value);
        record["Value"] = json!({
            "Version": text(value.as_ref().map(|value| value.slice(..2))),
            "CoordinatorEpoch": marker.coordinator_epoch,
            "Size": value.map(|value| value.len()),
        });
    }
    Ok(json!({
        "BaseOffset": batch.base_offset().0,
        "LeaderEpoch": batch.leader_epoch().0,
        "CrcMatches": batch.crc_matches(),
        "Attributes": batch.attributes(),
        "LastOffsetDelta": batch.last_offset_delta(),
        "BaseTimestamp": batch.base_timestamp().0,
        "MaxTimestamp": batch.max_timestamp().0,
        "ProducerId": batch.producer_id().map_or(-1, |id| id.0),
        "ProducerEpoch": batch.producer_epoch(),
        "BaseSequence": batch.base_sequence(),
        "Records": records,
    }))
}

pub fn text(bytes: Option<Bytes>) -> Value {
    bytes.map(|bytes| bytes.escape_ascii().to_string()).into()
}
