use millrace_schemas::Format::Avro;

use crate::{check_changes, check_refusals, findings, parse, parse_with};

pub const ORDER: &str = r#"{
  // Java's parser takes comments.
  "fields": [
    {"type": {"type": "long"}, "name": "id", "order": "ascending"},
    {"name": "note", "z": 1.50, "a": {"y": 1, "x": 2}, "aliases": ["remark", "memo"], "default": null,
     "doc": "See http://example.com/\u00e9", "type": ["null", {"avro.java.string": "String", "type": "string"}]},
    {"name": "state", "type": {"type": "enum", "name": "shop.State", "symbols": ["NEW", "PAID"], "default": "NEW"}},
    {"name": "before", "type": {"type": "array", "items": "shop.State"}, "default": ["NEW"]},
    {"name": "sum", "type": {"type": "fixed", "name": "Sum", "namespace": "", "size": 4, "aliases": ["old.Sum"]}},
    {"name": "parts", "type": {"type": "map", "values": ["Order", "Sum"]}}
  ],
  "name": "shop.Order", "type": "record", "doc": "An order", "connect.name": "order"
}"#;

#[test]
fn the_canonical_form_drops_layout_and_keeps_docs_defaults_and_properties() {
    let schema = parse(Avro, ORDER);
    let canonical = concat!(
        r#"{"type":"record","name":"Order","namespace":"shop","doc":"An order","fields":["#,
        r#"{"name":"id","type":"long"},"#,
        r#"{"name":"note","type":["null",{"type":"string","avro.java.string":"String"}],"#,
        r#""doc":"See http://example.com/é","default":null,"aliases":["remark","memo"],"z":1.5,"a":{"y":1,"x":2}},"#,
        r#"{"name":"state","type":{"type":"enum","name":"State","symbols":["NEW","PAID"],"default":"NEW"}},"#,
        r#"{"name":"before","type":{"type":"array","items":"State"},"default":["NEW"]},"#,
        r#"{"name":"sum","type":{"type":"fixed","name":"Sum","namespace":"","size":4,"aliases":["old.Sum"]}},"#,
        r#"{"name":"parts","type":{"type":"map","values":["Order","Sum"]}}],"connect.name":"order"}"#,
    );
    assert_eq!(schema.canonical(), canonical);
    let unsorted = r#"["remark","memo"],"z":1.5,"a":{"y":1,"x":2}"#;
    let sorted = r#"["memo","remark"],"a":{"x":2,"y":1},"z":1.5"#;
    assert_eq!(schema.normalized(), canonical.replace(unsorted, sorted));
    assert_eq!(
        parse(Avro, "\u{feff}{\"type\": \"string\"}\r\n").canonical(),
        r#""string""#
    );
}

