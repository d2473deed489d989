//! Kafka's own definitions of its messages, from the jar of the release that is compared.
//!
//! The broker's codecs come from elsewhere, so a mistake in them cannot cancel itself out here.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

/// Every API, by name.
pub struct Schemas(BTreeMap<String, Api>);

pub struct Api {
    pub name: String,
    pub key: i16,
    pub flexible: Versions,
    pub request: Vec<Field>,
    pub response: Vec<Field>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    pub name: String,
    /// Such as `int32`, `[]string` or the name of a structure.
    #[serde(rename = "type")]
    pub kind: String,
    pub versions: Versions,
    #[serde(default)]
    pub nullable_versions: Versions,
    #[serde(default)]
    pub tagged_versions: Versions,
    pub tag: Option<Value>,
    pub default: Option<Value>,
    pub entity_type: Option<String>,
    /// Empty unless it is a structure, or an array of them.
    #[serde(default)]
    pub fields: Vec<Field>,
}

/// A range such as `3`, `3-7`, `3+` or `none`.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub struct Versions(Option<(i16, i16)>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    api_key: i16,
    #[serde(default)]
    flexible_versions: Versions,
    #[serde(default)]
    fields: Vec<Field>,
    #[serde(default)]
    common_structs: Vec<Structure>,
}

#[derive(Deserialize)]
struct Structure {
    name: String,
    fields: Vec<Field>,
}

impl Schemas {
    pub fn load(dir: &Path) -> Result<Self> {
        let mut apis = BTreeMap::new();
        for file in fs::read_dir(dir)? {
            let file = file?.file_name();
            let Some(name) = file.to_str().and_then(|f| f.strip_suffix("Request.json")) else {
                continue;
            };
            let read = |kind| fs::read_to_string(dir.join(format!("{name}{kind}.json")));
            let api = Api::parse(name, &read("Request")?, &read("Response")?);
            let api = api.with_context(|| format!("cannot read the schemas of {name}"))?;
            apis.insert(name.to_owned(), api);
        }
        Ok(Self(apis))
    }

    pub fn named(&self, name: &str) -> Result<&Api> {
        let api = self.0.get(name);
        api.with_context(|| format!("Kafka has no API named {name}"))
    }

    pub fn with_key(&self, key: i64) -> Result<&Api> {
        let api = self.0.values().find(|api| i64::from(api.key) == key);
        api.with_context(|| format!("Kafka has no API with key {key}"))
    }
}

impl Api {
    pub fn parse(name: &str, request: &str, response: &str) -> Result<Self> {
        let (request, response) = (Message::parse(request)?, Message::parse(response)?);
        Ok(Self {
            name: name.to_owned(),
            key: request.api_key,
            flexible: request.flexible_versions,
            request: request.fields,
            response: response.fields,
        })
    }
}

impl Message {
    fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().filter(|line| !line.trim().starts_with("//"));
        let mut message: Self = serde_json::from_str(&Vec::from_iter(lines).join("\n"))?;
        inline(&mut message.fields, &message.common_structs);
        Ok(message)
    }
}

fn inline(fields: &mut [Field], common: &[Structure]) {
    for field in fields {
        if let Some(shared) = common.iter().find(|one| one.name == field.element()) {
            field.fields = shared.fields.clone();
        }
        inline(&mut field.fields, common);
        // A few names start in lower case.
        field.name[..1].make_ascii_uppercase();
    }
}

impl Field {
    pub fn is_array(&self) -> bool {
        self.kind.starts_with("[]")
    }

    /// The type of the field, or of each element if it is an array.
    pub fn element(&self) -> &str {
        self.kind.trim_start_matches("[]")
    }

    pub fn is_topic_name(&self) -> bool {
        self.entity_type.as_deref() == Some("topicName") && !self.is_array()
    }

    pub fn tag_in(&self, version: i16) -> Option<u64> {
        let tag = self.tag.as_ref()?;
        let number = tag.as_u64().or_else(|| tag.as_str()?.parse().ok());
        number.filter(|_| self.tagged_versions.has(version))
    }
}

impl Versions {
    pub fn between(first: i16, last: i16) -> Self {
        Self(Some((first, last)))
    }

    pub fn has(self, version: i16) -> bool {
        (self.0).is_some_and(|(first, last)| (first..=last).contains(&version))
    }
}

impl TryFrom<String> for Versions {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(match (text.strip_suffix('+'), text.split_once('-')) {
            _ if text == "none" => Self(None),
            (Some(first), _) => Self::between(first.parse()?, i16::MAX),
            (_, Some((first, last))) => Self::between(first.parse()?, last.parse()?),
            _ => Self::between(text.parse()?, text.parse()?),
        })
    }
}
