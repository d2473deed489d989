//! Gathers what a schema references, directly or not, so that it can be parsed.

use std::collections::BTreeSet;

use millrace_schemas::limits::{MAX_REFERENCES, MAX_TOTAL_BYTES};

use crate::registry::Source;
use crate::registry::content::Content;
use crate::registry::fault::{Code, Fault};
use crate::registry::name::qualify;
use crate::registry::state::State;

struct Walk<'a> {
    state: &'a State,
    /// Of two references with one name, the first counts. That also ends a cycle.
    names: BTreeSet<&'a str>,
    bytes: usize,
    found: Vec<(String, String)>,
}

pub(super) fn gather(state: &State, context: &str, content: &Content) -> Result<Source, Fault> {
    let mut walk = Walk {
        state,
        names: BTreeSet::new(),
        bytes: content.schema.len(),
        found: Vec::new(),
    };
    walk.visit(context, content)?;
    Ok(Source {
        format: content.schema_type,
        text: content.schema.clone(),
        references: walk.found,
    })
}

impl<'a> Walk<'a> {
    fn visit(&mut self, context: &str, content: &'a Content) -> Result<(), Fault> {
        for link in &content.references {
            if !self.names.insert(&link.name) {
                continue;
            }
            let (subject, number) = (qualify(context, &link.subject), link.version);
            let invalid = |fault: &str| {
                Code::InvalidSchema.because(format_args!(
                    "Invalid schema: the reference {:?}, to version {number} of {subject:?}, {fault}",
                    link.name
                ))
            };
            let target = self.state.version(&subject, number);
            let target = target.ok_or_else(|| invalid("is not registered"))?;
            let inner = target.content();
            self.bytes += inner.schema.len();
            if inner.schema_type != content.schema_type {
                return Err(invalid(&format!("is of the type {}", inner.schema_type)));
            } else if self.names.len() > MAX_REFERENCES || self.bytes > MAX_TOTAL_BYTES {
                return Err(invalid(&format!(
                    "is beyond the limit of {MAX_REFERENCES} references and {MAX_TOTAL_BYTES} bytes in all"
                )));
            }
            self.visit(target.context(), inner)?;
            self.found.push((link.name.clone(), inner.schema.clone()));
        }
        Ok(())
    }
}
