//! `decode=true`: keys and values in the registry's wire format also come as JSON.
//!
//! A page is read first and decoded after, off the shard, so no batch stays open meanwhile. Each page
//! asks the registry for its ids in the caller's name. Only the parsing is remembered.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use millrace_proto::batch::Record;
use millrace_schemas::limits::MAX_PAYLOAD_BYTES;
use millrace_schemas::{Cache, Error, Schema, wire};
use millrace_shard::env::{Env, timeout};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use crate::http::call::Call;
use crate::http::sheet::List;
use crate::registry::{Source, find_schema, in_spare_time};

/// The JSON of one key or value, and of those that one page keeps.
const MAX_JSON_BYTES: usize = 1 << 20;
/// The JSON that one page may make, before it is cut.
const MAX_WORK_BYTES: usize = 8 << 20;
/// Bytes that only start with a zero may each name another id.
const MAX_IDS: usize = 32;
/// For each id. A registry that is electing a leader must not keep the records from their reader.
const LOOKUP_TIME: Duration = Duration::from_secs(5);
const PAGE_IS_FULL: &str = "the page has too much to decode; ask for fewer records";

thread_local! {
    /// By a digest of their sources, as an id may be given again after a permanent deletion.
    static PARSED: RefCell<Cache<Vec<u8>, Result<Schema, Error>>> = RefCell::default();
}

/// A row of the page, and `key` or `value`.
type Place = (usize, &'static str);

#[derive(Default)]
pub(super) struct Undecoded {
    /// As text, which takes far less room than values.
    rows: Vec<String>,
    payloads: BTreeMap<i32, Vec<(Place, Vec<u8>)>>,
    bytes: usize,
}

#[derive(Clone)]
enum Outcome {
    Json {
        text: String,
        is_cut: bool,
    },
    Failed(String),
    /// A read of this record alone would decode it.
    Skipped,
}

/// What a page may still spend.
#[derive(Clone, Copy)]
struct Allowance {
    work_bytes: usize,
    kept_bytes: usize,
    field_bytes: usize,
}

impl Undecoded {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, shown: &Value, record: &Record) {
        for (part, bytes) in [("key", &record.key), ("value", &record.value)] {
            if let Some((id, payload)) = bytes.as_deref().and_then(wire::split) {
                // A copy does not keep the batch. One byte over the limit is enough to be refused.
                let payload = payload[..payload.len().min(MAX_PAYLOAD_BYTES + 1)].to_vec();
                self.bytes += payload.len();
                self.payloads
                    .entry(id)
                    .or_default()
                    .push(((self.rows.len(), part), payload));
            }
        }
        let row = shown.to_string();
        self.bytes += row.len();
        self.rows.push(row);
    }

    pub async fn decode<E: Env>(self, call: &Call<E>, field_bytes: usize) -> List {
        let env = &call.broker.env;
        let mut allowance = Allowance {
            work_bytes: MAX_WORK_BYTES,
            kept_bytes: MAX_JSON_BYTES,
            field_bytes,
        };
        let (mut outcomes, mut outage) = (BTreeMap::new(), None);
        for (count, (id, payloads)) in self.payloads.into_iter().enumerate() {
            let (places, payloads): (Vec<_>, Vec<_>) = payloads.into_iter().unzip();
            let source = match &outage {
                Some(why) => Err(Outcome::Failed(String::clone(why))),
                None if count >= MAX_IDS => Err(Outcome::Skipped),
                None => look_up(call, id, &mut outage)
                    .await
                    .map_err(Outcome::Failed),
            };
            let decoded;
            (decoded, allowance) = match source {
                Ok(source) => {
                    in_spare_time(env, move |_| decode_all(&source, &payloads, allowance)).await
                }
                Err(outcome) => (vec![outcome; places.len()], allowance),
            };
            outcomes.extend(
                places
                    .into_iter()
                    .zip(decoded)
                    .map(|(place, outcome)| (place, (id, outcome))),
            );
        }
        let rows = self.rows.into_iter().enumerate().map(|(at, text)| {
            let mut row: Value = serde_json::from_str(&text).expect("it was a value");
            for part in ["key", "value"] {
                if let Some((id, outcome)) = outcomes.remove(&(at, part)) {
                    row[format!("{part}_schema_id")] = id.into();
                    outcome.add_to(&mut row, part);
                }
            }
            row
        });
        List::of(env, rows).await
    }
}

