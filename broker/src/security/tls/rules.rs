//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.
//!
//! As in Kafka, the first rule whose pattern matches the whole subject counts, and with none the
//! client is refused.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// One rule, and the comma after it. A backslash takes the next character with it.
static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let part = r"((?:\\.|[^\\/])*)";
    let rule = format!(r"\A\s*(?:DEFAULT|RULE:{part}/{part}/([LU]?))\s*(?:,|\z)");
    Regex::new(&rule).expect("it is valid")
});

#[derive(Clone, Debug)]
pub(crate) struct MappingRules {
    text: String,
    /// None is DEFAULT.
    rules: Vec<Option<Rule>>,
}

#[derive(Clone, Debug)]
struct Rule {
    pattern: Regex,
    /// The same pattern, tied to both ends.
    whole: Regex,
    /// In the form that `regex` expands.
    replacement: String,
    case: fn(&str) -> String,
}

impl MappingRules {
    pub fn apply(&self, subject: &str) -> Option<String> {
        self.rules.iter().find_map(|rule| {
            let Some(rule) = rule else {
                return Some(subject.to_owned());
            };
            let name = || rule.pattern.replace_all(subject, &rule.replacement);
            rule.whole.is_match(subject).then(|| (rule.case)(&name()))
        })
    }
}

impl PartialEq for MappingRules {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl FromStr for MappingRules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        // This spares nearly every start the making of a pattern.
        if rest == "DEFAULT" {
            (rules, rest) = (vec![None], "");
        }
        while !rest.is_empty() || rules.is_empty() {
            let parts = RULE.captures(rest).ok_or_else(|| {
                format!("{rest:?} does not start with DEFAULT or RULE:pattern/replacement/")
            })?;
            rules.push(parts.get(1).map(|_| Rule::new(&parts)).transpose()?);
            rest = &rest[parts[0].len()..];
        }
        let text = text.to_owned();
        Ok(Self { text, rules })
    }
}

impl Rule {
    fn new(parts: &Captures<'_>) -> Result<Self, String> {
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|error| {
                // The lines before the last draw the pattern.
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default();
                let cause = cause.trim_start_matches("error: ");
                format!("the pattern {:?} cannot be used: {cause}", &parts[1])
            })
        };
        let pattern = compile(&parts[1])?;
        Ok(Self {
            whole: compile(&format!(r"\A(?:{})\z", &parts[1]))?,
            replacement: replacement(&parts[2], &pattern)?,
            pattern,
            case: match &parts[3] {
                "L" => str::to_lowercase,
                "U" => str::to_uppercase,
                _ => str::to_owned,
            },
        })
    }
}

/// In Java's form `$1a` is a group and a letter, and a backslash makes any character plain.
fn replacement(java: &str, pattern: &Regex) -> Result<String, String> {
    let no_group = || format!("the replacement {java:?} has a $ that names no group");
    let is_group = |index: &u32| (*index as usize) < pattern.captures_len();
    let (mut expanded, mut rest) = (String::new(), java.chars().peekable());
    while let Some(character) = rest.next() {
        let group = match character {
            '$' if rest.next_if_eq(&'{').is_some() => {
                let name: String = rest.by_ref().take_while(|&c| c != '}').collect();
                let is_known = pattern.capture_names().flatten().any(|each| each == name);
                is_known.then_some(name).ok_or_else(no_group)?
            }
            '$' => {
                let first = rest.next().and_then(|c| c.to_digit(10));
                let mut index = first.filter(is_group).ok_or_else(no_group)?;
                while let Some(digit) = rest.peek().and_then(|c| c.to_digit(10))
                    && is_group(&(10 * index + digit))
                {
                    index = 10 * index + digit;
                    rest.next();
                }
                index.to_string()
            }
            _ => {
                match rest.next_if(|_| character == '\\').unwrap_or(character) {
                    '$' => expanded.push_str("$$"),
                    plain => expanded.push(plain),
                }
                continue;
            }
        };
        expanded.push_str(&format!("${{{group}}}"));
    }
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_counts() {
        let subject = "CN=Ann,OU=Sales/East,O=Shop";
        for (rules, name) in [
            ("DEFAULT", Some(subject)),
            ("RULE:^CN=(.*?),OU=.*$/$1/", Some("Ann")),
            ("RULE:CN=(.*?),.*,O=(.*)/$1@$2/L", Some("ann@shop")),
            (r"RULE:.*OU=(\w+)\/(\w+),.*/$2\/$1x/U", Some("EAST/SALESX")),
            (r"RULE:CN=(?<who>\w+).*/\$${who}$10/", Some("$AnnAnn0")),
            ("RULE:CN=Ann/part/", None),
            ("RULE:CN=Ann/part/ , DEFAULT,RULE:.*/late/", Some(subject)),
            ("RULE:a{1,2}/x/,RULE:.*O=Shop/staff/,", Some("staff")),
        ] {
            let parsed: MappingRules = rules.parse().unwrap();
            assert_eq!(parsed.apply(subject).as_deref(), name, "{rules}");
        }
    }

    #[test]
    fn a_bad_rule_is_refused_in_one_line() {
        for (rules, words) in [
            ("", "does not start with DEFAULT"),
            ("DEFAULT,RULE:a/b", "\"RULE:a/b\" does not start"),
            ("RULE:a/b/X", "does not start"),
            ("RULE:(?=a)/b/", "look-around"),
            ("RULE:(a)/$2/", "names no group"),
            ("RULE:(a)/${b}/", "names no group"),
        ] {
            let reason = rules.parse::<MappingRules>().unwrap_err();
            assert!(reason.contains(words) && !reason.contains('\n'), "{reason}");
        }
    }
}
