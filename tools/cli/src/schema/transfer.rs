//! `schema export` and `import`. Records name their schemas by id, so a copy must keep every id,
//! those of soft-deleted versions too.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::registry::{Registry, Version, context_of, escaped, qualified};
use super::settings::{path_of, set_mode};
use super::{Session, read_text};
use crate::remote::counted;
use crate::terminal;

const LAYOUT: u32 = 1;
const MAX_FILE_BYTES: usize = 256 << 20;

/// As the registry's `/config` gives it.
type Config = Map<String, Value>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Export {
    millrace_schema_export: u32,
    /// By subject, or by context as `:.name:`. The registry's own has the empty name.
    configs: BTreeMap<String, Config>,
    subjects: BTreeMap<String, Vec<Version>>,
}

#[derive(clap::Args)]
pub struct Import {
    /// What `export` printed, or - for standard input
    file: PathBuf,
    /// Import although the registry has schemas; none of them is replaced
    #[arg(long)]
    force: bool,
    /// Leave the mode at IMPORT, so that no new schema takes an id before a later import
    #[arg(long)]
    keep_import_mode: bool,
}

impl Export {
    /// The default context, and any other that has subjects.
    fn contexts(&self) -> BTreeSet<&str> {
        self.subjects
            .keys()
            .map(|subject| context_of(subject))
            .chain([""])
            .collect()
    }

    /// Every version, after those that it references and the earlier ones of its subject.
    fn in_order(&self) -> Result<Vec<(&str, &Version)>> {
        let mut queues = Vec::from_iter(
            self.subjects
                .iter()
                .map(|(subject, versions)| (subject.as_str(), &versions[..])),
        );
        let places = queues.iter().flat_map(|(subject, versions)| {
            versions.iter().map(|it| (subject.to_string(), it.version))
        });
        let (mut waiting, mut ordered) = (BTreeSet::from_iter(places), Vec::new());
        loop {
            queues.retain(|(_, versions)| !versions.is_empty());
            let Some(&(first, _)) = queues.first() else {
                return Ok(ordered);
            };
            let before = ordered.len();
            for (subject, versions) in &mut queues {
                while let [next, rest @ ..] = *versions {
                    let whole = |name| qualified(context_of(subject), name);
                    if next
                        .content
                        .references
                        .iter()
                        .any(|link| waiting.contains(&(whole(&link.subject), link.version)))
                    {
                        break;
                    }
                    waiting.remove(&(subject.to_string(), next.version));
                    ordered.push((*subject, next));
                    *versions = rest;
                }
            }
            ensure!(
                ordered.len() > before,
                "the references of subject {first:?} lead round in a circle"
            );
        }
    }
}

fn scope(name: &str) -> Option<&str> {
    Some(name).filter(|name| !name.is_empty())
}

pub fn export(Session { registry, .. }: &Session) -> Result<()> {
    let mut export = Export {
        millrace_schema_export: LAYOUT,
        configs: BTreeMap::new(),
        subjects: BTreeMap::new(),
    };
    for subject in registry.subjects(None, true)? {
        let versions = registry.versions(&subject, &registry.numbers(&subject, true)?);
        let versions = versions.with_context(|| format!("subject {subject:?}"))?;
        export.subjects.insert(subject, versions);
    }
    let mut configs = BTreeMap::new();
    for name in export
        .contexts()
        .into_iter()
        .chain(export.subjects.keys().map(String::as_str))
    {
        configs.extend(
            registry
                .find(&path_of("config", scope(name)))?
                .map(|config| (name.to_owned(), config)),
        );
    }
    export.configs = configs;
    let text = serde_json::to_string_pretty(&export)?;
    Ok(writeln!(io::stdout(), "{}", terminal::json(&text))?)
}

pub fn import(session: &Session, args: &Import) -> Result<()> {
    let (registry, file) = (&session.registry, &args.file);
    let export: Export =
        serde_json::from_str(&read_text(file, MAX_FILE_BYTES)?).map_err(|error| {
            anyhow!("{file:?} is not what `millrace schema export` prints: {error}")
        })?;
    if export.millrace_schema_export != LAYOUT {
        bail!(
            "{file:?} is of layout {}, and this release reads layout {LAYOUT}",
            export.millrace_schema_export
        );
    }
    let versions = export.in_order()?;
    if let Some((subject, _)) = versions.iter().find(|(_, it)| it.id < 0 || it.version < 1) {
        bail!("{file:?}: subject {subject:?} has a negative id, or a version below 1");
    }
    let mut importing = Vec::new();
    let outcome = export.contexts().into_iter().try_for_each(|context| {
        set_mode(registry, scope(context), "IMPORT", args.force).map(|()| importing.push(context))
    });
    match outcome.and_then(|()| copy(registry, &export, &versions)) {
        Err(error) if importing.is_empty() => return Err(error),
        Err(error) => bail!(
            "{error:#}; the registry stays in IMPORT mode: mend that and import again, or end it with {}",
            commands_to_end(&importing)
        ),
        Ok(()) if args.keep_import_mode => {}
        Ok(()) => importing
            .iter()
            .try_for_each(|context| end_import(registry, context))?,
    }
    let (subjects, versions) = (export.subjects.len(), versions.len());
    let text = || {
        format!(
            "Imported {} of {}",
            counted(versions, "version"),
            counted(subjects, "subject")
        )
    };
    session
        .common
        .print(&json!({ "subjects": subjects, "versions": versions }), text)
}

/// A named context keeps no mode of its own, which would hide those that are set above it later.
fn end_import(registry: &Registry, context: &str) -> Result<()> {
    match scope(context) {
        None => set_mode(registry, None, "READWRITE", false),
        named => registry.delete(&path_of("mode", named)),
    }
}

/// What [`end_import`] does, for a user to do.
fn commands_to_end(contexts: &[&str]) -> String {
    let commands = contexts.iter().map(|context| match scope(context) {
        None => "`millrace schema mode --set READWRITE`".to_owned(),
        Some(named) => format!("`millrace schema mode {named:?} --unset`"),
    });
    Vec::from_iter(commands).join(" and ")
}

/// Each step may be done twice, so an import that was cut short can be run again.
fn copy(registry: &Registry, export: &Export, versions: &[(&str, &Version)]) -> Result<()> {
    let place = |subject: &str, it: &Version| {
        format!(
            "version {} of subject {subject:?}, with id {}",
            it.version, it.id
        )
    };
    for &(subject, version) in versions {
        let mut body = json!(version.content);
        (body["id"], body["version"]) = (version.id.into(), version.version.into());
        let answer =
            registry.post::<Value>(&format!("subjects/{}/versions", escaped(subject)), &body);
        let given = answer.with_context(|| place(subject, version))?["id"].take();
        ensure!(
            given == version.id,
            "{}: the registry gave it the id {given}",
            place(subject, version)
        );
    }
    // A version can go only after those that reference it.
    for &(subject, version) in versions.iter().rev().filter(|(_, it)| it.deleted) {
        let path = format!("subjects/{}/versions/{}", escaped(subject), version.version);
        registry
            .delete(&path)
            .with_context(|| place(subject, version))?;
    }
    // Last, as `normalize` would change the texts, and a deletion may take a config with it.
    for (name, config) in &export.configs {
        let mut config = config.clone();
        if let Some(level) = config.remove("compatibilityLevel") {
            config.insert("compatibility".to_owned(), level);
        }
        registry
            .put(&path_of("config", scope(name)), &config.into())
            .with_context(|| format!("the config of {name:?}"))?;
    }
    Ok(())
}
