//! Subjects and their contexts. A context is a set of subjects with ids of its own.
//!
//! A subject is written `:.context:name`, or just `name` in the default context. With no name it
//! stands for the whole context, so the empty string stands for the default one.

use super::fault::{Code, Fault};

pub(super) const DEFAULT_CONTEXT: &str = ".";
/// Its settings are what every other context falls back on.
pub(super) const GLOBAL_CONTEXT: &str = ".__GLOBAL";
/// Before a prefix, it stands for any context.
pub(super) const ANY_CONTEXT: &str = ":*:";
/// Room for a context, a topic's name and a record's.
const MAX_SUBJECT_BYTES: usize = 1024;

/// The context and the name.
pub(super) fn split(subject: &str) -> (&str, &str) {
    match subject
        .strip_prefix(':')
        .filter(|rest| rest.starts_with('.'))
    {
        Some(rest) => rest.split_once(':').unwrap_or((rest, "")),
        None => (DEFAULT_CONTEXT, subject),
    }
}

pub(super) fn context_of(subject: &str) -> &str {
    split(subject).0
}

/// The one spelling of a subject, which is in `context` unless it names its own.
pub(super) fn qualify(context: &str, subject: &str) -> String {
    let (context, name) = match subject.starts_with(":.") {
        true => split(subject),
        false => (context, subject),
    };
    match context {
        DEFAULT_CONTEXT if !name.starts_with(":.") => name.to_owned(),
        _ => format!(":{context}:{name}"),
    }
}

/// From a path, where the dot and the colons may be left out.
pub(super) fn context(segment: &str) -> Result<String, Fault> {
    let name = segment.trim_matches(':');
    let name = name.strip_prefix('.').unwrap_or(name);
    match name.contains(':') {
        true => Err(Code::InvalidSubject.because("A context's name cannot have a colon")),
        false => Ok(format!(".{name}")),
    }
}

/// For a subject or a context that is about to be written.
pub(super) fn check(subject: &str) -> Result<(), Fault> {
    let fault = match split(subject).1 {
        _ if subject.len() > MAX_SUBJECT_BYTES => {
            format!("it may have at most {MAX_SUBJECT_BYTES} bytes")
        }
        _ if subject.contains(char::is_control) => "it has a control character".to_owned(),
        name if name.starts_with(ANY_CONTEXT) => format!("{ANY_CONTEXT} is only for searches"),
        "__GLOBAL" | "__EMPTY" => "the name is reserved".to_owned(),
        _ => return Ok(()),
    };
    Err(Code::InvalidSubject.because(format_args!("The subject {subject:?} is invalid: {fault}")))
}

/// A prefix is for one context, unless it starts with [`ANY_CONTEXT`].
pub(super) fn has_prefix(subject: &str, prefix: &str) -> bool {
    let (context, name) = split(subject);
    match prefix.strip_prefix(ANY_CONTEXT) {
        Some(start) => name.starts_with(start),
        None => context == context_of(prefix) && name.starts_with(split(prefix).1),
    }
}
