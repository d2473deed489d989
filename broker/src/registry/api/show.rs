//! A stored schema as a reply has it.

use std::borrow::Cow;

use millrace_schemas::{Format, Schema};
use serde::Serialize;

use super::call::{Call, unparsed};
use super::references::gather;
use super::{Answer, Outcome};
use crate::registry::content::{Content, is_default};
use crate::registry::fault::{Code, Fault};
use crate::registry::name::qualify;
use crate::registry::state::Version;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Shown<'a> {
    #[serde(flatten)]
    pub place: Option<Place<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guid: Option<String>,
    #[serde(flatten)]
    content: Cow<'a, Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_id: Option<i32>,
}

#[derive(Serialize)]
pub(super) struct Place<'a> {
    subject: &'a str,
    version: i32,
    id: i32,
    #[serde(skip_serializing_if = "is_default")]
    deleted: bool,
}

impl Call<'_> {
    pub fn parse(&self, version: &Version) -> Result<Schema, Fault> {
        self.go_on()?;
        if !self.may_parse {
            return Err(unparsed());
        }
        Ok(gather(self.state, version.context(), version.content())?.parse()?)
    }

    /// In the `format` that the query asks for.
    pub fn show<'v>(&self, version: &'v Version) -> Result<Shown<'v>, Fault> {
        let stored = version.content();
        let mut content = Cow::Borrowed(stored);
        let format = self
            .query("format")
            .unwrap_or_default()
            .to_ascii_lowercase();
        // A format that is another type's means nothing.
        match (format.as_str(), stored.schema_type) {
            ("serialized", Format::Protobuf) => {
                content.to_mut().schema = self.parse(version)?.serialized()
            }
            ("" | "default" | "serialized", _) => {}
            ("resolved", kind) if kind != Format::Avro || stored.references.is_empty() => {}
            ("ignore_extensions", Format::Avro | Format::Json) => {}
            _ => {
                let message = format!("The format {format:?} is not supported; only serialized is");
                return Err(Code::Unprocessable.because(message));
            }
        }
        if self
            .query("referenceFormat")
            .is_some_and(|it| it.eq_ignore_ascii_case("qualified"))
        {
            for link in &mut content.to_mut().references {
                link.subject = qualify(version.context(), &link.subject);
            }
        }
        Ok(Shown {
            place: Some(Place {
                subject: &version.subject,
                version: version.number,
                id: version.id,
                deleted: version.is_deleted && self.takes_new_fields(),
            }),
            guid: (self.takes_new_fields()).then(|| version.stored.guid.to_string()),
            content,
            max_id: None,
        })
    }

    /// The schema alone, which need not be JSON.
    pub fn show_text(&self, version: &Version) -> Answer {
        let body = self.show(version)?.content.schema.clone().into_bytes();
        Ok(Outcome {
            body,
            ..Outcome::default()
        })
    }
}
