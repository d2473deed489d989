//! The differences that are meant. Each quotes the words of the manual that give its reason.

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::compare::{Difference, fits, glob, holds};

pub const PAGE: &str = "docs/compatibility.md";
/// A shorter quotation could be on the page by chance.
const MIN_QUOTE_BYTES: usize = 12;

pub struct Accepted(Vec<Rule>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    page: String,
    /// The API's name, a space and the field's path, with wildcards. Any of them will do.
    at: Vec<String>,
    #[serde(default, deserialize_with = "given")]
    kafka: Option<Value>,
    #[serde(default, deserialize_with = "given")]
    millrace: Option<Value>,
    /// What Millrace's reply must have around the field.
    beside: Option<Value>,
    /// What the request must hold.
    request: Option<Value>,
    /// The title of the only case that it applies to.
    case: Option<String>,
    /// Which of `at` have occurred.
    #[serde(skip)]
    met: Vec<String>,
}

/// Where a difference arose.
pub struct Occasion<'a> {
    pub case: &'a str,
    pub api: &'a str,
    pub request: &'a Value,
}

/// Keeps a null apart from a field that is left out.
fn given<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(input).map(Some)
}

impl Accepted {
    pub fn parse(rules: &str, page: &str) -> Result<Self> {
        let rules: Vec<Rule> = json5::from_str(rules)?;
        let page = Vec::from_iter(page.split_whitespace()).join(" ");
        for Rule { page: quote, .. } in &rules {
            ensure!(
                quote.len() >= MIN_QUOTE_BYTES,
                "{quote:?} is too short a quotation"
            );
            ensure!(page.contains(quote), "{PAGE} does not say {quote:?}");
        }
        Ok(Self(rules))
    }

    pub fn accepts(&mut self, occasion: &Occasion, difference: &Difference) -> bool {
        let place = format!("{} {}", occasion.api, difference.path);
        let mut is_accepted = false;
        for rule in self
            .0
            .iter_mut()
            .filter(|rule| rule.covers(occasion, difference))
        {
            for at in rule
                .at
                .iter()
                .filter(|at| glob(place.as_bytes(), at.as_bytes()))
            {
                is_accepted = true;
                if !rule.met.contains(at) {
                    rule.met.push(at.clone());
                }
            }
        }
        is_accepted
    }

    /// A line for each that has not occurred.
    pub fn unmet(&self) -> Vec<String> {
        let unmet = self.0.iter().flat_map(|rule| {
            let places = rule.at.iter().filter(|at| !rule.met.contains(at));
            places.map(|at| {
                format!(
                    "no case shows the accepted difference at {at}: {:?}",
                    rule.page
                )
            })
        });
        unmet.collect()
    }
}

impl Rule {
    fn covers(&self, occasion: &Occasion, difference: &Difference) -> bool {
        (self.case.as_ref()).is_none_or(|title| title == occasion.case)
            && (self.kafka.as_ref()).is_none_or(|value| fits(&difference.kafka, value))
            && (self.millrace.as_ref()).is_none_or(|value| fits(&difference.millrace, value))
            && (self.beside.as_ref()).is_none_or(|fields| fits(&difference.beside, fields))
            && (self.request.as_ref()).is_none_or(|part| holds(occasion.request, part))
    }
}
