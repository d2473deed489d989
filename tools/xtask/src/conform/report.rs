//! What a run prints about its failures.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::chores::Advertised;
use super::pair::{Ledger, Mismatch};

const MAX_REQUEST_CHARS: usize = 2000;
const MAX_VALUE_CHARS: usize = 300;

#[derive(Default)]
pub struct Report {
    pub failure_count: usize,
    /// A difference that many steps have is shown for the first.
    shown: BTreeSet<String>,
}

impl Report {
    pub fn fail(&mut self, what: impl Display) {
        self.failure_count += 1;
        println!("FAILED: {what}");
    }

    /// Returns whether it had anything new to show.
    pub fn mismatch(&mut self, place: &str, mismatch: &Mismatch) -> bool {
        let mut text = String::new();
        for difference in &mismatch.differences {
            let field = format!(
                "\n  {} {}\n    Kafka:    {}\n    Millrace: {}",
                mismatch.api,
                clipped(&difference.path, MAX_VALUE_CHARS),
                clipped(&difference.kafka, MAX_VALUE_CHARS),
                clipped(&difference.millrace, MAX_VALUE_CHARS),
            );
            if self.shown.insert(field.clone()) {
                text += &field;
            }
        }
        if !text.is_empty() {
            let request = clipped(&mismatch.line, MAX_REQUEST_CHARS);
            self.fail(format!("{place}\n  {request}{text}"));
        }
        !text.is_empty()
    }
}

fn clipped(value: impl Display, max_chars: usize) -> String {
    let text = value.to_string();
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}... ({} bytes)", &text[..end], text.len()),
        None => text,
    }
}

/// A line for each advertised version that no case has used in earnest.
pub fn gaps(advertised: &Advertised, ledger: &Ledger) -> Vec<String> {
    let mut gaps = Vec::new();
    for (api, versions) in advertised {
        for version in versions.clone() {
            // Kafka advertises these, and closes the connection on them.
            let enough = match (api.as_str(), version) {
                ("Produce", ..3) => &ledger.compared,
                _ => &ledger.answered,
            };
            if !enough.contains(&(api.clone(), version)) {
                gaps.push(format!(
                    "{api} version {version} is advertised, and no case gets a reply to it"
                ));
            }
        }
    }
    gaps
}
