//! `schema compatibility` and `mode`. A subject that has none of its own follows the registry.

use anyhow::{Context, Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Value, json};

use super::Session;
use super::registry::{Refusal, Registry, escaped};
use crate::remote::{cell, parse_text, table};

const LEVELS: [&str; 7] = [
    "BACKWARD",
    "BACKWARD_TRANSITIVE",
    "FORWARD",
    "FORWARD_TRANSITIVE",
    "FULL",
    "FULL_TRANSITIVE",
    "NONE",
];
const MODES: [&str; 4] = ["READWRITE", "READONLY", "READONLY_OVERRIDE", "IMPORT"];

#[derive(clap::Args)]
struct Scope {
    /// [default: the whole registry]
    #[arg(value_parser = parse_text)]
    subject: Option<String>,
    /// Go back to the registry's value, or to its default
    #[arg(long, conflicts_with = "set")]
    unset: bool,
}

#[derive(clap::Args)]
pub struct Compatibility {
    #[command(flatten)]
    scope: Scope,
    /// What new versions must be able to do: BACKWARD to read old records, FORWARD to be read by old readers
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = one_of(&LEVELS))]
    set: Option<String>,
}

#[derive(clap::Args)]
pub struct Mode {
    #[command(flatten)]
    scope: Scope,
    /// What the registry allows from now on
    #[arg(long, value_name = "MODE", ignore_case = true, value_parser = one_of(&MODES))]
    set: Option<String>,
    /// Set IMPORT although there are schemas already
    #[arg(long, requires = "set")]
    force: bool,
}

fn one_of(names: &'static [&'static str]) -> impl TypedValueParser<Value = String> {
    PossibleValuesParser::new(names).map(|name| name.to_ascii_uppercase())
}

/// `resource` is `config` or `mode`.
pub fn path_of(resource: &str, subject: Option<&str>) -> String {
    subject.map_or_else(
        || resource.to_owned(),
        |subject| format!("{resource}/{}", escaped(subject)),
    )
}

pub fn set_mode(registry: &Registry, subject: Option<&str>, mode: &str, force: bool) -> Result<()> {
    let path = format!("{}?force={force}", path_of("mode", subject));
    registry
        .put(&path, &json!({ "mode": mode }))
        .map_err(|error| match Refusal::code_of(&error) {
            Some(Refusal::NOT_PERMITTED)
                if mode == "IMPORT" && error.to_string().starts_with("Cannot import") =>
            {
                anyhow!("there are schemas already; add --force to import beside them")
            }
            _ => error,
        })
}

pub fn compatibility(
    session: &Session,
    Compatibility { scope, set }: &Compatibility,
) -> Result<()> {
    if let Some(level) = set {
        let path = path_of("config", scope.subject.as_deref());
        session
            .registry
            .put(&path, &json!({ "compatibility": level }))?;
    }
    show(
        session,
        scope,
        ["config", "compatibilityLevel", "compatibility"],
    )
}

pub fn mode(session: &Session, Mode { scope, set, force }: &Mode) -> Result<()> {
    if let Some(mode) = set {
        set_mode(&session.registry, scope.subject.as_deref(), mode, *force)?;
    }
    show(session, scope, ["mode"; 3])
}

/// Unsets it if that is asked for, and prints the value in force and where that comes from.
fn show(session: &Session, scope: &Scope, [resource, field, name]: [&str; 3]) -> Result<()> {
    let (registry, subject) = (&session.registry, scope.subject.as_deref());
    let path = path_of(resource, subject);
    let mut own = registry.find::<Value>(&path)?;
    if scope.unset && own.take().is_some() {
        registry.delete(&path)?;
    }
    let source = if own.is_some() && subject.is_some() {
        "subject"
    } else {
        "registry"
    };
    let settings = own.map_or_else(|| registry.get(&format!("{path}?defaultToGlobal=true")), Ok)?;
    let value = settings[field]
        .as_str()
        .with_context(|| format!("the registry's answer has no {field}"))?;
    let shown = json!({ "subject": subject, name: value, "source": source });
    let row = vec![
        subject.map_or("-".to_owned(), cell),
        value.to_owned(),
        source.to_owned(),
    ];
    session.common.print(&shown, || {
        table(&["SUBJECT", &name.to_uppercase(), "SOURCE"], [row])
    })
}
