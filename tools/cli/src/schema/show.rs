//! `schema list`, `versions` and `get`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::registry::{Content, Version};
use super::{Session, parse_version};
use crate::remote::{cell, joined, parse_text, table};

#[derive(clap::Args)]
pub struct Get {
    #[arg(value_parser = parse_text, required_unless_present = "id")]
    subject: Option<String>,
    /// Which of the subject's versions
    #[arg(long, value_name = "N|latest", default_value = "latest", value_parser = parse_version)]
    version: String,
    /// The schema with this id, in place of a subject
    #[arg(long, value_name = "N", conflicts_with_all = ["subject", "version"])]
    id: Option<u32>,
}

pub fn list(session: &Session, prefix: Option<&str>, with_deleted: bool) -> Result<()> {
    let (registry, mut rows) = (&session.registry, Vec::new());
    for subject in registry.subjects(prefix, with_deleted)? {
        let numbers = registry.numbers(&subject, with_deleted)?;
        let latest = numbers
            .iter()
            .max_by_key(|(number, is_deleted)| (!is_deleted, *number));
        let versions = registry.versions(&subject, latest.copied().as_slice())?;
        rows.extend(
            versions
                .into_iter()
                .map(|version| Row::of(&subject, version)),
        );
    }
    print(session, &rows, with_deleted)
}

pub fn versions(session: &Session, subject: &str, with_deleted: bool) -> Result<()> {
    let numbers = session.registry.numbers(subject, with_deleted)?;
    ensure!(!numbers.is_empty(), session.no_subject(subject));
    let versions = session.registry.versions(subject, &numbers)?.into_iter();
    print(
        session,
        &Vec::from_iter(versions.map(|version| Row::of(subject, version))),
        with_deleted,
    )
}

/// A version without its text.
#[derive(serde::Serialize)]
struct Row {
    subject: String,
    version: i32,
    id: i32,
    r#type: millrace_schemas::Format,
    references: Vec<super::registry::Link>,
    deleted: bool,
}

impl Row {
    fn of(
        subject: &str,
        Version {
            version,
            id,
            deleted,
            content,
        }: Version,
    ) -> Self {
        Row {
            subject: subject.to_owned(),
            version,
            id,
            r#type: content.schema_type,
            references: content.references,
            deleted,
        }
    }
}

fn print(session: &Session, rows: &[Row], with_deleted: bool) -> Result<()> {
    let header = ["SUBJECT", "VERSION", "ID", "TYPE", "REFERENCES", "DELETED"];
    let width = header.len() - usize::from(!with_deleted);
    let cells = |row: &Row| {
        let links = row
            .references
            .iter()
            .map(|link| cell(&format!("{}@{}", link.subject, link.version)));
        let deleted = if row.deleted { "yes" } else { "no" };
        [
            cell(&row.subject),
            row.version.to_string(),
            row.id.to_string(),
            row.r#type.to_string(),
            joined(links),
            deleted.to_owned(),
        ][..width]
            .to_vec()
    };
    session
        .common
        .print(&rows, || table(&header[..width], rows.iter().map(cells)))
}

pub fn get(session: &Session, args: &Get) -> Result<()> {
    let (mut shown, content): (Value, Content) = match (&args.subject, args.id.unwrap_or_default())
    {
        (Some(subject), _) => {
            let found = session.about(subject, session.registry.version(subject, &args.version))?;
            (
                json!({ "subject": subject, "version": found.version, "id": found.id }),
                found.content,
            )
        }
        (None, id) => (
            json!({ "id": id }),
            session.registry.get(&format!("schemas/ids/{id}"))?,
        ),
    };
    shown["type"] = json!(content.schema_type);
    shown["schema"] = json!(content.schema);
    shown["references"] = json!(content.references);
    shown["metadata"] = json!(content.metadata);
    shown["rule_set"] = json!(content.rule_set);
    // An imported text may have Windows' line ends, which would be printed as escapes.
    session
        .common
        .print(&shown, || content.schema.trim_end().replace("\r\n", "\n"))
}
