//! One line for an error of `object_store`.
//!
//! A refusal's body may quote the whole request, session token included. Only its code and message are kept.

use std::error::Error as _;

use millrace_storage::remote::RemoteError;
use object_store::Error;
use object_store::path::Path;

const MAX_CAUSE_CHARS: usize = 300;

pub(crate) fn may_be_about_range(error: &Error) -> bool {
    error.to_string().to_ascii_lowercase().contains("range")
}

pub(crate) fn explain(action: &str, name: &Path, error: Error) -> RemoteError {
    let mut root = error.source();
    while let Some(deeper) = root.and_then(|cause| cause.source()) {
        root = Some(deeper);
    }
    let text = root.map_or_else(|| error.to_string(), ToString::to_string);
    let is_missing = action == "read" && matches!(error, Error::NotFound { .. });
    match is_missing && !text.contains("NoSuchBucket") {
        true => RemoteError::Missing(name.to_string()),
        false => RemoteError::Failed(format!(
            "cannot {action} {:?}: {}",
            name.as_ref(),
            shorten(&text)
        )),
    }
}

fn shorten(text: &str) -> String {
    let element = |name: &str| {
        let (_, rest) = text.split_once(&format!("<{name}>"))?;
        rest.split('<').next()
    };
    let status = text.split('<').next().unwrap_or_default().trim_end();
    let parts = [Some(status), element("Code"), element("Message")];
    let parts = parts
        .into_iter()
        .flatten()
        .map(|part| part.trim_end_matches(':'));
    let line = Vec::from_iter(parts)
        .join(": ")
        .replace(char::is_control, " ");
    line.chars().take(MAX_CAUSE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_code_and_message_and_nothing_of_the_request() {
        let text = "403 Forbidden: <?xml version=\"1.0\"?>\n<Error><Code>Denied</Code>\
            <Message>Not\nyou</Message><CanonicalRequest>x-amz-security-token:secret</CanonicalRequest></Error>";
        assert_eq!(shorten(text), "403 Forbidden: Denied: Not you");
        assert_eq!(shorten("Connection refused"), "Connection refused");
    }
}
