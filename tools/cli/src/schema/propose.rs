//! `schema create` and `check`: a schema from a file, put to a subject.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use millrace_schemas::Format;
use millrace_schemas::limits::MAX_SCHEMA_BYTES;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::registry::{Content, Link, Refusal, Version, escaped};
use super::{Session, parse_version, read_text};
use crate::remote::{cell, parse_text};
use crate::terminal;

#[derive(clap::Args)]
pub struct Proposal {
    /// Such as TOPIC-value or TOPIC-key, where serializers look for a topic's schemas
    #[arg(value_parser = parse_text)]
    subject: String,
    /// The schema's file, or - for standard input
    file: PathBuf,
    /// avro, protobuf or json [default: by the file's ending, .avsc, .proto or .json]
    #[arg(long = "type", value_name = "TYPE")]
    schema_type: Option<Format>,
    /// A schema that this one uses: its type's full name, its import's path or its $ref, and where
    /// it is registered; the version is the latest unless given
    #[arg(long, value_name = "NAME=SUBJECT[@VERSION]", value_parser = parse_reference)]
    reference: Vec<(String, String, String)>,
    /// Sort whatever has no meaningful order first
    #[arg(long)]
    normalize: bool,
}

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    proposal: Proposal,
    /// Compare with this version alone [default: those that the subject's level asks for]
    #[arg(long, value_name = "N|latest", value_parser = parse_version)]
    version: Option<String>,
}

fn parse_reference(text: &str) -> Result<(String, String, String), &'static str> {
    let (name, place) = text.split_once('=').unwrap_or_default();
    let (subject, version) = place.rsplit_once('@').unwrap_or((place, "latest"));
    match name.is_empty() || subject.is_empty() {
        true => Err("give NAME=SUBJECT or NAME=SUBJECT@VERSION"),
        false => Ok((name.to_owned(), subject.to_owned(), parse_version(version)?)),
    }
}

impl Proposal {
    fn content(&self, session: &Session) -> Result<Content> {
        let schema = read_text(&self.file, MAX_SCHEMA_BYTES)?;
        let ending = self
            .file
            .extension()
            .unwrap_or_default()
            .to_ascii_lowercase();
        let endings = [
            ("avsc", Format::Avro),
            ("proto", Format::Protobuf),
            ("json", Format::Json),
        ];
        let by_ending = endings
            .into_iter()
            .find(|(each, _)| ending == *each)
            .map(|(_, format)| format);
        let schema_type = self
            .schema_type
            .or(by_ending)
            .context("give --type avro, protobuf or json, as the file's name does not say")?;
        let link = |(name, subject, version): &(String, String, String)| {
            let found = session.about(subject, session.registry.version(subject, version));
            let version = found
                .with_context(|| format!("--reference {name}"))?
                .version;
            Ok(Link {
                name: name.clone(),
                subject: subject.clone(),
                version,
            })
        };
        let references = self.reference.iter().map(link).collect::<Result<_>>()?;
        Ok(Content {
            schema_type,
            schema,
            references,
            metadata: None,
            rule_set: None,
        })
    }

    /// Avro's files often end in `.json` too.
    fn doubt(&self, content: &Content) -> &'static str {
        match self.schema_type.is_none() && content.schema_type == Format::Json {
            true => "; it was read as JSON Schema, so for Avro give --type avro",
            false => "",
        }
    }

    fn send<T: serde::de::DeserializeOwned>(
        &self,
        session: &Session,
        path: &str,
        content: &Content,
    ) -> Result<T> {
        let glue = if path.contains('?') { '&' } else { '?' };
        let query = if self.normalize {
            format!("{glue}normalize=true")
        } else {
            String::new()
        };
        let answer = session.registry.post(&format!("{path}{query}"), content);
        answer.map_err(|error| match Refusal::code_of(&error) {
            Some(Refusal::INVALID_SCHEMA) => {
                anyhow!("{:?}: {error}{}", self.file, self.doubt(content))
            }
            _ => error,
        })
    }
}

#[derive(Deserialize)]
struct Receipt {
    id: i32,
    /// Older registries give only the id.
    version: Option<i32>,
}

pub fn create(session: &Session, proposal: &Proposal) -> Result<()> {
    let (subject, content) = (&proposal.subject, proposal.content(session)?);
    let path = format!("subjects/{}", escaped(subject));
    let Receipt { id, version } = proposal.send(session, &format!("{path}/versions"), &content)?;
    let version = match version {
        Some(version) => version,
        None => proposal.send::<Version>(session, &path, &content)?.version,
    };
    let shown = json!({ "subject": subject, "version": version, "id": id });
    session.common.print(&shown, || {
        format!(
            "The schema is version {version} of {}, with id {id}",
            cell(subject)
        )
    })
}

#[derive(Serialize, Deserialize)]
struct Verdict {
    is_compatible: bool,
    #[serde(default)]
    messages: Vec<String>,
}

pub fn check(session: &Session, Check { proposal, version }: &Check) -> Result<()> {
    let (subject, content) = (&proposal.subject, proposal.content(session)?);
    let version = version
        .as_ref()
        .map_or_else(String::new, |version| format!("/{version}"));
    let path = format!(
        "compatibility/subjects/{}/versions{version}?verbose=true",
        escaped(subject)
    );
    let verdict: Verdict = session.about(subject, proposal.send(session, &path, &content))?;
    // A mistyped subject has nothing to be at odds with.
    let is_new = verdict.is_compatible && session.registry.numbers(subject, false)?.is_empty();
    session
        .common
        .print(&verdict, || match verdict.is_compatible {
            true if is_new => format!(
                "The schema is valid, and would be the first version of {}",
                cell(subject)
            ),
            true => format!("The schema is compatible with {}", cell(subject)),
            false => {
                Vec::from_iter(verdict.messages.iter().map(|each| terminal::line(each))).join("\n")
            }
        })?;
    ensure!(
        verdict.is_compatible,
        "{:?} cannot be a version of {subject:?}",
        proposal.file
    );
    Ok(())
}
