//! Deleting. A soft delete hides versions and keeps their ids readable. A permanent one must follow it.

use super::call::Call;
use super::{Answer, Outcome, change};
use crate::registry::fault::{Code, Fault};
use crate::registry::name::{self, DEFAULT_CONTEXT, context_of};
use crate::registry::record::{Change, Key, SchemaValue};
use crate::registry::state::{Filter, Version};
use crate::security::acl::Operation::Delete;

pub(super) fn subject(call: &Call<'_>) -> Answer {
    let (subject, is_permanent) = (call.subject(), call.flag("permanent")?);
    call.rights.check(Delete, &subject)?;
    let last = call.find(&subject, None, Filter::All)?.number;
    call.check_writable(&subject)?;
    match (call.state.has_subject(&subject, Filter::Live), is_permanent) {
        (true, true) => {
            return Err(Code::SubjectIsNotSoftDeleted.because(format_args!(
                "Subject '{subject}' has not been soft-deleted: delete it without permanent=true first"
            )));
        }
        (false, false) => {
            return Err(Code::SubjectIsSoftDeleted.because(format_args!(
                "Subject '{subject}' is soft-deleted already: give permanent=true to remove it"
            )));
        }
        _ => {}
    }
    let versions = Vec::from_iter(call.state.versions(&subject, reach(is_permanent)));
    for version in &versions {
        check_unused(call, version, is_permanent, |it| {
            it.subject == version.subject
        })?;
    }
    let changes = match is_permanent {
        true => erase(call, &subject, &versions),
        // This record replaces the last of its kind, so it has to cover that one's versions too.
        false => [Change::delete_subject(&subject, last)]
            .into_iter()
            .chain(forget(call, &subject))
            .collect(),
    };
    change(
        &Vec::from_iter(versions.iter().map(|it| it.number)),
        changes,
    )
}

pub(super) fn version(call: &Call<'_>) -> Answer {
    let (subject, is_permanent) = (call.subject(), call.flag("permanent")?);
    call.rights.check(Delete, &subject)?;
    let version = match call.number()? {
        None => call.find(&subject, None, reach(is_permanent))?,
        number => call.find(&subject, number, Filter::All)?,
    };
    call.check_writable(&subject)?;
    let number = version.number;
    if is_permanent && !version.is_deleted {
        return Err(Code::VersionIsNotSoftDeleted.because(format_args!(
            "Version {number} of '{subject}' has not been soft-deleted: delete it without permanent=true first"
        )));
    } else if !is_permanent && version.is_deleted {
        return Err(Code::VersionIsSoftDeleted.because(format_args!(
            "Version {number} of '{subject}' is soft-deleted already: give permanent=true to remove it"
        )));
    }
    check_unused(call, version, is_permanent, |it| {
        it.slot() == version.slot()
    })?;
    if is_permanent {
        return change(&number, erase(call, &subject, &[version]));
    }
    let mut changes = vec![Change::schema(&SchemaValue {
        subject: subject.clone(),
        version: number,
        id: version.id,
        content: version.content(),
        deleted: true,
    })];
    if call.state.versions(&subject, Filter::Live).count() == 1 {
        changes.extend(forget(call, &subject));
    }
    change(&number, changes)
}

/// Its highest id stays, so that none is given again if the context comes back.
pub(super) fn context(call: &Call<'_>) -> Answer {
    let context = name::context(call.argument())?;
    call.rights.check_cluster()?;
    if context == DEFAULT_CONTEXT {
        return Err(Code::NotPermitted.because("The default context cannot be deleted"));
    } else if (call.state.subjects()).any(|subject| context_of(subject) == context) {
        return Err(Code::ContextIsNotEmpty.because(format_args!(
            "The context {context} has subjects: delete them permanently first"
        )));
    }
    let exists = call.state.contexts.contains(&context);
    Ok(Outcome {
        body: Vec::new(),
        changes: Vec::from_iter(exists.then(|| Change::removal(Key::Context(context)))),
    })
}

/// The versions that a deletion bears on.
fn reach(is_permanent: bool) -> Filter {
    if is_permanent {
        Filter::All
    } else {
        Filter::Live
    }
}

/// A soft-deleted schema can still be read by its id, so what it references must not be removed.
fn check_unused(
    call: &Call<'_>,
    version: &Version,
    is_permanent: bool,
    goes_too: impl Fn(&Version) -> bool,
) -> Result<(), Fault> {
    let mut referrers = call.state.referrers(version);
    let Some(user) = referrers.find(|it| reach(is_permanent).takes(it) && !goes_too(it)) else {
        return Ok(());
    };
    let which = match call.may_read(user) {
        true => format!("version {} of '{}'", user.number, user.subject),
        false => "another subject".to_owned(),
    };
    Err(Code::IsReferenced.because(format_args!(
        "Version {} of '{}' is referenced by {which}: delete that first{}",
        version.number,
        version.subject,
        if is_permanent { ", permanently" } else { "" },
    )))
}

/// A subject's config and mode end with its last live version.
fn forget(call: &Call<'_>, subject: &str) -> impl Iterator<Item = Change> + use<> {
    let config =
        (call.state.configs.contains_key(subject)).then(|| Key::Config(subject.to_owned()));
    let mode = (call.state.modes.contains_key(subject)).then(|| Key::Mode(subject.to_owned()));
    config.into_iter().chain(mode).map(Change::removal)
}

/// Compaction leaves no trace of these versions, so the highest id gets a record of its own.
fn erase(call: &Call<'_>, subject: &str, versions: &[&Version]) -> Vec<Change> {
    let context = context_of(subject);
    let mut keys = Vec::from_iter(
        versions
            .iter()
            .map(|it| Key::Schema(subject.to_owned(), it.number)),
    );
    if call.state.versions(subject, Filter::All).count() == versions.len() {
        keys.push(Key::DeleteSubject(subject.to_owned()));
    }
    let highest = Change::highest_id(context, call.state.highest_id(context));
    [highest]
        .into_iter()
        .chain(keys.into_iter().map(Change::removal))
        .collect()
}
