//! Reading subjects and their versions. A list leaves out what its caller may not see.

use std::collections::BTreeSet;

use super::call::{Call, array, no_subject};
use super::{Answer, reply};
use crate::registry::fault::{Code, Fault};
use crate::registry::name::{ANY_CONTEXT, DEFAULT_CONTEXT, has_prefix, qualify};
use crate::registry::state::{Filter, Version};
use crate::security::acl::Operation::Describe;

/// Those with the query's prefix, or else with `usual`.
fn matching<'a>(call: &Call<'a>, usual: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let (prefix, rights) = (call.query("subjectPrefix").unwrap_or(usual), call.rights);
    let prefix = match &call.target.context {
        Some(context) => qualify(context, prefix.strip_prefix(ANY_CONTEXT).unwrap_or(prefix)),
        None => prefix.to_owned(),
    };
    (call.state.subjects())
        .filter(move |subject| has_prefix(subject, &prefix) && rights.sees(subject))
}

pub(super) fn list(call: &Call<'_>) -> Answer {
    let filter = call.filter()?;
    call.list(matching(call, ANY_CONTEXT).filter(|subject| {
        filter == Filter::All
            || call.state.has_subject(subject, Filter::Live) == (filter == Filter::Live)
    }))
}

pub(super) fn schemas(call: &Call<'_>) -> Answer {
    let (filter, latest_only) = (call.filter()?, call.flag("latestOnly")?);
    let versions = matching(call, "").flat_map(|subject| {
        let latest = call.state.latest(subject, filter).map(|it| it.number);
        (call.state.versions(subject, filter))
            .filter(move |it| !latest_only || Some(it.number) == latest)
    });
    array(call.page(versions)?.map(|version| call.show(version)))
}

pub(super) fn contexts(call: &Call<'_>) -> Answer {
    let prefix = call.query("contextPrefix").unwrap_or_default();
    let others = call.state.contexts.iter().map(String::as_str);
    let all = BTreeSet::from_iter(others.chain([DEFAULT_CONTEXT]));
    call.list(
        all.into_iter()
            .filter(|context| context.starts_with(prefix)),
    )
}

pub(super) fn versions(call: &Call<'_>) -> Answer {
    let (subject, filter) = (call.subject(), call.filter()?);
    call.rights.check(Describe, &subject)?;
    let wider = if filter == Filter::Live {
        filter
    } else {
        Filter::All
    };
    if !call.state.has_subject(&subject, wider) {
        return Err(no_subject(&subject));
    }
    call.list(call.state.versions(&subject, filter).map(|it| it.number))
}

/// The path's version. The latest is never a soft-deleted one.
fn named<'a>(call: &Call<'a>, filter: Filter) -> Result<&'a Version, Fault> {
    let (subject, number) = (call.subject(), call.number()?);
    let filter = number.map_or(Filter::Live, |_| filter);
    call.guard(&subject, call.find(&subject, number, filter))
}

pub(super) fn show(call: &Call<'_>) -> Answer {
    reply(&call.show(named(call, call.filter()?)?)?)
}

pub(super) fn text(call: &Call<'_>) -> Answer {
    call.show_text(named(call, call.filter()?)?)
}

pub(super) fn referrers(call: &Call<'_>) -> Answer {
    let (all, filter) = (
        call.state.referrers(named(call, Filter::All)?),
        call.filter()?,
    );
    let shown = all.filter(|it| filter.takes(it) && call.may_read(it));
    call.list(BTreeSet::from_iter(shown.map(|it| it.id)))
}

/// The latest version whose metadata has each `key` with its `value`.
pub(super) fn by_metadata(call: &Call<'_>) -> Answer {
    let (subject, filter) = (call.subject(), call.filter()?);
    call.rights.check(Describe, &subject)?;
    if call.values("key").count() != call.values("value").count() {
        return Err(Code::BadRequest.because("Give a value for each key"));
    }
    call.find(&subject, None, filter)?;
    let has_all = |version: &&Version| {
        let mut wanted = call.values("key").zip(call.values("value"));
        wanted.all(|(key, value)| {
            version
                .content()
                .property(key)
                .is_some_and(|it| it == value)
        })
    };
    let found = call.state.versions(&subject, filter).rfind(has_all);
    reply(&call.show(found.ok_or_else(|| Code::NoSchema.because("Schema not found"))?)?)
}
