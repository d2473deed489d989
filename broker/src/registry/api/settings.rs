//! `/config` and `/mode`, of a subject, a context or the whole registry.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::call::{Call, no_subject};
use super::proposal::{check_extra_bytes, check_fields};
use super::{Answer, change, reply};
use crate::registry::content::{RuleSet, json_bytes};
use crate::registry::fault::{Code, Fault};
use crate::registry::name::{self, context_of};
use crate::registry::record::{Change, Key};
use crate::registry::settings::{Level, Mode, Settings};
use crate::registry::state::Filter;
use crate::security::acl::Operation::{AlterConfigs, Describe};

/// A request calls the level `compatibility`, and a reply calls it this.
const LEVEL: &str = "compatibilityLevel";
const CONFIG_FIELDS: [&str; 7] = [
    "alias",
    "normalize",
    "compatibilityGroup",
    "defaultMetadata",
    "overrideMetadata",
    "defaultRuleSet",
    "overrideRuleSet",
];

fn is_subject(scope: &str) -> bool {
    !name::split(scope).1.is_empty()
}

/// The scope, and whether its reply may come from a wider one.
fn to_read(call: &Call<'_>) -> Result<(String, bool), Fault> {
    let scope = call.scope();
    if is_subject(&scope) {
        call.rights.check(Describe, &scope)?;
    }
    let may_inherit = call.flag("defaultToGlobal")? || !is_subject(&scope);
    Ok((scope, may_inherit))
}

fn to_change(call: &Call<'_>) -> Result<String, Fault> {
    let scope = call.scope();
    match is_subject(&scope) {
        true => call.rights.check(AlterConfigs, &scope)?,
        false => call.rights.check_cluster()?,
    }
    name::check(&scope)?;
    Ok(scope)
}

/// A level or a mode, in either case.
fn named<T: DeserializeOwned>(code: Code, name: &Value) -> Result<T, Fault> {
    let name = name
        .as_str()
        .unwrap_or_default()
        .trim()
        .to_ascii_uppercase();
    serde_json::from_value(name.into())
        .map_err(|cause| code.because(format_args!("Invalid value: {cause}")))
}

/// Clients count on a level.
fn shown(call: &Call<'_>, scope: &str, settings: &Settings) -> Settings {
    Settings {
        compatibility_level: Some(call.state.settings(scope).level()),
        ..settings.clone()
    }
}

pub(super) fn config(call: &Call<'_>) -> Answer {
    let (scope, may_inherit) = to_read(call)?;
    match call.state.configs.get(&scope) {
        _ if may_inherit => reply(&shown(call, &scope, &call.state.settings(&scope))),
        Some(own) => reply(&shown(call, &scope, own)),
        None => Err(Code::NoConfig.because(format_args!(
            "Subject '{scope}' has no config of its own: give defaultToGlobal=true for the one in force"
        ))),
    }
}

/// A field that is left out keeps its value. An empty alias or group is removed.
pub(super) fn set_config(call: &Call<'_>) -> Answer {
    let scope = to_change(call)?;
    let mut fields: Map<String, Value> = call.json()?;
    let levels = [fields.remove("compatibility"), fields.remove(LEVEL)];
    let level = levels
        .into_iter()
        .flatten()
        .find(|it| !it.is_null() && *it != "");
    let level: Option<Level> = level.map(|it| named(Code::InvalidLevel, &it)).transpose()?;
    check_fields(&fields, &CONFIG_FIELDS)?;
    let given: Settings = serde_json::from_value(fields.into()).map_err(|cause| {
        Code::Unprocessable.because(format_args!("The config is invalid: {cause}"))
    })?;
    let mut rule_sets = given
        .default_rule_set
        .iter()
        .chain(&given.override_rule_set);
    rule_sets.try_for_each(RuleSet::check)?;
    if let Some(alias) = given.alias.as_ref().filter(|alias| !alias.is_empty()) {
        name::check(alias)?;
        if !is_subject(&scope) {
            return Err(Code::Unprocessable.because("Only a subject can be an alias"));
        }
    }
    let mut echo = json!(given);
    if let Some(level) = level {
        echo["compatibility"] = json!(level);
    } else if given == Settings::default() {
        return Err(
            Code::InvalidLevel.because("The body sets nothing: give the field \"compatibility\"")
        );
    }
    call.check_writable(&scope)?;
    let old = call.state.configs.get(&scope).cloned().unwrap_or_default();
    let mut new = given.or(&old);
    new.compatibility_level = level.or(new.compatibility_level);
    new.alias.take_if(|it| it.is_empty());
    new.compatibility_group.take_if(|it| it.is_empty());
    check_extra_bytes("A config", json_bytes(&new))?;
    change(&echo, vec![Change::config(&scope, &new)])
}

/// The reply is the config that was removed.
pub(super) fn delete_config(call: &Call<'_>) -> Answer {
    let scope = to_change(call)?;
    let old = call.state.configs.get(&scope).cloned();
    if old.is_none() && is_subject(&scope) {
        return Err(no_subject(&scope));
    }
    call.check_writable(&scope)?;
    let old = shown(call, &scope, &old.unwrap_or_default());
    change(&old, vec![Change::removal(Key::Config(scope))])
}

pub(super) fn mode(call: &Call<'_>) -> Answer {
    let (scope, may_inherit) = to_read(call)?;
    let mode = call.state.mode(&scope);
    match may_inherit || call.state.modes.contains_key(&scope) || mode == Mode::ReadonlyOverride {
        true => reply(&json!({ "mode": mode })),
        false => Err(Code::NoMode.because(format_args!(
            "Subject '{scope}' has no mode of its own: give defaultToGlobal=true for the one in force"
        ))),
    }
}

pub(super) fn set_mode(call: &Call<'_>) -> Answer {
    let (state, scope) = (call.state, to_change(call)?);
    let fields: Map<String, Value> = call.json()?;
    let mode = named(
        Code::InvalidMode,
        fields.get("mode").unwrap_or(&Value::Null),
    )?;
    check_fields(&fields, &["mode"])?;
    if mode == Mode::Import {
        // An import takes whichever ids it likes, and they are every subject's.
        call.rights.check_cluster()?;
        let is_inside = |subject: &str| match is_subject(&scope) {
            true => subject == scope,
            false => context_of(subject) == context_of(&scope),
        };
        let is_in_use =
            (state.subjects()).any(|it| is_inside(it) && state.has_subject(it, Filter::Live));
        if is_in_use && state.mode(&scope) != Mode::Import && !call.flag("force")? {
            let message = "Cannot import, as there are schemas already: give force=true to import beside them";
            return Err(Code::NotPermitted.because(message));
        }
    }
    change(&json!({ "mode": mode }), vec![Change::mode(&scope, mode)])
}

/// The reply is the mode that was removed.
pub(super) fn delete_mode(call: &Call<'_>) -> Answer {
    let scope = to_change(call)?;
    let old = match call.state.modes.get(&scope) {
        Some(own) => *own,
        None if is_subject(&scope) => return Err(no_subject(&scope)),
        None => call.state.mode(&scope),
    };
    change(
        &json!({ "mode": old }),
        vec![Change::removal(Key::Mode(scope))],
    )
}
