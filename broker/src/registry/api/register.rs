//! Registering a schema under a subject, and finding one there.
//!
//! A registration that is repeated finds its own version, and so writes nothing.

use serde_json::json;

use super::call::Call;
use super::compatibility::objections;
use super::proposal::{Body, Proposal, Purpose};
use super::{Answer, change, reply};
use crate::registry::content::{Content, VERSION_PROPERTY};
use crate::registry::fault::{Code, Fault};
use crate::registry::name::{self, DEFAULT_CONTEXT, GLOBAL_CONTEXT, context_of};
use crate::registry::record::{Change, Key, SchemaValue};
use crate::registry::settings::Mode;
use crate::registry::state::{Filter, Version};
use crate::security::acl::Operation::{Describe, Write};

pub(super) fn look_up(call: &Call<'_>) -> Answer {
    let (subject, filter) = (call.subject(), call.filter()?);
    if !(call.state.versions(&subject, filter)).any(|version| call.may_read(version)) {
        call.rights.check(Describe, &subject)?;
    }
    call.find(&subject, None, filter)?;
    let mut proposal = Proposal::new(call, subject.clone(), call.json()?, Purpose::Search)?;
    let mut found = proposal.find(call, filter)?;
    if found.is_none() {
        proposal.inherit(call)?;
        found = proposal.find(call, filter)?;
    }
    let found = found.ok_or_else(|| Code::NoSchema.because("Schema not found"));
    reply(&call.show(call.guard(&subject, found)?)?)
}

pub(super) fn register(call: &Call<'_>) -> Answer {
    let subject = call.subject();
    call.rights.check(Write, &subject)?;
    name::check(&subject)?;
    if matches!(name::split(&subject), (GLOBAL_CONTEXT, _) | (_, "")) {
        return Err(Code::InvalidSubject.because(format_args!("{subject:?} cannot have schemas")));
    }
    let body: Body = call.json()?;
    // Clients write -1 for no id, and 0 for no version.
    let (id, number) = (
        body.id.filter(|id| *id >= 0),
        body.version.filter(|it| *it != 0),
    );
    if number.is_some_and(|number| number < -1) {
        return Err(
            Code::InvalidVersion.because("A version is a number from 1, or -1 for the next")
        );
    }
    match id {
        Some(id) => {
            let proposal = Proposal::new(call, subject, body, Purpose::Import)?;
            import(call, &proposal, (id, number.filter(|number| *number > 0)))
        }
        None => add(
            call,
            Proposal::new(call, subject, body, Purpose::Registration)?,
            number,
        ),
    }
}

/// With a `wanted` version, the schema must become just that one. With -1, it must be the latest.
fn add(call: &Call<'_>, mut proposal: Proposal, wanted: Option<i32>) -> Answer {
    let (state, subject) = (call.state, proposal.subject.clone());
    let latest = state.latest(&subject, Filter::Live).map(|it| it.number);
    let will_do = |found: &&Version| match wanted {
        Some(-1) => Some(found.number) == latest,
        wanted => wanted.is_none_or(|number| number == found.number),
    };
    if !proposal.settings.has_layers()
        && let Some(found) = proposal.find(call, Filter::Live)?.filter(will_do)
    {
        return receipt(call, (found.id, found.number), found.content(), Vec::new());
    }
    proposal.inherit(call)?;
    if let Some(found) = proposal.find(call, Filter::Live)?.filter(will_do) {
        return receipt(call, (found.id, found.number), found.content(), Vec::new());
    }
    if call.check_writable(&subject)? == Mode::Import {
        return Err(Code::NotPermitted.because(format_args!(
            "Subject {subject} is in import mode: give the schema's id, or set the mode to READWRITE"
        )));
    }
    let number = next_number(call, &subject)?;
    if wanted.is_some_and(|wanted| wanted != -1 && wanted != number) {
        let message =
            format!("The subject's next version is {number}; only an import may skip any");
        return Err(Code::InvalidSchema.because(message));
    }
    let messages = objections(call, &proposal, state.versions(&subject, Filter::Live))?;
    if !messages.is_empty() {
        return Err(Code::Incompatible.because(format_args!(
            "Schema being registered is incompatible with an earlier schema for subject \"{subject}\", at the level {}. {}",
            json!(proposal.settings.level()),
            messages.join("; ")
        )));
    }
    let mut content = proposal.content;
    if wanted.is_some() || content.property(VERSION_PROPERTY).is_some() {
        let properties = &mut content.metadata.get_or_insert_default().properties;
        properties.insert(VERSION_PROPERTY.to_owned(), number.to_string());
    }
    store(
        call,
        &subject,
        (id_for(call, context_of(&subject), &content)?, number),
        &content,
    )
}

