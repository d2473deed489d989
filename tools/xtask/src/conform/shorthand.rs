//! What keeps cases short: `At` for lists of partitions, `Count` for records, `By` and `Txn`
//! for a transaction's producer, topic ids from names, and the values that a client would give to
//! the fields that a case leaves out.

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use super::schema::Field;

fn usual(field: &Field) -> Option<Value> {
    Some(match field.name.as_str() {
        "Acks" => json!(-1),
        "ReplicaId" if field.default.is_none() => json!(-1),
        "TimeoutMs" | "TransactionTimeoutMs" => json!(30_000),
        "SessionTimeoutMs" | "RebalanceTimeoutMs" => json!(600_000),
        "PartitionMaxBytes" => json!(1 << 20),
        "NumPartitions" | "ReplicationFactor" => json!(-1),
        "ProtocolType" if field.default.is_none() => json!("consumer"),
        "Protocols" => json!([{"Name": "range", "Metadata": "subscription"}]),
        "TransactionalId" | "ConfigurationKeys" => Value::Null,
        // A filter of ACLs matches any.
        "ResourceTypeFilter" | "PatternTypeFilter" | "Operation" | "PermissionType" => json!(1),
        "ResourceNameFilter" | "PrincipalFilter" | "HostFilter" => Value::Null,
        "ClientSoftwareName" | "ClientSoftwareVersion" => json!("1"),
        _ => return None,
    })
}

/// Spells out a structure whose fields are `fields`.
pub fn expand(fields: &[Field], version: i16, value: &mut Value) -> Result<()> {
    let Some(object) = value.as_object_mut() else {
        return Ok(());
    };
    if let Some(places) = object.remove("At") {
        let topics = fields
            .iter()
            .find(|field| topic_name(&field.fields).is_some());
        let topics = topics.context("`At` needs a list of topics to stand for")?;
        object.insert(topics.name.clone(), list_topics(&topics.fields, &places)?);
    }
    if let Some(by) = object.remove("By") {
        let is_renamed = fields
            .iter()
            .any(|field| field.name == "V3AndBelowProducerId");
        let prefix = if is_renamed { "V3AndBelow" } else { "" };
        for (name, value) in [
            ("TransactionalId", by[0].clone()),
            ("ProducerEpoch", by[1].clone()),
            ("ProducerId", producer(&by)),
        ] {
            object.insert(format!("{prefix}{name}"), value);
        }
    }
    let lacking = topic_name(fields).filter(|name| !name.versions.has(version));
    if let Some(Value::String(name)) = lacking.and_then(|name| object.get(&name.name))
        && fields.iter().any(|field| field.name == "TopicId")
    {
        let id = format!("@id:{name}");
        object.entry("TopicId").or_insert(id.into());
    }
    for field in fields {
        if let Some(value) = usual(field) {
            object.entry(&field.name).or_insert(value);
        }
        let parts = match object.get_mut(&field.name) {
            Some(Value::Array(elements)) => elements.as_mut_slice(),
            Some(value) => std::slice::from_mut(value),
            None => continue,
        };
        for part in parts {
            match field.kind.as_str() {
                "records" => expand_batch(part)?,
                _ => expand(&field.fields, version, part)?,
            }
        }
    }
    Ok(())
}

/// The third element of `By` or `Txn`, or else the newest producer id.
fn producer(list: &Value) -> Value {
    list.get(2).cloned().unwrap_or_else(|| json!("@producer"))
}

fn topic_name(fields: &[Field]) -> Option<&Field> {
    fields.iter().find(|field| field.is_topic_name())
}

/// Each place is `[topic, partition, main field, {other fields}]`, or the start of that.
/// Neighbours with the same topic share its entry.
fn list_topics(fields: &[Field], places: &Value) -> Result<Value> {
    let name = topic_name(fields).context("a topic has no name")?;
    let partitions = fields.iter().find(|field| field.is_array());
    let partitions = partitions.context("a topic has no partitions here")?;
    let places = places.as_array().context("`At` takes a list")?;
    let topics = places.chunk_by(|a, b| a[0] == b[0]).map(|run| {
        let listed = run.iter().filter(|place| !place[1].is_null());
        let listed = listed.map(|place| partition(&partitions.fields, place));
        Ok(json!({&name.name: run[0][0], &partitions.name: listed.collect::<Result<Value>>()?}))
    });
    topics.collect()
}

fn partition(fields: &[Field], place: &Value) -> Result<Value> {
    let [index, others @ ..] = fields else {
        return Ok(place[1].clone());
    };
    let mut object = place[3].as_object().cloned().unwrap_or_else(Map::new);
    object.insert(index.name.clone(), place[1].clone());
    if let Some(value) = place.get(2) {
        let main = others.iter().find(|field| field.default.is_none());
        let Some(main) = main.or(others.first()) else {
            bail!("a partition has only its index here");
        };
        object.insert(main.name.clone(), value.clone());
    }
    Ok(object.into())
}

/// A number, or `Count` in a batch, stands for that many records with keys and rising times.
fn expand_batch(batch: &mut Value) -> Result<()> {
    if batch.is_number() {
        *batch = json!({"Count": batch});
    }
    let Some(batch) = batch.as_object_mut() else {
        return Ok(());
    };
    if let Some(txn) = batch.remove("Txn") {
        batch.insert(
            "Producer".to_owned(),
            json!([producer(&txn), txn[0], txn[1]]),
        );
        batch.insert("Transactional".to_owned(), true.into());
    }
    let count = batch.remove("Count").map_or(Some(1), |n| n.as_u64());
    let records = (0..count.context("`Count` takes a number")?)
        .map(|n| json!({"Key": format!("k{n}"), "Value": format!("v{n}")}));
    let records = batch.entry("Records").or_insert(records.collect());
    let records = records.as_array_mut().into_iter().flatten();
    for (n, record) in records.filter_map(Value::as_object_mut).enumerate() {
        record.entry("Time").or_insert(format!("@t+{n}").into());
    }
    Ok(())
}
