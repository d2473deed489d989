//! The dashboard, the alerts and the manual, against a real node's page.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use millrace_pki::Authority;
use regex::Regex;

use super::page::Labels;
use super::*;
use crate::harness::assert_tables;
use crate::harness::records::{Topic, batch};
use crate::registry::Registry;

/// Prometheus, or its Kubernetes operator, adds these to every series.
const TARGET_LABELS: [&str; 3] = ["job", "instance", "namespace"];

fn read(path: &str) -> String {
    fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../..")
            .join(path),
    )
    .unwrap()
}

/// It has every family.
fn full_page() -> Page {
    let secured = launch().tls(&Authority::new("ca"));
    let broker = secured.flag("registry", "127.0.0.1:0").start();
    Registry::with(&broker, broker.security()).get("/subjects");
    broker.topic("t", 1, &[]);
    store(&broker, &Member::stable(&broker, "g", None), &[("t", 0, 0)]);
    broker.call(9, &Topic::missing().produce(&[(0, &batch("x"))]));
    Page::of(&broker)
}

fn captures<'a>(pattern: &str, text: &'a str) -> Vec<Vec<&'a str>> {
    let regex = Regex::new(pattern).unwrap();
    let groups = |all: regex::Captures<'a>| {
        Vec::from_iter(
            all.iter()
                .skip(1)
                .map(|one| one.map_or("", |it| it.as_str())),
        )
    };
    Vec::from_iter(regex.captures_iter(text).map(groups))
}

/// What the text names and the page lacks. It has a query, and the templates that show its labels.
fn unknown_names(page: &Page, text: &str) -> Vec<String> {
    let (mut unknown, mut labels) = (Vec::new(), BTreeSet::from(TARGET_LABELS));
    let selectors = captures(r"\b((?:millrace|process)_\w+)(?:\{([^}]*)\})?", text);
    assert!(!selectors.is_empty(), "{text}");
    for selector in selectors {
        let Some(series) = page.series.get(selector[0]) else {
            unknown.push(selector[0].to_owned());
            continue;
        };
        let own = BTreeSet::from_iter(series.keys().flat_map(Labels::keys).map(String::as_str));
        for matcher in captures(r#"(\w+)(=~|!~|!=|=)"([^"]*)""#, selector[1]) {
            let (label, values) = (matcher[0], matcher[2]);
            let exists = |value: &str| match label {
                "error" => errors().any(|error| error == value),
                _ => series.keys().any(|labels| labels[label] == value),
            };
            let is_known =
                own.contains(label) && (values.contains('$') || values.split('|').all(exists));
            if !is_known && !TARGET_LABELS.contains(&label) {
                unknown.push(format!("{label}={values}"));
            }
        }
        labels.extend(own);
    }
    let lists = captures(r"\b(?:by|on|without|ignoring) ?\(([^)]*)\)", text);
    let shown = captures(r"(?:\{\{|\$labels\.|label_values\(.*, )(\w+)", text);
    let used = (lists.iter().chain(&shown)).flat_map(|list| list[0].split(',').map(str::trim));
    unknown.extend(
        used.filter(|label| !labels.contains(label))
            .map(str::to_owned),
    );
    unknown
}

fn errors() -> impl Iterator<Item = String> {
    let errors = (-1..200).filter_map(kafka_protocol::ResponseError::try_from_code);
    errors.map(|error| error.to_string())
}

/// Each alert's name, and the rest of its rule.
fn alerts() -> Vec<(String, String)> {
    let rules = read("deploy/prometheus/alerts.yml");
    let rules = rules.split("- alert: ").skip(1);
    let split = |rule: &str| {
        rule.split_once('\n')
            .map(|(a, b)| (a.to_owned(), b.to_owned()))
    };
    Vec::from_iter(rules.filter_map(split))
}

#[test]
fn the_dashboard_and_the_alerts_name_only_what_a_node_has() {
    let page = full_page();
    let wrong =
        r#"sum by (shard) (millrace_requests_total{api="Fetsh",topic="t"}) / millrace_no {{use}}"#;
    let faults = ["api=Fetsh", "topic=t", "millrace_no", "shard", "use"];
    assert_eq!(unknown_names(&page, wrong), faults);

    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/millrace.json")).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let panels = list(&dashboard["panels"]);
    let targets = panels.iter().flat_map(|panel| list(&panel["targets"]));
    let queries =
        targets.map(|target| text(&target["expr"]) + " " + &text(&target["legendFormat"]));
    let variables = list(&dashboard["templating"]["list"]).into_iter();
    let variables = variables
        .filter(|it| it["type"] == "query")
        .map(|it| text(&it["query"]));
    let rules = alerts().into_iter().map(|(_, rule)| rule);
    let all = Vec::from_iter(queries.chain(variables).chain(rules));
    assert!(all.len() > 50);
    for text in all {
        assert_eq!(unknown_names(&page, &text), [""; 0], "in {text}");
    }
}

#[test]
fn every_alert_is_tested_and_explained() {
    let (cases, manual) = (
        read("deploy/prometheus/alerts.test.yml"),
        read("docs/monitoring.md"),
    );
    let explained = captures(r"(?m)^\| `(Millrace\w+)` \|", &manual).concat();
    let names = Vec::from_iter(alerts().into_iter().map(|(name, _)| name));
    assert_eq!(explained, names);
    for name in names {
        assert!(cases.contains(&format!("alertname=\"{name}\"")), "{name}");
    }
}

#[test]
fn the_manual_lists_every_metric() {
    let row = |family: &page::Family| {
        let labels = Vec::from_iter(family.labels.iter().map(|label| format!("`{label}`")));
        let (name, kind, help) = (&family.name, &family.kind, &family.help);
        format!("| `{name}` | {kind} | {} | {help} |", labels.join(", "))
    };
    let rows = Vec::from_iter(full_page().families.iter().map(row));
    assert_tables(
        "monitoring.md",
        &[("| Metric | Type | Labels | Meaning |", rows)],
    );
}
