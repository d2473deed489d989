//! The three formats, through the crate's interface.

mod avro;
mod json;
mod limits;
mod mutants;
mod payloads;
mod protobuf;
mod soundness;

use millrace_schemas::limits::STACK_BYTES;
use millrace_schemas::{Format, Reference, Schema};

fn references(named: &[(&str, &str)]) -> Vec<Reference> {
    let reference = |&(name, text): &(&str, &str)| Reference {
        name: name.to_owned(),
        text: text.to_owned(),
    };
    named.iter().map(reference).collect()
}

/// Also checks that each form which a registry may store is a fixed point.
#[track_caller]
fn parse_with(format: Format, text: &str, named: &[(&str, &str)]) -> Schema {
    let parse = |form: &str| {
        let parsed = Schema::parse(format, form, &references(named));
        parsed.unwrap_or_else(|error| panic!("{error}\n{form}\nfrom\n{text}"))
    };
    let schema = parse(text);
    assert_eq!(
        parse(schema.canonical()).canonical(),
        schema.canonical(),
        "{text}"
    );
    assert_eq!(
        parse(schema.canonical()).normalized(),
        schema.normalized(),
        "{text}"
    );
    assert_eq!(
        parse(schema.normalized()).normalized(),
        schema.normalized(),
        "{text}"
    );
    assert_eq!(
        parse(&schema.serialized()).normalized(),
        schema.normalized(),
        "{text}"
    );
    schema
}

#[track_caller]
fn parse(format: Format, text: &str) -> Schema {
    parse_with(format, text, &[])
}

/// Each finding as its kind and path, with commas between them.
fn findings(reader: &Schema, writer: &Schema) -> String {
    let found = reader.can_read(writer).into_iter();
    Vec::from_iter(found.map(|each| format!("{} {}", each.kind, each.path))).join(", ")
}

/// Each line is `old | new | why new cannot read old | why old cannot read new`.
fn check_changes(format: Format, expand: impl Fn(&str) -> String, table: &str) {
    for line in table.trim().lines() {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        let [old, new] = [cells[0], cells[1]].map(|text| parse(format, &expand(text)));
        assert_eq!(
            [findings(&new, &old), findings(&old, &new)],
            cells[2..],
            "{line}"
        );
        assert_eq!(findings(&old, &old) + &findings(&new, &new), "", "{line}");
    }
}

/// Each line is `schema | words of the error`.
fn check_refusals(format: Format, table: &str) {
    for line in table.trim().lines() {
        let (text, words) = line.rsplit_once('|').unwrap();
        let error = Schema::parse(format, text.trim(), &[])
            .expect_err(line)
            .to_string();
        assert!(error.contains(words.trim()), "{line}\n{error}");
    }
}

/// Runs `test` with the stack that the crate asks of its callers.
fn on_promised_stack(test: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, test)
            .unwrap();
    });
}

#[test]
fn no_format_reads_another() {
    let (avro, json) = (
        parse(Format::Avro, r#""string""#),
        parse(Format::Json, "{}"),
    );
    assert_eq!(findings(&json, &avro), "SCHEMA_TYPE_CHANGED /");
}
