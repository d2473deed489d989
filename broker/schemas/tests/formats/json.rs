use millrace_schemas::Format::Json;

use crate::{check_changes, check_refusals, findings, parse, parse_with};

/// Lets a table leave out the outer braces, and write `CLOSED`, and `@S`, `@I` and `@N` for types.
fn expand(text: &str) -> String {
    let text = text.replace("CLOSED", r#""additionalProperties":false"#);
    let text = text
        .replace("@S", r#"{"type":"string"}"#)
        .replace("@I", r#"{"type":"integer"}"#);
    format!("{{{}}}", text.replace("@N", r#"{"type":"number"}"#))
}

#[test]
fn the_canonical_form_keeps_order_and_digits_and_the_normalized_one_sorts() {
    let schema = parse(
        Json,
        "{ \"type\": \"number\",\r\n \"title\": \"\\u00e9 1\", \"maximum\": 123456789012345678901234567890.10, \"x\": [{\"b\": -1e3, \"a\": 0, \"a\": 2}] }",
    );
    assert_eq!(
        schema.canonical(),
        r#"{"type":"number","title":"é 1","maximum":123456789012345678901234567890.10,"x":[{"b":-1e3,"a":2}]}"#
    );
    assert_eq!(
        schema.normalized(),
        r#"{"maximum":123456789012345678901234567890.10,"title":"é 1","type":"number","x":[{"a":2,"b":-1e3}]}"#
    );
}

#[test]
fn a_bad_schema_is_refused_with_its_place() {
    check_refusals(
        Json,
        r##"
        {"type":                                           | not JSON
        []                                                 | breaks draft 7
        {"properties":{"a":{"type":"strng"}}}              | #/properties/a/type breaks draft 7
        {"minimum":1,"exclusiveMinimum":true}              | #/exclusiveMinimum
        {"$schema":"http://json-schema.org/draft-04/schema#","exclusiveMinimum":1} | draft 4
        {"$schema":"https://json-schema.org/draft/2020-12/schema","items":[{}]}    | draft 2020-12
        {"$ref":"#/definitions/gone"}                      | points at no schema
        {"$ref":"other.json#/a"}                           | add a reference named "other.json"
        {"$ref":"#/definitions/a","definitions":{"a":{"$ref":"#"}}} | only back to itself
    "##,
    );
}

#[test]
fn every_draft_takes_what_generators_write() {
    for draft in [
        "draft-04",
        "draft-06",
        "draft-07",
        "draft/2019-09",
        "draft/2020-12",
    ] {
        let address = format!("https://json-schema.org/{draft}/schema#");
        let members = r##""required":[],"$ref":"#/definitions/List<é>","definitions":{"List<é>":{"pattern":"(?i)\\Aa++"}}"##;
        parse(
            Json,
            &format!(r#"{{"$schema":"{address}",{members},"not":{{"$ref":"{address}"}}}}"#),
        );
        check_refusals(
            Json,
            &format!(
                r#"{{"$schema":"{address}","not":{{"not":{{"minLength":-1}}}}}} | #/not/not/minLength"#
            ),
        );
    }
}

#[test]
fn a_ref_to_a_file_that_exists_is_not_read() {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/unread-schema.json");
    std::fs::write(path, "{}").unwrap();
    check_refusals(
        Json,
        &format!(r#"{{"$ref":"file://{path}"}} | add a reference"#),
    );
}

#[test]
fn scalars_may_only_widen() {
    check_changes(
        Json,
        expand,
        r#"
        "type":"string"  | "type":"string","title":"t","default":"x","format":"email" | |
        "type":"string"  | "type":"number" | TYPE_CHANGED # | TYPE_CHANGED #
        "type":"string"  | | | TYPE_CHANGED #
        "type":"integer" | "type":"number" | | TYPE_NARROWED #
        "maxLength":5    | "maxLength":6   | | MAX_LENGTH_DECREASED #/maxLength
        "minLength":5    | "minLength":4   | | MIN_LENGTH_INCREASED #/minLength
        "type":"string","pattern":"a" | "type":"string" | | PATTERN_ADDED #/pattern
        "pattern":"a"    | "pattern":"b"   | PATTERN_CHANGED #/pattern | PATTERN_CHANGED #/pattern
        "minimum":1      | "maximum":1     | MAXIMUM_ADDED #/maximum | MINIMUM_ADDED #/minimum
        "maximum":9223372036854775806 | "maximum":9223372036854775807 | | MAXIMUM_DECREASED #/maximum
        "exclusiveMinimum":1.5 | "exclusiveMinimum":1 | | EXCLUSIVE_MINIMUM_INCREASED #/exclusiveMinimum
        "$schema":"http://json-schema.org/draft-04/schema#","maximum":1,"exclusiveMaximum":true | "maximum":1.0 | | EXCLUSIVE_MAXIMUM_ADDED #/exclusiveMaximum
        "multipleOf":0.3 | "multipleOf":0.1 | | MULTIPLE_OF_EXPANDED #/multipleOf
        "multipleOf":2   | "multipleOf":3   | MULTIPLE_OF_CHANGED #/multipleOf | MULTIPLE_OF_CHANGED #/multipleOf
        "enum":[1,"a"]   | "enum":["a",1.0,null] | | ENUM_ARRAY_NARROWED #/enum
        "const":"a"      | "const":"b"      | ENUM_ARRAY_CHANGED #/enum | ENUM_ARRAY_CHANGED #/enum
    "#,
    );
}

#[test]
fn properties_come_and_go_by_the_content_model() {
    check_changes(
        Json,
        expand,
        r#"
        "type":"object" | "properties":{"a":@S} | PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL #/properties/a |
        "type":"object" | "properties":{"a":{"title":"any"}} | |
        CLOSED | CLOSED,"properties":{"a":@S} | | PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL #/properties/a
        CLOSED | CLOSED,"properties":{"a":false} | |
        CLOSED | "type":"object" | | ADDITIONAL_PROPERTIES_REMOVED #/additionalProperties
        CLOSED | CLOSED,"properties":{"a":@S},"required":["a"] | REQUIRED_PROPERTY_ADDED_TO_UNOPEN_CONTENT_MODEL #/required/a | PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL #/properties/a
        "properties":{"a":@S} | "properties":{"a":@S},"required":["a"] | REQUIRED_ATTRIBUTE_ADDED #/required/a |
        "properties":{"a":{"default":1}} | "properties":{"a":{"default":1}},"required":["a"] | |
        "additionalProperties":@I | "type":"object" | | ADDITIONAL_PROPERTIES_NARROWED #/additionalProperties
        "additionalProperties":@I | "additionalProperties":@I,"properties":{"a":@N} | | PROPERTY_REMOVED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL #/properties/a, TYPE_NARROWED #/properties/a
        "patternProperties":{"^s_":@S} | "patternProperties":{"^s_":@S},"properties":{"s_a":@S} | |
        "patternProperties":{"^s_":@S} | "patternProperties":{"^s_":@S},"properties":{"a":@S} | PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL #/properties/a |
        CLOSED,"patternProperties":{"^n":@N} | CLOSED,"patternProperties":{"^n":@N},"properties":{"n":@I} | PROPERTY_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL #/properties/n, TYPE_NARROWED #/properties/n |
        "unevaluatedProperties":false | "unevaluatedProperties":false,"properties":{"a":@S} | | PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL #/properties/a
        "dependencies":{"a":["b"]} | "dependentRequired":{"a":["b","c"]} | DEPENDENCY_ARRAY_EXTENDED #/dependencies/a |
        "type":"object" | "dependencies":{"a":{"required":["b"]}} | DEPENDENCY_SCHEMA_ADDED #/dependencies/a |
        "maxProperties":1 | "maxProperties":2 | | MAX_PROPERTIES_DECREASED #/maxProperties
    "#,
    );
}

#[test]
fn a_pattern_holds_for_every_name_that_it_matches() {
    check_changes(
        Json,
        expand,
        r#"
        CLOSED,"properties":{"a":@S} | CLOSED,"properties":{"a":@S},"patternProperties":{"^a":@I} | TYPE_CHANGED #/patternProperties/^a | TYPE_CHANGED #/patternProperties/^a
        CLOSED,"properties":{"b":@S} | CLOSED,"properties":{"b":@S},"patternProperties":{"^a":@I} | | TYPE_CHANGED #/patternProperties/^a
        CLOSED,"patternProperties":{"^ab":@S} | CLOSED,"patternProperties":{"^ab":@S,"^ac":@I} | | TYPE_CHANGED #/patternProperties/^ac
        CLOSED,"patternProperties":{"^ab?":@S} | CLOSED,"patternProperties":{"^ab?":@S,"^ac":@I} | TYPE_CHANGED #/patternProperties/^ac | TYPE_CHANGED #/patternProperties/^ac
        CLOSED,"patternProperties":{"^x_\\w{1,32}$":@S} | CLOSED,"patternProperties":{"^x_\\w{1,32}$":@S},"properties":{"age":@I,"x_é":@S,"x_1":@S} | | PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL #/properties/age, PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL #/properties/x_é
        CLOSED,"patternProperties":{"^[\\w-]+\\b\\D\\d$":@S} | CLOSED,"patternProperties":{"^[\\w-]+\\b\\D\\d$":@S},"properties":{"a-b.1":@S} | |
    "#,
    );
}

#[test]
fn what_no_part_lists_is_unevaluated() {
    let closed = |text: &str| {
        let text = text.replace("OBJECT", r#""unevaluatedProperties":false"#);
        expand(&text.replace("ARRAY", r#""unevaluatedItems":false"#))
    };
    check_changes(
        Json,
        closed,
        r#"
        OBJECT,"allOf":[{"properties":{"a":{}}}] | OBJECT,"allOf":[{"properties":{"a":{}}}],"properties":{"b":@S} | | COMBINED_TYPE_SUBSCHEMAS_CHANGED #, PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL #/unevaluatedProperties
        OBJECT,"allOf":[{"properties":{"a":{}}}] | OBJECT,"allOf":[{"properties":{"a":{},"b":{}}}] | | COMBINED_TYPE_SUBSCHEMAS_CHANGED #, PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL #/unevaluatedProperties
        ARRAY,"allOf":[{"items":[{}]}],"items":[{}] | ARRAY,"allOf":[{"items":[{}]}],"items":[{},@S] | | COMBINED_TYPE_SUBSCHEMAS_CHANGED #, ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL #/unevaluatedItems
    "#,
    );
}

#[test]
fn items_come_and_go_by_the_content_model() {
    check_changes(
        Json,
        expand,
        r#"
        "items":@I | "items":@N | | TYPE_NARROWED #/items
        "items":@I | "type":"array" | | SCHEMA_ADDED #/items
        "items":[@S] | "items":[@S,@I] | ITEM_ADDED_TO_OPEN_CONTENT_MODEL #/items/1 |
        "items":[@S],"additionalItems":false | "$schema":"https://json-schema.org/draft/2020-12/schema","prefixItems":[@S,@I],"items":false | | ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL #/items/1
        "items":[@S],"additionalItems":@I | "items":[@S,@N],"additionalItems":@I | | ITEM_REMOVED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL #/items/1
        "items":[@S],"additionalItems":false | "items":[@S] | | ADDITIONAL_ITEMS_REMOVED #/additionalItems
        "uniqueItems":true | "minItems":1 | MIN_ITEMS_ADDED #/minItems | UNIQUE_ITEMS_ADDED #/uniqueItems
        "contains":@I | "contains":@N | | TYPE_NARROWED #/contains
    "#,
    );
}

#[test]
fn sums_may_grow_and_products_shrink() {
    check_changes(
        Json,
        expand,
        r#"
        "type":"string" | "type":["null","string"] | | TYPE_CHANGED #
        "type":"string" | "oneOf":[@S] | |
        "oneOf":[@S,@I] | "oneOf":[@I,{"type":"null"},@S] | | SUM_TYPE_NARROWED #/oneOf/1
        "oneOf":[@S,@I] | "anyOf":[@S,@I] | | COMBINED_TYPE_CHANGED #
        "type":["string","null"],"enum":["a",null] | "type":["string","null"] | | TYPE_CHANGED #
        "anyOf":[@I,@N] | "anyOf":[@N,@I] | |
        "type":"string","enum":["a"] | "type":"string" | | TYPE_CHANGED #
        "type":"string","enum":["a"] | "oneOf":[{"type":"null"},{"type":"string","enum":["a","b"]}] | | TYPE_CHANGED #, TYPE_CHANGED #
        "type":"string","enum":["a"] | "type":"string","enum":["a","b"] | | COMBINED_TYPE_SUBSCHEMAS_CHANGED #, ENUM_ARRAY_NARROWED #/enum
        "allOf":[{"minimum":1},{"maximum":9},@I] | "allOf":[{"maximum":9},{"minimum":1}] | | PRODUCT_TYPE_EXTENDED #
        "allOf":[{"minimum":1},{"maximum":9}] | "oneOf":[{"minimum":1},{"maximum":9}] | COMBINED_TYPE_CHANGED # | TYPE_CHANGED #, TYPE_CHANGED #
        "oneOf":[@S,{"properties":{"a":@I}}] | "oneOf":[@S,{"properties":{"a":@N}}] | | COMBINED_TYPE_SUBSCHEMAS_CHANGED #/oneOf/1, TYPE_NARROWED #/oneOf/1/properties/a
        "not":@N | "not":@I | | NOT_TYPE_EXTENDED #/not
        "if":@N,"then":{"maximum":1} | "if":@N,"then":{"maximum":2} | | MAXIMUM_DECREASED #/then/maximum
        "if":@N,"then":false | "if":@I,"then":false | CONDITION_CHANGED #/if | CONDITION_CHANGED #/if
    "#,
    );
}

#[test]
fn refs_are_followed_round_cycles() {
    check_changes(
        Json,
        expand,
        r##"
        "properties":{"next":{"$ref":"#"},"n":@I} | "properties":{"next":{"$ref":"#"},"n":@N} | | TYPE_NARROWED #/properties/n
        "items":@I | "items":{"$ref":"#/definitions/a~1b%20c"},"definitions":{"a/b c":@N} | | TYPE_NARROWED #/items
        "items":@I | "items":{"$ref":"#n","maximum":1},"definitions":{"a":{"$id":"#n","type":"integer"}} | |
        "items":@I | "$schema":"https://json-schema.org/draft/2019-09/schema","items":{"$ref":"#n","maximum":1},"$defs":{"a":{"$anchor":"n","type":"integer"}} | MAXIMUM_ADDED #/items/maximum |
        "items":{"$ref":"#"} | "items":{"items":{"$ref":"#"}} | |
    "##,
    );
}

#[test]
fn a_reference_is_found_by_its_name_or_its_id() {
    for (id, link, name) in [
        ("", "zip.json", "zip.json"),
        ("", "./my types/zip.json", "my types/zip.json"),
        ("https://example.com/a/user.json", "zip.json", "zip.json"),
        ("https://example.com/a/user.json", "../zip", "anything"),
        ("urn:example:user", "zip.json", "zip.json"),
    ] {
        let user = format!(
            r#"{{"$id":"{id}","properties":{{"zip":{{"$ref":"{link}#/definitions/zip"}}}}}}"#
        );
        let with = |kind| {
            let zip = format!(
                r##"{{"$id":"https://example.com/zip","definitions":{{"zip":{{"$ref":"#/definitions/b"}},"b":{{"type":"{kind}"}}}}}}"##
            );
            parse_with(Json, &user, &[(name, &zip)])
        };
        assert_eq!(
            findings(&with("integer"), &with("number")),
            "TYPE_NARROWED #/properties/zip",
            "{link}"
        );
    }
}

#[test]
fn a_fragment_is_looked_for_in_its_own_document() {
    let user = r##"{"$id":"same.json","items":{"$ref":"other"},"definitions":{"d":{"$id":"#d"}}}"##;
    for inner in [
        r##""$id":"a.json","items":{"$ref":"#/definitions/d"}"##,
        r##""items":{"$ref":"#/definitions/d"}"##,
        r##""items":{"$ref":"#d"}"##,
    ] {
        let with = |kind| {
            let other = format!(
                r##"{{"$id":"same.json","properties":{{"a":{{{inner}}}}},"definitions":{{"d":{{"$id":"#d","type":"{kind}"}}}}}}"##
            );
            parse_with(Json, user, &[("other", &other)])
        };
        let found = findings(&with("integer"), &with("number"));
        assert_eq!(found, "TYPE_NARROWED #/items/properties/a/items", "{inner}");
    }
}