#[test]
fn what_connectors_write_is_taken() {
    parse(
        Avro,
        r#"{"type":"record","name":"Value","namespace":"my-db.public","fields":[{"name":"a","type":"string","default":null}]}"#,
    );
    parse(Avro, r#"{"type":"error","name":"Failure","fields":[]}"#);
}

#[test]
fn a_file_and_what_java_makes_of_it_are_one_schema() {
    let field = |rest: &str| {
        format!(r#"{{"type":"record","name":"R","fields":[{{"name":"a","type":{rest}}}]}}"#)
    };
    let table = r#"
        {"type":"array","name":"tags","items":"string"} | {"type":"array","items":"string"}
        {"type":"string","doc":"x","size":1}            | "string"
        {"type":"fixed","name":"F","size":1,"fields":[],"default":1} | {"type":"fixed","name":"F","size":1,"default":1}
        "double","default":0.00                         | "double","default":0.0
        "int","x":{"y":[1.50,1e3,10,-0,12e6,1e7,0.0001,0.001]} | "int","x":{"y":[1.5,1000.0,10,0,1.2E7,1.0E7,1.0E-4,0.001]}
    "#;
    for line in table.trim().lines() {
        let (file, java) = line.split_once('|').unwrap();
        assert_eq!(parse(Avro, &field(file)).canonical(), field(java.trim()));
    }
}

#[test]
fn the_names_that_java_takes_are_taken() {
    for space in ["db.2024.orders", "com.x.Outer$", "größe"] {
        let text = format!(
            r#"{{"type":"record","name":"Maß","namespace":"{space}","fields":[{{"name":"größe","type":{{"type":"enum","name":"É","symbols":["Ä","Ö"],"default":"Ä"}}}},{{"name":"grüße","type":"É"}}]}}"#
        );
        let schema = parse(Avro, &text);
        assert_eq!(schema.canonical(), text);
        assert_eq!(
            schema.decode(&[0, 2]).unwrap(),
            r#"{"größe":"Ä","grüße":"Ö"}"#
        );
    }
    parse(
        Avro,
        r#"[{"type":"fixed","name":"a-b.F","size":1},{"type":"fixed","name":"a_b.F","size":1}]"#,
    );
}

#[test]
fn a_bad_schema_is_refused_with_its_place() {
    check_refusals(
        Avro,
        r#"
        {"type":"record","name":"R"                                                  | not JSON
        7                                                                            | no type
        "strng"                                                                      | "strng" is not defined
        {"type":"record","name":"R"}                                                 | R: a record needs
        {"type":"record","name":"R","fields":[{"name":"a"}]}                         | R.a: "type" is missing
        {"type":"record","name":"R","fields":[{"name":"a","type":"x.Y"}]}            | R.a: the type "x.Y"
        {"type":"record","name":"R","fields":[{"name":"a b","type":"int"}]}          | a b
        {"type":"record","name":"R","fields":[{"name":"twin","type":"int"},{"name":"twin","type":"int"}]} | twin
        {"type":"record","name":"9R","fields":[]}                                    | 9R
        {"type":"enum","name":"E","symbols":["A","A"]}                               | A
        {"type":"enum","name":"E","symbols":["A"],"default":"B"}                     | E: the default "B"
        {"type":"fixed","name":"F","size":-1}                                        | F: "size"
        ["int",{"type":"int","logicalType":"date"}]                                  | nion
        ["int",["long"]]                                                             | nion
        [{"type":"fixed","name":"F","size":1},{"type":"fixed","name":"F","size":1}]  | defined twice
    "#,
    );
}

#[test]
fn types_resolve_as_the_specification_says() {
    check_changes(
        Avro,
        str::to_owned,
        r#"
        "int"    | "long"   | | TYPE_MISMATCH int
        "long"   | "float"  | | TYPE_MISMATCH long
        "float"  | "double" | | TYPE_MISMATCH float
        "string" | "bytes"  | |
        "int"    | "string" | TYPE_MISMATCH string | TYPE_MISMATCH int
        "int"    | {"type":"int","logicalType":"date"} | |
        "int"    | ["null","long"] | | TYPE_MISMATCH int, TYPE_MISMATCH int
        ["int","null"] | ["null","string","int"] | | MISSING_UNION_BRANCH union
        {"type":"array","items":"int"} | {"type":"array","items":"long"} | | TYPE_MISMATCH array[]
        {"type":"map","values":"int"}  | {"type":"map","values":"long"}  | | TYPE_MISMATCH map{}
        {"type":"fixed","name":"F","size":1} | {"type":"fixed","name":"F","size":2} | FIXED_SIZE_MISMATCH F | FIXED_SIZE_MISMATCH F
        {"type":"fixed","name":"a.F","size":1} | {"type":"fixed","name":"b.F","size":1} | |
        {"type":"fixed","name":"a.F","size":1} | {"type":"fixed","name":"a.G","size":1,"aliases":["F"]} | | NAME_MISMATCH F
        {"type":"enum","name":"E","symbols":["A"]} | {"type":"enum","name":"E","symbols":["B","A"]} | | MISSING_ENUM_SYMBOLS E
        {"type":"enum","name":"E","symbols":["A"],"default":"A"} | {"type":"enum","name":"E","symbols":["A","B"]} | |
    "#,
    );
}

#[test]
fn fields_resolve_by_name_alias_or_default() {
    let record = |fields: &str| format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#);
    check_changes(
        Avro,
        record,
        r#"
        | {"name":"a","type":"int"}                         | READER_FIELD_MISSING_DEFAULT_VALUE R.a |
        | {"name":"a","type":"int","default":1}             | |
        | {"name":"a","type":["null","int"],"default":null} | |
        | {"name":"a","type":["null","int"]}                | READER_FIELD_MISSING_DEFAULT_VALUE R.a |
        | {"name":"a","type":"string","default":null}       | READER_FIELD_MISSING_DEFAULT_VALUE R.a |
        | {"name":"a","type":{"type":"map","values":"R"},"default":{"k":{}}} | |
        {"name":"a","type":"int"} | {"name":"b","type":"long","aliases":["a"]} | | READER_FIELD_MISSING_DEFAULT_VALUE R.a
        {"name":"a","type":"int"},{"name":"b","type":"int"} | {"name":"b","type":"int"},{"name":"a","type":"int"} | |
        {"name":"next","type":["null","R"]},{"name":"n","type":"int"} | {"name":"next","type":["null","R"]},{"name":"n","type":"long"} | | TYPE_MISMATCH R.n
        {"name":"c","type":["null",{"type":"record","name":"C","fields":[]}]} | {"name":"c","type":["null",{"type":"record","name":"C","fields":[{"name":"zip","type":"int"}]}]} | MISSING_UNION_BRANCH R.c, READER_FIELD_MISSING_DEFAULT_VALUE R.c.zip |
    "#,
    );
}

#[test]
fn a_reference_stays_a_name_and_its_changes_count() {
    let user = r#"{"type":"record","name":"User","namespace":"a","fields":[{"name":"home","type":"b.Address"}]}"#;
    let with = |zip| {
        let address = format!(
            r#"{{"type":"record","name":"b.Address","fields":[{{"name":"zip","type":"{zip}"}}]}}"#
        );
        parse_with(Avro, user, &[("b.Address", &address), ("again", &address)])
    };
    assert_eq!(with("int").canonical(), user);
    assert_eq!(
        findings(&with("int"), &with("string")),
        "TYPE_MISMATCH User.home.zip"
    );
    assert_eq!(with("int").decode(&[14]).unwrap(), r#"{"home":{"zip":7}}"#);
}
