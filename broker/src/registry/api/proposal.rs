//! The schema in a request's body, parsed and made ready to compare and to store.

use std::collections::BTreeSet;

use millrace_schemas::limits::{MAX_REFERENCES, MAX_SCHEMA_BYTES};
use millrace_schemas::{Format, Schema};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::call::{Call, unparsed};
use super::references::gather;
use crate::registry::content::{
    Content, Link, MAX_EXTRA_BYTES, Metadata, RuleSet, json_bytes, merge, or_default,
};
use crate::registry::fault::{Code, Fault};
use crate::registry::name::{context_of, qualify};
use crate::registry::settings::Settings;
use crate::registry::state::{Filter, Version};

/// A reply has these too, and tools send back what they have read.
const DERIVED: [&str; 5] = ["subject", "guid", "ts", "createTs", "deleted"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Body {
    #[serde(default, deserialize_with = "or_default")]
    schema: String,
    schema_type: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    references: Vec<Link>,
    metadata: Option<Metadata>,
    rule_set: Option<RuleSet>,
    pub id: Option<i32>,
    pub version: Option<i32>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// What the schema is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Search,
    Registration,
    /// The text stays as it is, and so does its GUID.
    Import,
}

pub(super) struct Proposal {
    pub subject: String,
    pub settings: Settings,
    pub content: Content,
    /// None if the call may not parse. The content then has the text as it was posted.
    pub schema: Option<Schema>,
    normalize: bool,
    /// A hash of that text, and of `normalize`.
    posted: Vec<u8>,
}

fn hash(text: &str) -> Vec<u8> {
    digest(&SHA256, text.as_bytes()).as_ref().to_vec()
}

/// Refuses a field that would otherwise be dropped, unless it asks for nothing.
pub(super) fn check_fields(fields: &Map<String, Value>, known: &[&str]) -> Result<(), Fault> {
    let is_void =
        |it: &Value| it.is_null() || *it == false || it.as_array().is_some_and(Vec::is_empty);
    match (fields.iter()).find(|(name, value)| !known.contains(&name.as_str()) && !is_void(value)) {
        Some((name, _)) => Err(Code::Unprocessable.because(format_args!(
            "The field {name:?} is unknown, or not supported"
        ))),
        None => Ok(()),
    }
}

pub(super) fn check_extra_bytes(what: &str, bytes: usize) -> Result<(), Fault> {
    match bytes <= MAX_EXTRA_BYTES {
        true => Ok(()),
        false => Err(Code::TooLarge.because(format_args!(
            "{what} may have at most {MAX_EXTRA_BYTES} bytes of JSON"
        ))),
    }
}

impl Proposal {
    pub fn new(
        call: &Call<'_>,
        subject: String,
        body: Body,
        purpose: Purpose,
    ) -> Result<Self, Fault> {
        let mut content = content_of(call, &subject, body)?;
        let (settings, context) = (call.state.settings(&subject), context_of(&subject));
        let normalize = call.flag("normalize")?
            || (settings.normalize == Some(true) && purpose != Purpose::Import);
        pin_references(call, context, &mut content.references, purpose)?;
        if normalize {
            content.references.sort();
        }
        let mut posted = hash(&content.schema);
        posted.push(normalize.into());
        let schema = match call.may_parse {
            true => Some(gather(call.state, context, &content)?.parse()?),
            false if purpose == Purpose::Import => return Err(unparsed()),
            false => None,
        };
        let is_descriptor =
            content.schema_type == Format::Protobuf && !content.schema.contains([';', '{']);
        match &schema {
            Some(schema) if normalize => content.schema = schema.normalized().to_owned(),
            Some(schema) if purpose != Purpose::Import || is_descriptor => {
                content.schema = schema.canonical().to_owned();
            }
            _ => {}
        }
        check_size(&content)?;
        Ok(Self {
            subject,
            settings,
            content,
            schema,
            normalize,
            posted,
        })
    }

    /// Takes the metadata and the rules of the latest version where it has none of its own, and
    /// lays them between the config's defaults and overrides.
    pub fn inherit(&mut self, call: &Call<'_>) -> Result<(), Fault> {
        let latest = call
            .state
            .latest(&self.subject, Filter::Live)
            .map(Version::content);
        let (content, settings) = (&mut self.content, &self.settings);
        content.metadata = merge([
            settings.default_metadata.as_ref(),
            (content.metadata.as_ref()).or(latest.and_then(|it| it.metadata.as_ref())),
            settings.override_metadata.as_ref(),
        ]);
        content.rule_set = merge([
            settings.default_rule_set.as_ref(),
            (content.rule_set.as_ref()).or(latest.and_then(|it| it.rule_set.as_ref())),
            settings.override_rule_set.as_ref(),
        ]);
        check_size(content)
    }

    /// The subject's latest version that has this schema.
    pub fn find<'a>(&self, call: &Call<'a>, filter: Filter) -> Result<Option<&'a Version>, Fault> {
        if self.schema.is_none() {
            let has_text = |it: &Version| {
                (!self.normalize && it.content().schema == self.content.schema)
                    || it.stored.posted.get() == Some(&self.posted)
            };
            let mut versions = call.state.versions(&self.subject, filter);
            return Ok(
                versions.rfind(|it| has_text(it) && it.content().has_frame_of(&self.content))
            );
        }
        let found = self.find_parsed(call, filter)?;
        if let Some(found) = found
            && (self.normalize || !self.posted.starts_with(&hash(&found.content().schema)))
        {
            _ = found.stored.posted.set(self.posted.clone());
        }
        Ok(found)
    }

    fn find_parsed<'a>(
        &self,
        call: &Call<'a>,
        filter: Filter,
    ) -> Result<Option<&'a Version>, Fault> {
        let alike = || {
            let versions = call.state.versions(&self.subject, filter).rev();
            versions.filter(|it| it.content().has_frame_of(&self.content))
        };
        if let Some(same) = alike().find(|it| it.content().schema == self.content.schema) {
            return Ok(Some(same));
        }
        // Another registry may have laid the same schema out in its own way.
        let wanted = hash(&self.content.schema);
        for version in alike() {
            let known = &version.stored.canonical;
            if known.get().is_none()
                && let Ok(schema) = call.parse(version)
            {
                _ = known.set(hash(schema.canonical()));
            }
            call.go_on()?;
            if known.get() == Some(&wanted) {
                return Ok(Some(version));
            }
        }
        Ok(None)
    }
}

