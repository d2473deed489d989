//! The records of `_schemas`: JSON keys and values, as Confluent's registry writes them.
//!
//! One is Millrace's own. It has a context's highest id, which would otherwise go with that schema's
//! last record. Its type is NOOP, which other readers pass over.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::content::{Content, to_json};
use super::name::{DEFAULT_CONTEXT, qualify};
use super::settings::{Mode, Settings};

const TENANT: &str = "default";

/// An empty subject stands for the default context, and is written as a null.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Schema(String, i32),
    Config(String),
    Mode(String),
    DeleteSubject(String),
    ClearSubject(String),
    Context(String),
    HighestId(String),
    Noop,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredKey {
    keytype: String,
    subject: Option<String>,
    version: Option<i32>,
    context: Option<String>,
    highest_id_of: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SchemaValue<C> {
    #[serde(default)]
    pub subject: String,
    #[serde(default)]
    pub version: i32,
    pub id: i32,
    #[serde(flatten)]
    pub content: C,
    #[serde(default)]
    pub deleted: bool,
}

#[derive(Deserialize)]
pub(super) struct ModeValue {
    pub mode: Mode,
}

/// The versions up to this one are soft-deleted.
#[derive(Deserialize)]
pub(super) struct DeleteSubjectValue {
    pub version: i32,
}

/// A highest id, or all that is read of a schema that cannot be used.
#[derive(Deserialize)]
pub(super) struct IdValue {
    pub id: i32,
}

fn nullable(subject: &str) -> Value {
    Some(subject).filter(|subject| !subject.is_empty()).into()
}

impl Key {
    /// Compaction goes by bytes, so the fields keep Confluent's order.
    pub fn encode(&self) -> Vec<u8> {
        let of = |subject| format!(r#","subject":{}"#, nullable(subject));
        let (kind, fields) = match self {
            Self::Schema(subject, version) => {
                ("SCHEMA", format!(r#"{},"version":{version}"#, of(subject)))
            }
            Self::Config(subject) => ("CONFIG", of(subject)),
            Self::Mode(subject) => ("MODE", of(subject)),
            Self::DeleteSubject(subject) => ("DELETE_SUBJECT", of(subject)),
            Self::ClearSubject(subject) => ("CLEAR_SUBJECT", of(subject)),
            Self::Context(name) => {
                let fields = format!(r#","tenant":"{TENANT}","context":{}"#, json!(name));
                ("CONTEXT", fields)
            }
            Self::HighestId(context) => ("NOOP", format!(r#","highestIdOf":{}"#, json!(context))),
            Self::Noop => ("NOOP", String::new()),
        };
        let magic = u8::from(matches!(self, Self::Schema(..)));
        format!(r#"{{"keytype":"{kind}"{fields},"magic":{magic}}}"#).into_bytes()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let key: StoredKey = serde_json::from_slice(bytes)
            .map_err(|cause| format!("its key is no registry's: {cause}"))?;
        let subject = qualify(DEFAULT_CONTEXT, key.subject.as_deref().unwrap_or_default());
        Ok(match (key.keytype.as_str(), key.version, key.context) {
            ("SCHEMA", Some(version @ 1..), _) if !subject.is_empty() => {
                Self::Schema(subject, version)
            }
            ("CONFIG", ..) => Self::Config(subject),
            ("MODE", ..) => Self::Mode(subject),
            ("DELETE_SUBJECT", ..) => Self::DeleteSubject(subject),
            ("CLEAR_SUBJECT", ..) => Self::ClearSubject(subject),
            ("CONTEXT", _, Some(context)) => Self::Context(context),
            ("NOOP", ..) => key.highest_id_of.map_or(Self::Noop, Self::HighestId),
            (kind, ..) => return Err(format!("its key of the type {kind:.40} is not understood")),
        })
    }
}

/// A record to append. With no value it is a tombstone.
#[derive(Debug)]
pub(super) struct Change {
    pub key: Key,
    pub value: Option<Vec<u8>>,
}

impl Change {
    fn new(key: Key, value: &impl Serialize) -> Self {
        let value = Some(to_json(value));
        Self { key, value }
    }

    pub fn removal(key: Key) -> Self {
        Self { key, value: None }
    }

    pub fn schema(value: &SchemaValue<&Content>) -> Self {
        Self::new(Key::Schema(value.subject.clone(), value.version), value)
    }

    pub fn config(subject: &str, settings: &Settings) -> Self {
        let mut value = json!(settings);
        value["subject"] = nullable(subject);
        Self::new(Key::Config(subject.to_owned()), &value)
    }

    pub fn mode(subject: &str, mode: Mode) -> Self {
        let value = json!({ "subject": nullable(subject), "mode": mode });
        Self::new(Key::Mode(subject.to_owned()), &value)
    }

    pub fn delete_subject(subject: &str, version: i32) -> Self {
        let value = json!({ "subject": subject, "version": version });
        Self::new(Key::DeleteSubject(subject.to_owned()), &value)
    }

    pub fn context(context: &str) -> Self {
        let value = json!({ "tenant": TENANT, "context": context });
        Self::new(Key::Context(context.to_owned()), &value)
    }

    pub fn highest_id(context: &str, id: i32) -> Self {
        Self::new(Key::HighestId(context.to_owned()), &json!({ "id": id }))
    }
}
