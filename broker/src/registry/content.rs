//! What an id stands for: a schema's text, with its references, its metadata and its rules.
//!
//! The registry only keeps the last two. Clients run the rules.

use std::collections::{BTreeMap, BTreeSet};

use md5::{Digest, Md5};
use millrace_schemas::Format;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::fault::{Code, Fault};

/// The property in which a schema's metadata may have its version.
pub(super) const VERSION_PROPERTY: &str = "confluent:version";
/// For the JSON of a schema's metadata and rules, and for that of a config.
pub(super) const MAX_EXTRA_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Content {
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub schema_type: Format,
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub references: Vec<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule_set: Option<RuleSet>,
    pub schema: String,
}

/// A reference. Its subject is in the context of the schema that has it, unless it names another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Link {
    pub name: String,
    pub subject: String,
    pub version: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Metadata {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub tags: BTreeMap<String, BTreeSet<String>>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub properties: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub sensitive: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct RuleSet {
    #[serde(deserialize_with = "rules", skip_serializing_if = "is_default")]
    migration_rules: Vec<Rule>,
    #[serde(deserialize_with = "rules", skip_serializing_if = "is_default")]
    domain_rules: Vec<Rule>,
    #[serde(deserialize_with = "rules", skip_serializing_if = "is_default")]
    encoding_rules: Vec<Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    enable_at: Option<String>,
}

/// Whatever fields it has are kept.
type Rule = Map<String, Value>;

/// In the order in which a GUID takes them.
const RULE_FIELDS: [&str; 11] = [
    "name",
    "doc",
    "kind",
    "mode",
    "type",
    "tags",
    "params",
    "expr",
    "onSuccess",
    "onFailure",
    "disabled",
];

/// Clients write a null for an empty list.
pub(super) fn or_default<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(from).map(Option::unwrap_or_default)
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Each client leaves out other fields, and the same rule must get the same id from all.
fn rules<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Rule>, D::Error> {
    let mut rules: Vec<Rule> = or_default(from)?;
    for rule in &mut rules {
        rule.retain(|name, value| !value.is_null() && (name != "disabled" || *value != false));
    }
    Ok(rules)
}

/// What can be laid over another of its kind.
pub(super) trait Layer: Clone {
    fn cover(&mut self, upper: &Self);
}

/// The later ones win.
pub(super) fn merge<T: Layer>(layers: [Option<&T>; 3]) -> Option<T> {
    let mut layers = layers.into_iter().flatten();
    let mut merged = layers.next()?.clone();
    layers.for_each(|upper| merged.cover(upper));
    Some(merged)
}

impl Layer for Metadata {
    fn cover(&mut self, upper: &Self) {
        self.tags.extend(upper.tags.clone());
        self.properties.extend(upper.properties.clone());
        self.sensitive.extend(upper.sensitive.clone());
    }
}

impl Layer for RuleSet {
    fn cover(&mut self, upper: &Self) {
        let own = [
            &mut self.migration_rules,
            &mut self.domain_rules,
            &mut self.encoding_rules,
        ];
        for (own, upper) in own.into_iter().zip(upper.lists()) {
            own.retain(|rule| upper.iter().all(|it| it.get("name") != rule.get("name")));
            own.extend_from_slice(upper);
        }
        self.enable_at = upper.enable_at.clone().or(self.enable_at.take());
    }
}

impl RuleSet {
    fn lists(&self) -> [&[Rule]; 3] {
        [
            &self.migration_rules,
            &self.domain_rules,
            &self.encoding_rules,
        ]
    }

    /// Clients fail on every record of a schema whose rules they cannot read.
    pub fn check(&self) -> Result<(), Fault> {
        let (moving, staying) = (
            ["UPGRADE", "DOWNGRADE", "UPDOWN"],
            ["WRITE", "READ", "WRITEREAD"],
        );
        for (rules, modes) in self.lists().into_iter().zip([moving, staying, staying]) {
            let mut names = BTreeSet::new();
            for rule in rules {
                let text = |field| rule.get(field).and_then(Value::as_str).unwrap_or_default();
                let fault = if text("name").is_empty() || !names.insert(text("name")) {
                    "a name of its own".to_owned()
                } else if text("type").is_empty() {
                    "a type".to_owned()
                } else if !["TRANSFORM", "CONDITION"].contains(&text("kind")) {
                    "the kind TRANSFORM or CONDITION".to_owned()
                } else if !modes.contains(&text("mode")) {
                    format!("one of the modes {}", modes.join(", "))
                } else {
                    continue;
                };
                let message = format!("The rule {:?} needs {fault}", text("name"));
                return Err(Code::InvalidRuleSet.because(message));
            }
        }
        Ok(())
    }
}

impl Content {
    pub fn property(&self, name: &str) -> Option<&String> {
        self.metadata.as_ref()?.properties.get(name)
    }

    /// Whether all but the text is the same, leaving aside a version in the metadata.
    pub fn has_frame_of(&self, other: &Self) -> bool {
        let metadata = |content: &Self| {
            let mut metadata = content.metadata.clone().unwrap_or_default();
            metadata.properties.remove(VERSION_PROPERTY);
            metadata
        };
        (self.schema_type, &self.references) == (other.schema_type, &other.references)
            && self.rule_set == other.rule_set
            && metadata(self) == metadata(other)
    }

    /// The JSON of its metadata and rules.
    pub fn extra_bytes(&self) -> usize {
        json_bytes(&(&self.metadata, &self.rule_set))
    }

    /// The hash that Confluent's registry takes, so that records which name their schema by GUID
    /// can still be read after a migration.
    pub fn guid(&self) -> Uuid {
        let mut hash = Md5::new();
        hash.update(&self.schema);
        for link in &self.references {
            hash.update(&link.name);
            hash.update(&link.subject);
            hash.update(link.version.to_be_bytes());
        }
        if let Some(metadata) = &self.metadata {
            hash.update([1]);
            let tags =
                (metadata.tags.iter()).flat_map(|(path, tags)| [path].into_iter().chain(tags));
            let properties = metadata
                .properties
                .iter()
                .flat_map(|(key, value)| [key, value]);
            (tags.chain(properties).chain(&metadata.sensitive)).for_each(|text| hash.update(text));
        }
        if let Some(rule_set) = &self.rule_set {
            hash.update([1]);
            for rule in rule_set.lists().into_iter().flatten() {
                let fields = RULE_FIELDS.iter().filter_map(|field| rule.get(*field));
                fields.for_each(|value| hash_value(&mut hash, value));
            }
        }
        Uuid::from_bytes(hash.finalize().into())
    }
}

fn hash_value(hash: &mut Md5, value: &Value) {
    match value {
        Value::String(text) => hash.update(text),
        Value::Bool(true) => hash.update([1]),
        Value::Array(items) => items.iter().for_each(|item| hash_value(hash, item)),
        Value::Object(fields) => fields.iter().for_each(|(name, field)| {
            hash.update(name);
            hash_value(hash, field);
        }),
        Value::Null | Value::Bool(false) | Value::Number(_) => {}
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every key is a string")
}

pub(super) fn json_bytes(value: &impl Serialize) -> usize {
    to_json(value).len()
}
