//! Schemas and payloads that would exhaust the stack, the memory or the time of a naive reader.

use base64::prelude::{BASE64_STANDARD, Engine};
use millrace_schemas::Format::{self, Avro, Json, Protobuf};
use millrace_schemas::limits::*;
use millrace_schemas::{Error, Schema};

use crate::{findings, on_promised_stack, parse, references};

fn nest(open: &str, core: &str, close: &str, depth: usize) -> String {
    [&open.repeat(depth), core, &close.repeat(depth)].concat()
}

fn many(count: usize, between: &str, each: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(each)).join(between)
}

/// `bytes` as field `number` of a Protobuf message.
fn sized(number: u8, bytes: &[u8]) -> Vec<u8> {
    let mut field = vec![number << 3 | 2];
    prost::encoding::encode_varint(bytes.len() as u64, &mut field);
    [&field, bytes].concat()
}

#[track_caller]
fn assert_limit<T: std::fmt::Debug>(outcome: Result<T, Error>, limit: usize) {
    let error = outcome.map(drop).unwrap_err();
    assert!(
        matches!(&error, Error::Limit(why) if why.contains(&limit.to_string())),
        "{error:?}"
    );
}

#[test]
fn nesting_is_taken_up_to_its_limit() {
    type Text = fn(usize) -> String;
    let cases: [(Format, usize, Text); 6] = [
        (Avro, MAX_NESTING, |n| {
            nest(r#"{"type":"array","items":"#, r#""int""#, "}", n)
        }),
        (Json, MAX_NESTING, |n| nest(r#"{"items":"#, "true", "}", n)),
        (Json, MAX_NESTING, |n| {
            format!(
                r#"{{"$schema":"https://json-schema.org/draft/2019-09/schema","not":{}}}"#,
                nest(r#"{"items":"#, "true", "}", n - 1)
            )
        }),
        (Protobuf, MAX_PROTOBUF_NESTING, |n| {
            nest("message A {", "optional A a = 1;", "}", n)
        }),
        (Protobuf, MAX_PROTOBUF_NESTING, |n| {
            format!(
                "message A {{ {} }}",
                nest("optional group G = 1 {", "", "}", n - 1)
            )
        }),
        (Protobuf, MAX_PROTOBUF_NESTING, |n| {
            let declared = "import 'google/protobuf/descriptor.proto'; message A { optional A a = 1; } extend google.protobuf.FileOptions { optional A o = 5000; }";
            format!(
                "{declared} option (o) = {{ {} }};",
                nest("a <", "", ">", n - 1)
            )
        }),
    ];
    on_promised_stack(|| {
        for (format, limit, text) in cases {
            let schema = parse(format, &text(limit));
            assert_eq!(findings(&schema, &schema), "");
            assert_limit(Schema::parse(format, &text(limit + 1), &[]), limit);
            assert_limit(Schema::parse(format, &text(20_000), &[]), limit);
        }
        let wrong_at_the_bottom = nest(r#"{"items":"#, "7", "}", MAX_NESTING);
        assert!(matches!(
            Schema::parse(Json, &wrong_at_the_bottom, &[]),
            Err(Error::Invalid(_))
        ));
        let nested = (0..2000).fold(sized(1, b"A"), |inner, _| {
            [sized(1, b"A"), sized(3, &inner)].concat()
        });
        assert_limit(
            Schema::parse(Protobuf, &BASE64_STANDARD.encode(sized(4, &nested)), &[]),
            MAX_PROTOBUF_NESTING,
        );
    });
}

#[test]
fn sizes_and_counts_have_limits() {
    assert_limit(
        Schema::parse(Json, &" ".repeat(MAX_SCHEMA_BYTES + 1), &[]),
        MAX_SCHEMA_BYTES,
    );
    assert_limit(
        Schema::parse(Json, "{}", &references(&[("a", "{}"); MAX_REFERENCES + 1])),
        MAX_REFERENCES,
    );
    let large = " ".repeat(MAX_SCHEMA_BYTES);
    assert_limit(
        Schema::parse(Json, "{}", &references(&[("a", large.as_str()); 4])),
        MAX_TOTAL_BYTES,
    );
    let zeros = format!("[{}0]", "0,".repeat(MAX_JSON_VALUES));
    assert_limit(Schema::parse(Json, &zeros, &[]), MAX_JSON_VALUES);
    let long = "n".repeat(MAX_NAME_BYTES + 1);
    assert_limit(
        Schema::parse(
            Avro,
            &format!(r#"{{"type":"fixed","size":1,"name":"{long}"}}"#),
            &[],
        ),
        MAX_NAME_BYTES,
    );
    assert_limit(
        Schema::parse(Protobuf, &format!("message {long} {{}}"), &[]),
        MAX_NAME_BYTES,
    );
    assert_limit(
        Schema::parse(
            Avro,
            &format!(r#"[{}"int"]"#, r#""int","#.repeat(MAX_PARTS)),
            &[],
        ),
        MAX_PARTS,
    );
    assert_limit(
        Schema::parse(Protobuf, &"message A {}".repeat(MAX_PARTS + 1), &[]),
        MAX_PARTS,
    );
    assert_limit(
        Schema::parse(
            Protobuf,
            &BASE64_STANDARD.encode(sized(4, &[]).repeat(MAX_PARTS + 1)),
            &[],
        ),
        MAX_PARTS,
    );
    assert_limit(
        Schema::parse(
            Protobuf,
            &format!("message A {{ reserved {}1; }}", "1,".repeat(MAX_RANGES)),
            &[],
        ),
        MAX_RANGES,
    );
}

#[test]
fn long_tokens_and_long_chains_fit_the_stack() {
    on_promised_stack(|| {
        let spaces = " \n".repeat(100_000) + &" ".repeat(400_000);
        for letter in ["a", "é"] {
            let long = letter.repeat(MAX_PROTOBUF_STRING_BYTES / letter.len());
            let meta = format!(
                "import 'confluent/meta.proto'; option (confluent.file_meta) = {{ doc: '{long}' }};"
            );
            let text = format!("//{long}\n{spaces}{meta} option java_package = '{long}';");
            assert_eq!(
                Schema::parse(Protobuf, &text, &[])
                    .unwrap()
                    .canonical()
                    .matches(&long)
                    .count(),
                2
            );
            let joined = format!("option java_package = '{long}' 'a';");
            assert_limit(
                Schema::parse(Protobuf, &joined, &[]),
                MAX_PROTOBUF_STRING_BYTES,
            );
        }
        Schema::parse(
            Json,
            &format!(r#"{{"pattern":"{}"}}"#, nest("(", "a", ")", 50_000)),
            &[],
        )
        .unwrap();
        let files = Vec::from_iter(
            (0..MAX_REFERENCES).map(|n| (format!("f{n}"), format!("import public 'f{}';", n + 1))),
        );
        let mut files = Vec::from_iter(
            files
                .iter()
                .map(|(name, text)| (name.as_str(), text.as_str())),
        );
        files[MAX_REFERENCES - 1].1 = "message Last {}";
        Schema::parse(
            Protobuf,
            "import 'f0'; message A { optional Last a = 1; }",
            &references(&files),
        )
        .unwrap();
        let endless =
            r#"{"type":"record","name":"R","fields":[{"name":"r","type":"R","default":{}}]}"#;
        assert_limit(parse(Avro, endless).decode(&[]), MAX_VALUE_DEPTH);
    });
}

/// Definitions that each use the next one twice.
fn ladder(length: usize, last: &str) -> Schema {
    let next = |n| format!(r##"{{"$ref":"#/definitions/{}"}}"##, n + 1);
    let rungs = many(length, ",", |n| {
        format!(r#""{n}":{{"properties":{{"a":{0},"b":{0}}}}}"#, next(n))
    });
    let text = format!(
        r##"{{"$ref":"#/definitions/0","definitions":{{{rungs},"{length}":{{"type":"{last}"}}}}}}"##
    );
    Schema::parse(Json, &text, &[]).unwrap()
}

#[test]
fn a_comparison_visits_shared_types_once_and_refuses_what_it_cannot_finish() {
    on_promised_stack(|| {
        let kinds = |reader: &Schema, writer: &Schema| {
            Vec::from_iter(reader.can_read(writer).iter().map(|each| each.kind))
        };
        let depth = MAX_COMPARISON_DEPTH - 1;
        assert_eq!(
            kinds(&ladder(depth, "number"), &ladder(depth, "integer")),
            [""; 0]
        );
        assert_eq!(
            kinds(&ladder(depth, "integer"), &ladder(depth, "number")),
            ["TYPE_NARROWED"]
        );
        assert_eq!(
            kinds(&ladder(1000, "number"), &ladder(1000, "number")),
            ["COMPARISON_TOO_COMPLEX"]
        );
        let choices = |word| {
            let values = many(100, ",", |n| format!(r#""{n}""#));
            let branches = many(150, ",", |n| {
                format!(r#"{{"enum":["{word}{n}",{values}]}}"#)
            });
            Schema::parse(Json, &format!(r#"{{"anyOf":[{branches}]}}"#), &[]).unwrap()
        };
        assert_eq!(kinds(&choices("a"), &choices("a")), [""; 0]);
        assert_eq!(
            kinds(&choices("a"), &choices("b")),
            ["COMPARISON_TOO_COMPLEX"]
        );
        let fields = |count| {
            format!(
                r#"{{"type":"record","name":"R","fields":[{}]}}"#,
                many(count, ",", |n| format!(r#"{{"name":"f{n}","type":"int"}}"#))
            )
        };
        assert_eq!(
            kinds(&parse(Avro, &fields(80)), &parse(Avro, &fields(0))).len(),
            MAX_INCOMPATIBILITIES
        );
    });
}

#[test]
fn a_payload_gets_nothing_for_what_it_claims() {
    on_promised_stack(|| {
        let huge = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f";
        assert_limit(
            parse(Avro, r#"{"type":"array","items":"null"}"#).decode_within(huge, 4096),
            4096,
        );
        for text in [
            r#"{"type":"array","items":"int"}"#,
            r#"{"type":"map","values":"null"}"#,
            r#""string""#,
        ] {
            assert!(matches!(
                parse(Avro, text).decode(huge),
                Err(Error::Payload(_))
            ));
        }
        let chain = parse(Protobuf, "message A { optional A a = 1; }");
        let nested = |depth| {
            [
                vec![0],
                (1..depth).fold(Vec::new(), |inner, _| sized(1, &inner)),
            ]
            .concat()
        };
        assert!(chain.decode(&nested(MAX_VALUE_DEPTH)).is_ok());
        assert_limit(chain.decode(&nested(5000)), MAX_VALUE_DEPTH);
        assert_limit(
            chain.decode(&[&[0][..], &[0x0b; 5000], &[0x0c; 5000]].concat()),
            MAX_VALUE_DEPTH,
        );
        assert!(matches!(chain.decode(huge), Err(Error::Payload(_))));
        assert_limit(
            parse(Json, "{}").decode(nest("[", "", "]", 100_000).as_bytes()),
            MAX_VALUE_DEPTH,
        );
        assert_limit(
            chain.decode(&vec![0; MAX_PAYLOAD_BYTES + 1]),
            MAX_PAYLOAD_BYTES,
        );
    });
}

#[test]
fn a_fault_under_a_long_path_is_not_told_for_every_value() {
    let (name, wrong) = ("n".repeat(100_000), "1,".repeat(1000));
    let text = format!(r#"{{"items":{{"properties":{{"{name}":{{"required":[{wrong}1]}}}}}}}}"#);
    let error = Schema::parse(Json, &text, &[]).unwrap_err().to_string();
    assert!(error.contains("too large to say where"), "{error}");
}

#[test]
fn a_match_is_charged_by_the_size_of_its_pattern() {
    let with = |count| {
        let names = many(count, ",", |n| format!(r#""{n:0500}":{{}}"#));
        let patterns = r#""patternProperties":{"^b(?:a?){2000}b":{}}"#;
        parse(Json, &format!(r#"{{{patterns},"properties":{{{names}}}}}"#))
    };
    assert_eq!(findings(&with(5), &with(0)), "");
    assert!(findings(&with(40), &with(0)).starts_with("COMPARISON_TOO_COMPLEX"));
}

#[test]
fn a_message_has_only_so_many_extensions() {
    let with = |count| {
        let fields = many(count, "", |n| format!("optional int32 e{n} = {};", n + 1));
        let text = format!("message A {{ extensions 1 to max; }} extend A {{ {fields} }}");
        Schema::parse(Protobuf, &text, &[])
    };
    let decoded = with(MAX_EXTENSIONS)
        .unwrap()
        .decode(b"\0\x10\x07\xf8\x7f\x01");
    assert_eq!(decoded.unwrap(), r#"{"[e1]":7}"#);
    assert_limit(with(MAX_EXTENSIONS + 1), MAX_EXTENSIONS);
}
