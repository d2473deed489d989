//! The values that two brokers cannot share, and the symbols that stand for them.
//!
//! An id of the right shape becomes `@kind#N`, where N counts the ids of that kind that the broker
//! has shown in this case. So both brokers must repeat and renew their ids at the same places. A
//! value of the wrong shape is left as it is, and so differs. Requests are translated the other way.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::codec::NIL_UUID;
use super::even::even_out;

/// `@t+0` is this long before the case, so that it is not taken for a time that a broker chose.
const ORIGIN_AGE_MS: i64 = 600_000;
const DAY_MS: i64 = 86_400_000;
const UUID_TEXT_BYTES: usize = 36;
const CLUSTER_ID_BYTES: usize = 22;
/// The fields that hold a partition's leader epoch. A committed offset's is only stored.
const EPOCHS: [&str; 5] = [
    "LeaderEpoch",
    "CurrentLeaderEpoch",
    "LastFetchedEpoch",
    "Epoch",
    "CoordinatorEpoch",
];
/// The APIs that also list what earlier cases have left, each with its list and the field of the id.
const LISTINGS: [(&str, &str, &str); 2] = [
    ("ListGroups", "Groups", "GroupId"),
    ("ListTransactions", "TransactionStates", "TransactionalId"),
];

/// What is known of a broker before it is asked anything.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub port: u16,
    /// Cases count epochs from 0.
    pub first_epoch: i64,
}

#[derive(Default)]
pub struct Symbols {
    facts: Facts,
    /// What `$` stands for. It keeps one case's groups and transactional ids apart from another's.
    scope: String,
    start_ms: i64,
    seen: BTreeMap<String, Vec<Value>>,
}

pub fn now_ms() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_millis() as i64)
}

impl Symbols {
    pub fn new(facts: Facts, case_number: usize, start_ms: i64) -> Self {
        Self {
            facts,
            scope: format!("case{case_number}:"),
            start_ms,
            seen: BTreeMap::new(),
        }
    }

    /// Puts this broker's values into a request.
    pub fn resolve(&self, field: &str, value: &Value) -> Result<Value> {
        Ok(match value {
            Value::Object(object) => {
                let each =
                    |(name, value): (&String, _)| Ok((name.clone(), self.resolve(name, value)?));
                Value::Object(object.iter().map(each).collect::<Result<_>>()?)
            }
            Value::Array(elements) => {
                let each = |element| self.resolve(field, element);
                elements.iter().map(each).collect::<Result<_>>()?
            }
            Value::String(text) => match text.strip_prefix('@') {
                Some(symbol) => (self.value_of(symbol))
                    .with_context(|| format!("no reply has given a value to {text}"))?,
                None => text.replace('$', &self.scope).into(),
            },
            _ => match value.as_i64() {
                Some(epoch @ 0..) if EPOCHS.contains(&field) => {
                    json!((epoch + self.facts.first_epoch).min(i32::MAX.into()))
                }
                _ => value.clone(),
            },
        })
    }

    fn value_of(&self, symbol: &str) -> Option<Value> {
        if let Some(offset) = symbol.strip_prefix("t+") {
            return Some(json!(
                self.start_ms - ORIGIN_AGE_MS + offset.parse::<i64>().ok()?
            ));
        }
        if let Some((count, text)) = symbol.split_once('*') {
            return Some(text.repeat(count.parse().ok()?).into());
        }
        let known = match symbol.rsplit_once('#') {
            Some((kind, n)) => self
                .seen
                .get(kind)?
                .get(n.parse::<usize>().ok()?.checked_sub(1)?),
            None => self.seen.get(symbol).and_then(|values| values.last()),
        };
        // A topic that never was has the same made-up id on both brokers.
        let made_up = || format!("{:032x}", crc32c::crc32c(symbol.as_bytes())).into();
        (known.cloned()).or_else(|| symbol.starts_with("id:").then(made_up))
    }

    /// Puts symbols into a reply of `api`.
    pub fn abstracted(&mut self, api: &str, request: &Value, mut reply: Value) -> Value {
        // A topic that was only validated does not come to have the id that Kafka shows.
        let before = (request["ValidateOnly"] == true).then(|| self.seen.clone());
        self.visit(api, "", &mut reply);
        if let Some(before) = before {
            self.seen = before;
        }
        if let Some((_, list, id)) = LISTINGS.iter().find(|(name, ..)| *name == api)
            && let Some(Value::Array(all)) = reply.get_mut(list)
        {
            all.retain(|one| one[id].as_str().is_some_and(|id| id.starts_with('$')));
        }
        even_out(api, &mut reply);
        reply
    }

