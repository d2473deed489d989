//! Schemas by id and by GUID. Soft-deleted ones count, as records may still name them.

use std::collections::BTreeSet;

use millrace_schemas::Format;
use serde_json::json;
use uuid::Uuid;

use super::call::Call;
use super::references::gather;
use super::{Answer, reply};
use crate::registry::fault::{Code, Fault};
use crate::registry::name::{context_of, qualify};
use crate::registry::state::Version;

pub(super) fn types(_: &Call<'_>) -> Answer {
    reply(&Format::ALL)
}

pub(super) fn show(call: &Call<'_>) -> Answer {
    let version = first(call, users(call))?;
    let mut shown = call.show(version)?;
    shown.place = None;
    shown.max_id = (call.flag("fetchMaxId")?).then(|| call.state.highest_id(version.context()));
    reply(&shown)
}

pub(super) fn text(call: &Call<'_>) -> Answer {
    call.show_text(first(call, users(call))?)
}

pub(super) fn source(call: &Call<'_>) -> Answer {
    let version = first(call, users(call))?;
    reply(&gather(call.state, version.context(), version.content())?)
}

pub(super) fn subjects(call: &Call<'_>) -> Answer {
    let subjects = visible_users(call)?.into_iter().map(|user| &*user.subject);
    call.list(BTreeSet::from_iter(subjects))
}

pub(super) fn versions(call: &Call<'_>) -> Answer {
    let place = |user: &Version| json!({ "subject": &*user.subject, "version": user.number });
    call.list(visible_users(call)?.into_iter().map(place))
}

pub(super) fn by_guid(call: &Call<'_>) -> Answer {
    let mut shown = call.show(first(call, guid_users(call))?)?;
    shown.place = None;
    reply(&shown)
}

pub(super) fn of_guid(call: &Call<'_>) -> Answer {
    first(call, guid_users(call))?;
    let users = guid_users(call).filter(|user| call.may_read(user));
    let ids = BTreeSet::from_iter(users.map(|user| (user.context(), user.id)));
    call.list(
        ids.iter()
            .map(|(context, id)| json!({ "context": context, "id": id })),
    )
}

/// The versions that have the path's id. The query's subject only says in which context.
fn users<'a>(call: &Call<'a>) -> impl Iterator<Item = &'a Version> + use<'a> {
    let subject = qualify(
        call.target.context(),
        call.query("subject").unwrap_or_default(),
    );
    let id = call.argument().parse().unwrap_or(-1);
    call.state
        .users(context_of(&call.follow_alias(subject)), id)
}

fn guid_users<'a>(call: &Call<'a>) -> impl Iterator<Item = &'a Version> + use<'a> {
    let (state, guid) = (call.state, Uuid::parse_str(call.argument()).ok());
    let ids = guid.into_iter().flat_map(move |guid| state.ids_of(guid));
    ids.flat_map(move |(context, id)| state.users(context, id))
}

fn visible_users<'a>(call: &Call<'a>) -> Result<Vec<&'a Version>, Fault> {
    first(call, users(call))?;
    let filter = call.filter()?;
    Ok(Vec::from_iter(
        users(call).filter(|user| filter.takes(user) && call.may_read(user)),
    ))
}

/// The first that the caller may read.
fn first<'a>(
    call: &Call<'_>,
    users: impl Iterator<Item = &'a Version>,
) -> Result<&'a Version, Fault> {
    let (mut users, name) = (users.peekable(), call.argument());
    if users.peek().is_none() {
        return Err(Code::NoSchema.because(format_args!("Schema {name} not found")));
    }
    users.find(|user| call.may_read(user)).ok_or_else(|| {
        Code::Forbidden.because(format_args!(
            "This needs an ACL for Describe on the Topic of a subject that has the schema {name}"
        ))
    })
}
