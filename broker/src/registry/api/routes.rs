//! One row for each method of each path. Any path may follow `/contexts/{context}`.

use self::Kind::*;
use super::call::Call;
use super::{Answer, compatibility, delete, ids, register, settings, subjects};
use crate::http::decode;
use crate::registry::fault::{Code, Fault};
use crate::registry::name::{self, DEFAULT_CONTEXT};
use crate::registry::source;

pub(super) type Handler = fn(&Call<'_>) -> Answer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::registry) enum Kind {
    Read,
    /// It parses schemas, or goes through all of them.
    LongRead,
    Write,
}

/// A `*` is an argument: the first a subject, an id, a GUID or a context, and the second a version.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, Kind, Handler)] = &[
    ("GET", "", Read, |_| super::reply(&serde_json::Map::new())),
    ("GET", "schemas", LongRead, subjects::schemas),
    ("GET", "schemas/types", Read, ids::types),
    ("GET", "schemas/ids/*", Read, ids::show),
    (source::METHOD, "schemas/ids/*", LongRead, ids::source),
    ("GET", "schemas/ids/*/schema", Read, ids::text),
    ("GET", "schemas/ids/*/subjects", Read, ids::subjects),
    ("GET", "schemas/ids/*/versions", Read, ids::versions),
    ("GET", "schemas/guids/*", Read, ids::by_guid),
    ("GET", "schemas/guids/*/ids", Read, ids::of_guid),
    ("GET", "subjects", LongRead, subjects::list),
    ("POST", "subjects/*", LongRead, register::look_up),
    ("DELETE", "subjects/*", Write, delete::subject),
    ("GET", "subjects/*/metadata", Read, subjects::by_metadata),
    ("GET", "subjects/*/versions", Read, subjects::versions),
    ("POST", "subjects/*/versions", Write, register::register),
    ("GET", "subjects/*/versions/*", Read, subjects::show),
    ("DELETE", "subjects/*/versions/*", Write, delete::version),
    ("GET", "subjects/*/versions/*/schema", Read, subjects::text),
    ("GET", "subjects/*/versions/*/referencedby", Read, subjects::referrers),
    ("POST", "compatibility/subjects/*/versions", LongRead, compatibility::test),
    ("POST", "compatibility/subjects/*/versions/*", LongRead, compatibility::test),
    ("GET", "config", Read, settings::config),
    ("PUT", "config", Write, settings::set_config),
    ("DELETE", "config", Write, settings::delete_config),
    ("GET", "config/*", Read, settings::config),
    ("PUT", "config/*", Write, settings::set_config),
    ("DELETE", "config/*", Write, settings::delete_config),
    ("GET", "mode", Read, settings::mode),
    ("PUT", "mode", Write, settings::set_mode),
    ("DELETE", "mode", Write, settings::delete_mode),
    ("GET", "mode/*", Read, settings::mode),
    ("PUT", "mode/*", Write, settings::set_mode),
    ("DELETE", "mode/*", Write, settings::delete_mode),
    ("GET", "contexts", Read, subjects::contexts),
    ("DELETE", "contexts/*", Write, delete::context),
];

/// Parameters that ask for what is not built. Other unknown ones are passed over, as clients send
/// theirs with every request.
const UNSUPPORTED: [&str; 4] = ["findTags", "ruleType", "recursive", "aliases"];

/// A request's path and query, decoded.
#[derive(Default)]
pub(super) struct Target {
    /// The one that the path starts with.
    pub context: Option<String>,
    /// The path's segments. Once a row has been found, only its arguments.
    pub arguments: Vec<String>,
    pub query: Vec<(String, String)>,
}

impl Target {
    fn parse(text: &str) -> Result<Self, Fault> {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        let mut arguments: Vec<_> =
            (segments.map(|it| decode("the path", it))).collect::<Result<_, _>>()?;
        let mut context = None;
        if arguments.len() > 2 && arguments[0] == "contexts" {
            context = Some(name::context(&arguments[1])?);
            arguments.drain(..2);
        }
        let pair = |pair: &str| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((key.to_owned(), decode(key, &value.replace('+', " "))?))
        };
        Ok(Self {
            context,
            arguments,
            query: query.split('&').map(pair).collect::<Result<_, Fault>>()?,
        })
    }

    pub fn context(&self) -> &str {
        self.context.as_deref().unwrap_or(DEFAULT_CONTEXT)
    }

    fn fits(&self, template: &str) -> bool {
        let wanted = || template.split_terminator('/');
        wanted().count() == self.arguments.len()
            && (wanted().zip(&self.arguments))
                .all(|(wanted, given)| wanted == "*" || wanted == given)
    }
}

fn no_path() -> Fault {
    Code::NoPath.because("The registry has no such path")
}

/// Those that a caller may use on this path. There is at least one.
pub(in crate::registry) fn methods(target: &str) -> Result<Vec<&'static str>, Fault> {
    let target = Target::parse(target)?;
    let rows = (ROUTES.iter()).filter(|row| row.0 != source::METHOD && target.fits(row.1));
    Some(Vec::from_iter(rows.map(|row| row.0)))
        .filter(|all| !all.is_empty())
        .ok_or_else(no_path)
}

/// The last says whether the body is a schema that the subject may have.
pub(super) fn find(method: &str, target: &str) -> Result<(Kind, Handler, Target, bool), Fault> {
    let mut target = Target::parse(target)?;
    let row = (ROUTES.iter()).find(|row| row.0 == method && target.fits(row.1));
    let &(_, template, mut kind, handler) = row.ok_or_else(no_path)?;
    let mut wanted = template.split('/');
    target.arguments.retain(|_| wanted.next() == Some("*"));
    for (key, value) in target.query.iter().filter(|(_, value)| !value.is_empty()) {
        if UNSUPPORTED.contains(&key.as_str()) && !value.eq_ignore_ascii_case("false") {
            let message = format!("The parameter {key} is not supported");
            return Err(Code::Unprocessable.because(message));
        }
        if key == "format" && kind == Read {
            kind = LongRead;
        }
    }
    let names_schema = method == "POST" && template.starts_with("subjects/");
    Ok((kind, handler, target, names_schema))
}
