//! `schema delete`. A registry removes only what is soft-deleted, so `--permanent` does both steps.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::registry::escaped;
use super::{Session, parse_version};
use crate::confirm::Confirm;
use crate::remote::{cell, joined, parse_text};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = parse_text)]
    subject: String,
    /// Only this version [default: all]
    #[arg(long, value_name = "N|latest", value_parser = parse_version)]
    version: Option<String>,
    /// Remove it for good; without this, records that have its id can still be read
    #[arg(long)]
    permanent: bool,
    #[command(flatten)]
    confirm: Confirm,
}

pub fn run(session: &Session, args: &Args) -> Result<()> {
    let (registry, subject, permanent) = (&session.registry, &args.subject, args.permanent);
    let mut numbers = registry.numbers(subject, true)?;
    ensure!(!numbers.is_empty(), session.no_subject(subject));
    let mut path = format!("subjects/{}", escaped(subject));
    if let Some(which) = &args.version {
        let wanted = session
            .about(subject, registry.version(subject, which))?
            .version;
        numbers.retain(|(number, _)| *number == wanted);
        path += &format!("/versions/{wanted}");
    }
    let has_live = numbers.iter().any(|(_, is_deleted)| !is_deleted);
    if !permanent && !has_live {
        bail!("that is soft-deleted already; add --permanent to remove it for good");
    }
    let going = numbers
        .iter()
        .filter(|(_, is_deleted)| permanent || !is_deleted);
    let going = Vec::from_iter(going.map(|(number, _)| *number));
    let plural = if going.len() == 1 { "" } else { "s" };
    let what = format!(
        "version{plural} {} of subject {}",
        joined(&going),
        cell(subject)
    );
    args.confirm.ask(&match permanent {
        true => format!(
            "delete {what} for good, so that records which have such a schema may become unreadable"
        ),
        false => format!("soft-delete {what}"),
    })?;
    if has_live {
        registry.delete(&path)?;
    }
    if permanent {
        let context = if has_live {
            "it is soft-deleted, but not removed"
        } else {
            "it is not removed"
        };
        registry
            .delete(&format!("{path}?permanent=true"))
            .map_err(|error| error.context(context))?;
    }
    let shown = json!({ "subject": subject, "versions": going, "permanent": permanent });
    session.common.print(&shown, || {
        format!(
            "{} {what}",
            if permanent { "Deleted" } else { "Soft-deleted" }
        )
    })
}