    fn visit(&mut self, api: &str, field: &str, value: &mut Value) {
        let symbol = match value {
            Value::Object(object) => {
                self.learn_topic_id(object);
                return (object.iter_mut()).for_each(|(name, value)| self.visit(api, name, value));
            }
            Value::Array(all) => return all.iter_mut().for_each(|one| self.visit(api, field, one)),
            Value::String(text) => self.for_text(field, text).map(Value::from),
            _ => value.as_i64().and_then(|n| self.for_number(api, field, n)),
        };
        if let Some(symbol) = symbol {
            *value = symbol;
        }
    }

    fn learn_topic_id(&mut self, topic: &Map<String, Value>) {
        if let (Some(Value::String(name)), Some(Value::String(id))) =
            (topic.get("Name"), topic.get("TopicId"))
            // Neither the nil id, nor a made-up one.
            && !id.starts_with(&NIL_UUID[..24])
            && self.find("id:", &json!(id)).is_none()
        {
            self.learn(&format!("id:{name}"), json!(id));
        }
    }

    fn for_text(&mut self, field: &str, text: &str) -> Option<String> {
        match field {
            "TopicId" => self.find("id:", &json!(text)),
            "ClusterId" => is_cluster_id(text).then(|| self.learn("cluster", json!(text))),
            "LogDir" | "Value" if text.starts_with('/') && Path::new(text).is_dir() => {
                Some("@directory".to_owned())
            }
            "Value" => Some(text.replace(&format!(":{}", self.facts.port), ":@port")),
            "MemberId" | "Leader" => member_prefix(text).map(|kind| self.learn(kind, json!(text))),
            _ => Some(text.replace(&self.scope, "$")),
        }
    }

    fn for_number(&mut self, api: &str, field: &str, n: i64) -> Option<Value> {
        let origin_ms = self.start_ms - ORIGIN_AGE_MS;
        let is_time = field.ends_with("Timestamp")
            || ["LogAppendTimeMs", "TransactionStartTimeMs"].contains(&field);
        let symbol = match (api, field) {
            (_, "Port") if n == i64::from(self.facts.port) => "@port".to_owned(),
            (_, "SessionId") if n != 0 => self.learn("session", json!(n)),
            ("InitProducerId", "ProducerId") if n >= 0 => self.learn("producer", json!(n)),
            (_, "ProducerId") => self.find("producer", &json!(n))?,
            ("DescribeQuorum", "LeaderEpoch" | "HighWatermark" | "LogEndOffset")
            | ("DescribeLogDirs", "PartitionSize" | "UsableBytes")
                if n > 0 =>
            {
                "@positive".to_owned()
            }
            ("DescribeQuorum", "LeaderEpoch") => return None,
            _ if EPOCHS.contains(&field) && n >= 0 => match n - self.facts.first_epoch {
                epoch @ 0.. => return Some(json!(epoch)),
                _ => format!("{n}, which is before the first epoch"),
            },
            _ if is_time && (self.start_ms..=now_ms()).contains(&n) => "@now".to_owned(),
            _ if is_time && (origin_ms..origin_ms + DAY_MS).contains(&n) => {
                format!("@t+{}", n - origin_ms)
            }
            _ => return None,
        };
        Some(symbol.into())
    }

    fn find(&self, kind_prefix: &str, value: &Value) -> Option<String> {
        let mut kinds = self
            .seen
            .iter()
            .filter(|(kind, _)| kind.starts_with(kind_prefix));
        kinds.find_map(|(kind, values)| {
            let position = values.iter().position(|known| known == value)?;
            Some(format!("@{kind}#{}", position + 1))
        })
    }

    fn learn(&mut self, kind: &str, value: Value) -> String {
        let values = self.seen.entry(kind.to_owned()).or_default();
        let position = values.iter().position(|known| *known == value);
        let position = position.unwrap_or_else(|| {
            values.push(value);
            values.len() - 1
        });
        format!("@{kind}#{}", position + 1)
    }
}

fn is_cluster_id(text: &str) -> bool {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    text.len() == CLUSTER_ID_BYTES && text.chars().all(is_base64)
}

/// A member's id is its client id or instance id, a dash, and a UUID.
fn member_prefix(id: &str) -> Option<&str> {
    let (prefix, uuid) = id.split_at_checked(id.len().checked_sub(UUID_TEXT_BYTES)?)?;
    let is_uuid = uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    prefix.strip_suffix('-').filter(|_| is_uuid)
}