fn content_of(call: &Call<'_>, subject: &str, body: Body) -> Result<Content, Fault> {
    check_fields(&body.rest, &DERIVED)?;
    body.rule_set.iter().try_for_each(RuleSet::check)?;
    let kind = body.schema_type.filter(|name| !name.is_empty());
    let mut content = Content {
        schema_type: kind.map_or(Ok(Format::Avro), |name| name.parse())?,
        references: body.references,
        metadata: body.metadata,
        rule_set: body.rule_set,
        schema: body.schema,
    };
    check_size(&content)?;
    // Without a text, it is the latest version with other metadata or rules.
    if content.schema.trim().is_empty() {
        let has_news = content.metadata.is_some() || content.rule_set.is_some();
        let latest = call
            .state
            .latest(subject, Filter::Live)
            .filter(|_| has_news);
        let empty =
            || Code::InvalidSchema.because("Empty schema: give its text in the field \"schema\"");
        content = Content {
            metadata: content.metadata,
            rule_set: content.rule_set,
            ..latest.ok_or_else(empty)?.content().clone()
        };
    }
    Ok(content)
}

fn check_size(content: &Content) -> Result<(), Fault> {
    if content.schema.len() > MAX_SCHEMA_BYTES || content.references.len() > MAX_REFERENCES {
        return Err(Code::TooLarge.because(format_args!(
            "A schema may have at most {MAX_SCHEMA_BYTES} bytes and {MAX_REFERENCES} references"
        )));
    }
    check_extra_bytes("A schema's references", json_bytes(&content.references))?;
    check_extra_bytes("A schema's metadata and rules", content.extra_bytes())
}

/// Puts a number in place of -1, and checks that the caller may use what it references.
fn pin_references(
    call: &Call<'_>,
    context: &str,
    links: &mut [Link],
    purpose: Purpose,
) -> Result<(), Fault> {
    let mut names = BTreeSet::new();
    for link in links {
        let subject = qualify(context, &link.subject);
        let number = Some(link.version).filter(|number| *number != -1);
        let filter = match number {
            Some(_) if purpose != Purpose::Registration => Filter::All,
            _ => Filter::Live,
        };
        let invalid = |fault: &str| {
            let message = format!("Invalid schema: the reference {:?} {fault}", link.name);
            Code::InvalidSchema.because(message)
        };
        if !names.insert(link.name.clone()) {
            return Err(invalid("is given twice"));
        }
        let found = call.find(&subject, number, filter).map_err(|_| {
            invalid(&format!(
                "is to version {} of {subject:?}, which is not registered",
                link.version
            ))
        });
        link.version = call.guard(&subject, found)?.number;
    }
    Ok(())
}
