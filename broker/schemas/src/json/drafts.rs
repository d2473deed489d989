//! The drafts of JSON Schema, and the check of a document against its draft's meta-schema.

use std::sync::OnceLock;

use jsonschema::{Draft, Validator};
use serde_json::Value;

use crate::Error;
use crate::document::Doc;

/// To say what is wrong, the validator may keep a copy of the path to every value.
const MAX_PATHS_BYTES: usize = 32 << 20;
/// What a level adds to such a copy besides its name: the way through the meta-schema.
const LEVEL_BYTES: usize = 32;

const DRAFTS: [(Draft, &str, &str); 5] = [
    (Draft::Draft7, "7", "http://json-schema.org/draft-07/schema"),
    (Draft::Draft4, "4", "http://json-schema.org/draft-04/schema"),
    (Draft::Draft6, "6", "http://json-schema.org/draft-06/schema"),
    (
        Draft::Draft201909,
        "2019-09",
        "https://json-schema.org/draft/2019-09/schema",
    ),
    (
        Draft::Draft202012,
        "2020-12",
        "https://json-schema.org/draft/2020-12/schema",
    ),
];

/// The draft whose meta-schema has this address, by either scheme.
pub(super) fn draft_named(address: &str) -> Option<Draft> {
    let rest = address.trim_end_matches('#').split_once("://")?.1;
    let is_named = |known: &str| {
        known
            .split_once("://")
            .is_some_and(|(_, known)| known == rest)
    };
    DRAFTS
        .iter()
        .find(|(_, _, known)| is_named(known))
        .map(|(draft, ..)| *draft)
}

/// A valid schema and its draft, which is `usual` unless it names another.
pub(super) fn document(text: &str, usual: Draft) -> Result<(Doc, Draft), Error> {
    static VALIDATORS: [OnceLock<Validator>; DRAFTS.len()] =
        [const { OnceLock::new() }; DRAFTS.len()];
    let doc = Doc::parse(text)?;
    let named = doc.get("$schema").and_then(Doc::text).and_then(draft_named);
    let at = DRAFTS
        .iter()
        .position(|(draft, ..)| *draft == named.unwrap_or(usual))
        .unwrap_or(0);
    let (draft, name, address) = DRAFTS[at];
    // Formats are not checked: generators write `List<T>` in a `$ref`, and Java's syntax in a pattern.
    let validator = VALIDATORS[at].get_or_init(|| {
        let options = jsonschema::options()
            .with_draft(draft)
            .should_validate_formats(false);
        options
            .build(&serde_json::json!({ "$ref": address }))
            .expect("the crate holds the meta-schemas")
    });
    let mut value = serde_json::from_str(&doc.to_string()).map_err(Error::invalid)?;
    if draft == Draft::Draft4 {
        drop_empty_required(&mut value);
    }
    if validator.is_valid(&value) {
        return Ok((doc, draft));
    } else if paths_bytes(&doc, 0) > MAX_PATHS_BYTES {
        return Err(Error::invalid(format_args!(
            "it breaks draft {name}, and is too large to say where: check it against {address}"
        )));
    }
    validator.validate(&value).map_err(|error| {
        Error::invalid(format_args!(
            "#{} breaks draft {name}: {error}",
            error.instance_path()
        ))
    })?;
    Ok((doc, draft))
}

/// Only draft 4 forbids `"required": []`, and generators write it all the same.
fn drop_empty_required(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty_required),
        Value::Object(members) => {
            members.retain(|name, value| {
                name != "required" || !value.as_array().is_some_and(Vec::is_empty)
            });
            members.values_mut().for_each(drop_empty_required);
        }
        _ => {}
    }
}

/// The paths of `doc`, whose own has `own_bytes`, and of all the values in it.
fn paths_bytes(doc: &Doc, own_bytes: usize) -> usize {
    let inner = doc.members().chain(doc.items().iter().map(|doc| ("", doc)));
    let inner = inner.map(|(name, doc)| paths_bytes(doc, own_bytes + LEVEL_BYTES + name.len()));
    own_bytes + inner.sum::<usize>()
}