/// It checks no compatibility, and never replaces what an id or a version stands for.
fn import(call: &Call<'_>, proposal: &Proposal, (id, number): (i32, Option<i32>)) -> Answer {
    let (state, subject, content) = (call.state, &proposal.subject, &proposal.content);
    let refuse = |message: String| Err(Code::NotPermitted.because(message));
    let is_same = |it: &Version| it.id == id && it.content() == content;
    let mut live = state.versions(subject, Filter::Live);
    if let Some(found) = live.rfind(|it| is_same(it) && number.is_none_or(|n| n == it.number)) {
        return receipt(call, (id, found.number), content, Vec::new());
    }
    if call.check_writable(subject)? != Mode::Import {
        return refuse(format!(
            "Subject {subject} is not in import mode, so a schema cannot be given an id"
        ));
    }
    if (state.users(context_of(subject), id)).any(|user| !is_same(user)) {
        return refuse(format!(
            "Overwrite new schema with id {id} is not permitted: the id has another"
        ));
    }
    let number = number.map_or_else(|| next_number(call, subject), Ok)?;
    if state
        .version(subject, number)
        .is_some_and(|it| !is_same(it))
    {
        return refuse(format!(
            "Version {number} of {subject} has another schema or id: delete it permanently first"
        ));
    }
    store(call, subject, (id, number), content)
}

fn next_number(call: &Call<'_>, subject: &str) -> Result<i32, Fault> {
    (call.state.last_number(subject).checked_add(1))
        .ok_or_else(|| Code::NotPermitted.because("The subject has no version left"))
}

/// The one that the schema has under any subject of the context, or else a new one.
fn id_for(call: &Call<'_>, context: &str, content: &Content) -> Result<i32, Fault> {
    let mut ids = call
        .state
        .ids_of(content.guid())
        .filter(|(each, _)| *each == context);
    let has_it =
        |id| (call.state.users(context, id).next()).is_some_and(|it| it.content() == content);
    match ids.find(|(_, id)| has_it(*id)) {
        Some((_, id)) => Ok(id),
        None => (call.state.highest_id(context).checked_add(1))
            .ok_or_else(|| Code::NotPermitted.because("The context has no id left")),
    }
}

fn store(call: &Call<'_>, subject: &str, (id, version): (i32, i32), content: &Content) -> Answer {
    let (state, context, mut changes) = (call.state, context_of(subject), Vec::new());
    if context != DEFAULT_CONTEXT && !state.contexts.contains(context) {
        changes.push(Change::context(context));
    }
    changes.push(Change::schema(&SchemaValue {
        subject: subject.to_owned(),
        version,
        id,
        content,
        deleted: false,
    }));
    // A schema that comes back leaves its soft-deleted version behind, unless that is referenced.
    let is_replaced =
        |it: &&Version| it.id == id && it.number < version && state.referrers(it).next().is_none();
    for old in state.versions(subject, Filter::Deleted).filter(is_replaced) {
        changes.push(Change::removal(Key::Schema(subject.to_owned(), old.number)));
    }
    receipt(call, (id, version), content, changes)
}

/// The schema is in it only if it has metadata or rules, which may not be the caller's.
fn receipt(
    call: &Call<'_>,
    (id, version): (i32, i32),
    content: &Content,
    changes: Vec<Change>,
) -> Answer {
    let mut body = match content.metadata.is_some() || content.rule_set.is_some() {
        true => json!(content),
        false => json!({}),
    };
    body["id"] = id.into();
    if call.takes_new_fields() {
        body["version"] = version.into();
        body["guid"] = content.guid().to_string().into();
    }
    change(&body, changes)
}