/// A failure that the other ids would meet too is also put in `outage`.
async fn look_up<E: Env>(
    call: &Call<E>,
    id: i32,
    outage: &mut Option<String>,
) -> Result<Source, String> {
    let (env, search) = (
        &call.broker.env,
        find_schema(&call.broker, call.caller.clone(), id),
    );
    let why = match timeout(env, env.now() + LOOKUP_TIME, search).await {
        Some(Ok(source)) => {
            return source.ok_or_else(|| "the registry has no such schema".to_owned());
        }
        Some(Err(failure)) if failure.status.is_client_error() => return Err(failure.message),
        Some(Err(failure)) => failure.message,
        None => "the registry does not answer; see /v1/health".to_owned(),
    };
    Err(outage.insert(why).clone())
}

fn decode_all(
    source: &Source,
    payloads: &[Vec<u8>],
    mut allowance: Allowance,
) -> (Vec<Outcome>, Allowance) {
    let outcomes = match parsed(source) {
        Ok(schema) => payloads
            .iter()
            .map(|payload| allowance.decode(&schema, payload))
            .collect(),
        Err(error) => {
            vec![Outcome::Failed(format!("the schema is not valid: {error}")); payloads.len()]
        }
    };
    (outcomes, allowance)
}

fn parsed(source: &Source) -> Result<Schema, Error> {
    let whole = serde_json::to_vec(source).expect("a source is JSON");
    let key = digest(&SHA256, &whole).as_ref().to_vec();
    PARSED.with_borrow_mut(|cache| {
        cache.get(&key).unwrap_or_else(|| {
            let schema = source.parse();
            cache.insert(key, whole.len(), schema.clone());
            schema
        })
    })
}

impl Allowance {
    fn decode(&mut self, schema: &Schema, payload: &[u8]) -> Outcome {
        if self.work_bytes == 0 || self.kept_bytes == 0 {
            return Outcome::Skipped;
        }
        // A payload that fails may have made any amount of JSON first, so it is tried in a small room.
        let likely_bytes = (16 * payload.len() + 4096).min(MAX_JSON_BYTES);
        let (mut decoded, mut spent) = (schema.decode_within(payload, likely_bytes), likely_bytes);
        if matches!(decoded, Err(Error::Limit(_))) {
            (decoded, spent) = (
                schema.decode_within(payload, MAX_JSON_BYTES),
                MAX_JSON_BYTES,
            );
        }
        self.work_bytes = self
            .work_bytes
            .saturating_sub(decoded.as_ref().map_or(spent, String::len));
        match decoded {
            Ok(whole) => {
                let text = whole[..whole.floor_char_boundary(self.field_bytes)].to_owned();
                self.kept_bytes = self.kept_bytes.saturating_sub(text.len());
                Outcome::Json {
                    is_cut: text.len() < whole.len(),
                    text,
                }
            }
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }
}

impl Outcome {
    fn add_to(self, row: &mut Value, part: &str) {
        let (field, text, is_cut) = match self {
            Outcome::Json { text, is_cut } => ("decoded", text, is_cut),
            Outcome::Failed(why) => ("decode_error", why, false),
            Outcome::Skipped => ("decode_error", PAGE_IS_FULL.to_owned(), true),
        };
        row[format!("{part}_{field}")] = text.into();
        if is_cut {
            row["truncated"] = true.into();
        }
    }
}
