//! Whether a schema may follow a subject's versions.

use serde_json::json;

use super::call::{Call, unparsed};
use super::proposal::{Proposal, Purpose};
use super::{Answer, reply};
use crate::registry::fault::{Code, Fault};
use crate::registry::state::{Filter, Version};
use crate::security::acl::Operation::Describe;

/// Against the path's version, or with none against those that a registration would meet.
pub(super) fn test(call: &Call<'_>) -> Answer {
    let (subject, verbose) = (call.subject(), call.flag("verbose")?);
    call.rights.check(Describe, &subject)?;
    let versions = match call
        .target
        .arguments
        .get(1)
        .map(|_| call.number())
        .transpose()?
    {
        None => Vec::from_iter(call.state.versions(&subject, Filter::Live)),
        Some(None) => Vec::from_iter(call.state.latest(&subject, Filter::Live)),
        Some(number) => vec![call.find(&subject, number, Filter::Live)?],
    };
    let messages = match Proposal::new(call, subject, call.json()?, Purpose::Registration) {
        Ok(mut proposal) => {
            proposal.inherit(call)?;
            objections(call, &proposal, versions.into_iter())?
        }
        Err(fault) if verbose && fault.is(Code::InvalidSchema) => vec![fault.message],
        Err(fault) => return Err(fault),
    };
    let mut verdict = json!({ "is_compatible": messages.is_empty() });
    if verbose {
        verdict["messages"] = messages.into();
    }
    reply(&verdict)
}

/// Why the proposal is at odds with the latest of these versions that it is at odds with.
pub(super) fn objections<'a>(
    call: &Call<'_>,
    proposal: &Proposal,
    versions: impl DoubleEndedIterator<Item = &'a Version>,
) -> Result<Vec<String>, Fault> {
    let new = proposal.schema.as_ref().ok_or_else(unparsed)?;
    let level = proposal.settings.level();
    let is_in_group = |version: &&Version| {
        let mut group = proposal.settings.compatibility_group.iter();
        group.all(|name| version.content().property(name) == proposal.content.property(name))
    };
    for version in versions.rev().filter(is_in_group).take(level.depth()) {
        let number = version.number;
        let old = call.parse(version);
        call.go_on()?;
        let old = match old {
            Ok(old) => old,
            Err(Fault { message, .. }) => {
                return Ok(vec![format!(
                    "Version {number} cannot be compared, so delete it or set the level to NONE. {message}"
                )]);
            }
        };
        let mut messages = Vec::new();
        if level.is_backward() {
            let head = format!("The new schema cannot read what version {number} wrote");
            messages.extend(new.can_read(&old).iter().map(|it| format!("{head}: {it}")));
        }
        if level.is_forward() {
            let head = format!("Version {number} cannot read what the new schema writes");
            messages.extend(old.can_read(new).iter().map(|it| format!("{head}: {it}")));
        }
        if !messages.is_empty() {
            return Ok(messages);
        }
    }
    Ok(Vec::new())
}
