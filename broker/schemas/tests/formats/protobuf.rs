use base64::prelude::{BASE64_STANDARD, Engine};
use millrace_schemas::Format::Protobuf;
use millrace_schemas::Schema;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use crate::{check_changes, check_refusals, findings, parse, parse_with, references};

pub const ORDER: &str = r#"// It's an order. /* Not nested. */
syntax = 'proto3';
import "google/protobuf/timestamp.proto"; import "google/protobuf/descriptor.proto";
option java_package = "com.shop";
package shop;
enum State { option allow_alias = true; NEW = 0; PAID = 2; SETTLED = 2 [deprecated = true]; LOST = -1; reserved 5 to max; }
message Order {
  message Line { .shop.Order.Line next = 1; }
  map<string, Line> by_name = 4;
  oneof payer { string company = 6; shop.Order parent = 5; }
  optional State state = 2 [json_name = "status", (rule).tags = "a", (rule).min = 1.0, (rule).tags = "b\n"];
  repeated int32 counts = 1 [packed = false];
  google.protobuf.Timestamp placed_at = 3;
  reserved 9 to 11, 7; reserved "old";
  message Empty {}
}
message Rule { double min = 1; repeated string tags = 2; }
extend google.protobuf.FieldOptions { Rule rule = 5000; }
service Shop { rpc Place (stream Order) returns (Order.Empty) { option deprecated = true; } }
"#;

pub const OLD_STYLE: &str = r#"
message A {
  required bytes b = 1 [default = "\xff\0'a"];
  optional double d = 2 [default = -inf];
  optional string s = 3 [default = "é\""];
  repeated group Part = 4 { optional sint32 n = 1 [default = -3]; }
  optional E e = 5 [default = Y];
  extensions 100 to max;
  enum E { X = 1; Y = 2; }
}
extend A { optional fixed64 more = 100; }
"#;

/// The descriptor that a compiler makes of `text`, as a client sends it.
fn compiled(text: &'static str) -> String {
    struct Only(&'static str);
    impl FileResolver for Only {
        fn open_file(&self, name: &str) -> Result<File, protox::Error> {
            match name {
                "mine.proto" => File::from_source(name, self.0),
                _ => Err(protox::Error::file_not_found(name)),
            }
        }
    }
    let mut files = ChainFileResolver::new();
    files.add(Only(text));
    files.add(GoogleFileResolver::new());
    let mut compiler = protox::Compiler::with_file_resolver(files);
    let pool = compiler.open_file("mine.proto").unwrap().descriptor_pool();
    BASE64_STANDARD.encode(pool.get_file_by_name("mine.proto").unwrap().encode_to_vec())
}

#[test]
fn the_canonical_form_is_laid_out_afresh() {
    let canonical = r#"syntax = "proto3";
package shop;

import "google/protobuf/timestamp.proto";
import "google/protobuf/descriptor.proto";

option java_package = "com.shop";

extend google.protobuf.FieldOptions {
  Rule rule = 5000;
}

message Order {
  reserved 9 to 11;
  reserved 7;
  reserved "old";

  message Line {
    Line next = 1;
  }
  map<string, Line> by_name = 4;
  optional State state = 2 [json_name = "status", (shop.rule) = { min: 1.0, tags: ["a", "b\n"] }];
  repeated int32 counts = 1 [packed = false];
  google.protobuf.Timestamp placed_at = 3;

  oneof payer {
    string company = 6;
    Order parent = 5;
  }

  message Empty {}
}
message Rule {
  double min = 1;
  repeated string tags = 2;
}
enum State {
  reserved 5 to max;

  option allow_alias = true;

  NEW = 0;
  PAID = 2;
  SETTLED = 2 [deprecated = true];
  LOST = -1;
}

service Shop {
  rpc Place (stream Order) returns (Order.Empty) {
    option deprecated = true;
  }
}
"#;
    assert_eq!(parse(Protobuf, ORDER).canonical(), canonical);
    for line_end in ["\r\n", "\r"] {
        let saved = Schema::parse(Protobuf, &ORDER.replace('\n', line_end), &[]);
        assert_eq!(saved.unwrap().canonical(), canonical);
    }
}

#[test]
fn a_text_and_its_descriptor_are_one_schema() {
    for text in [ORDER, OLD_STYLE] {
        assert_eq!(
            parse(Protobuf, &compiled(text)).canonical(),
            parse(Protobuf, text).canonical()
        );
    }
    let old_style = parse(Protobuf, OLD_STYLE);
    for kept in [
        r#""\377\000'a""#,
        "-inf",
        r#""é\"""#,
        "group Part = 4 {",
        "default = Y",
        "100 to max",
    ] {
        assert!(old_style.canonical().contains(kept), "{kept}");
    }
}

#[test]
fn normalizing_sorts_fields_and_leaves_messages_in_their_places() {
    let one = parse(
        Protobuf,
        "syntax='proto3'; package p; message B { A y = 2; int32 x = 1; } message A {}",
    );
    let other = parse(
        Protobuf,
        "syntax='proto3'; package p; message B { int32 x = 1; p.A y = 2; } message A {}",
    );
    assert_ne!(one.canonical(), other.canonical());
    let sorted = "syntax = \"proto3\";\npackage p;\n\nmessage B {\n  int32 x = 1;\n  .p.A y = 2;\n}\nmessage A {}\n";
    assert_eq!([one.normalized(), other.normalized()], [sorted; 2]);
}

#[test]
fn normalizing_keeps_an_enums_default() {
    let schema = parse(Protobuf, "enum E { B = 2; C = 3; A = 0; }");
    assert!(schema.normalized().contains("B = 2;\n  A = 0;\n  C = 3;"));
}

#[test]
fn a_short_name_is_never_one_that_means_something_else() {
    let text = "syntax='proto3'; package p; message A {} message string {}
        message B { message A {} message p {} .p.A outer = 1; A inner = 2; .p.string s = 3; }";
    let fields = "  .p.A outer = 1;\n  A inner = 2;\n  .p.string s = 3;\n";
    assert!(parse(Protobuf, text).canonical().contains(fields));
}

#[test]
fn the_java_clients_entries_become_maps_unless_that_would_renumber_a_message() {
    let java = |more| {
        let entry =
            "message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }";
        parse(
            Protobuf,
            &format!(
                "syntax='proto3'; message A {{ repeated .A.TagsEntry tags = 1; {entry} {more} }}"
            ),
        )
    };
    assert!(
        java("")
            .canonical()
            .contains("map<string, int32> tags = 1;")
    );
    let followed = java("message B {}");
    assert!(followed.canonical().contains("message TagsEntry"));
    assert_eq!(
        followed.decode(b"\0\x0a\x05\x0a\x01k\x10\x07").unwrap(),
        r#"{"tags":{"k":7}}"#
    );
}

#[test]
fn the_usual_imports_need_no_reference_and_options_no_declaration() {
    let common = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng \
        localized_text money month phone_number postal_address quaternion timeofday";
    let paths = common.split(' ').map(|name| format!("google/type/{name}"));
    let others = [
        "confluent/meta",
        "confluent/types/decimal",
        "confluent/type/variant",
        "google/protobuf/any",
    ];
    let imports = String::from_iter(
        paths
            .chain(others.map(String::from))
            .map(|path| format!("import '{path}.proto';")),
    );
    let meta = r#"{ params: [{key: "z", value: "1"}, {key: "a", value: ""}], doc: "Due" }"#;
    let body = format!(
        "message A {{ confluent.type.Decimal d = 1 [(confluent.field_meta) = {meta}, (mine).x = -1]; google.type.Money m = 2; }}"
    );
    let schema = parse(Protobuf, &format!("syntax='proto3'; {imports} {body}"));
    let options = r#"[(mine).x = -1, (confluent.field_meta) = { doc: "Due", params: [{ key: "a" }, { key: "z", value: "1" }] }]"#;
    assert!(
        schema.canonical().contains(options),
        "{}",
        schema.canonical()
    );
}

#[test]
fn a_bad_schema_is_refused_with_its_place() {
    check_refusals(
        Protobuf,
        r#"
        syntax = "proto3"; message A { int32 a = ; }                  | line 1:42
        {"type":"record"}                                             | line 1:1
        // Nothing                                                    | empty
        abcd                                                          | neither a .proto text nor a descriptor
        edition = "2023";                                             | editions
        syntax = "proto3"; message A { B b = 1; }                     | 'B' is not defined
        syntax = "proto3"; message A { int32 a = 1; int32 b = 1; }    | A.b = 1 has the number of another
        syntax = "proto3"; message A { reserved 1; int32 a = 1; }     | A.a = 1 has a reserved number
        syntax = "proto3"; enum E { A = 0; B = 0; }                   | 0
        syntax = "proto3"; import "Cargo.toml";                       | the import "Cargo.toml" is unknown
        syntax = "proto3"; import "default";                          | imports itself
        syntax = "proto3"; /* message A {}                            | does not end
    "#,
    );
    let circle = references(&[("a", "import 'b';"), ("b", "import 'a';")]);
    let error = Schema::parse(Protobuf, "import 'a';", &circle).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"reference a: reference b: "a" imports itself, directly or not"#
    );
}

#[test]
fn a_descriptor_with_a_badly_escaped_default_is_refused() {
    let good = compiled("message A { optional bytes b = 1 [default = '?????']; }");
    let mut bytes = BASE64_STANDARD.decode(good).unwrap();
    let at = bytes.windows(5).position(|five| five == b"?????").unwrap();
    for (default, is_valid) in [
        (r"\377a", true),
        (r"\\777", true),
        (r"\777a", false),
        (r"\x€", false),
    ] {
        bytes[at..at + 5].copy_from_slice(default.as_bytes());
        let parsed = Schema::parse(Protobuf, &BASE64_STANDARD.encode(&bytes), &[]);
        assert_eq!(parsed.is_ok(), is_valid, "{default}: {parsed:?}");
    }
}

#[test]
fn fields_may_change_only_within_their_encoding() {
    let message = |body: &str| {
        format!("syntax='proto3'; enum E {{ Z = 0; }} message B {{}} message M {{ {body} }}")
    };
    check_changes(Protobuf, message, "
        int32 a = 1;   | string b = 2;   | |
        int32 a = 1;   | uint64 b = 1;   | |
        bool a = 1;    | E a = 1;        | |
        string a = 1;  | repeated bytes a = 1; | |
        sint32 a = 1;  | optional sint64 a = 1; | |
        fixed32 a = 1; | sfixed32 a = 1; | |
        int32 a = 1;   | sint32 a = 1;   | FIELD_SCALAR_KIND_CHANGED M.a | FIELD_SCALAR_KIND_CHANGED M.a
        float a = 1;   | double a = 1;   | FIELD_SCALAR_KIND_CHANGED M.a | FIELD_SCALAR_KIND_CHANGED M.a
        bytes a = 1;   | B a = 1;        | FIELD_KIND_CHANGED M.a | FIELD_KIND_CHANGED M.a
        M a = 1;       | B a = 1;        | FIELD_NAMED_TYPE_CHANGED M.a | FIELD_NAMED_TYPE_CHANGED M.a
        int32 a = 1;   | repeated int32 a = 1; | | FIELD_NUMERIC_LABEL_CHANGED M.a
        map<string, int32> a = 1; | map<string, int64> b = 1; | |
        map<string, int32> a = 1; | map<string, B> a = 1; | FIELD_KIND_CHANGED M.a.value | FIELD_KIND_CHANGED M.a.value
        map<string, int32> a = 1; | | |
        | message N { enum F { Y = 0; } } | | MESSAGE_REMOVED M.N
        enum F { Y = 0; } | enum G { X = 0; } | |
        message N { int32 a = 1; } | message N { string a = 1; } | FIELD_SCALAR_KIND_CHANGED M.N.a | FIELD_SCALAR_KIND_CHANGED M.N.a
        int32 a = 1; | oneof o { int32 a = 1; int32 b = 2; } | |
        int32 a = 1; int32 b = 2; | oneof o { int32 a = 1; int32 b = 2; } | MULTIPLE_FIELDS_MOVED_TO_ONEOF M.o |
        oneof o { int32 a = 1; } | oneof o { int32 a = 1; int32 b = 2; } | | ONEOF_FIELD_REMOVED M.o.b
        oneof o { int32 a = 1; } oneof p { int32 b = 2; } | oneof q { int32 a = 1; int32 b = 2; } | FIELD_MOVED_TO_EXISTING_ONEOF M.q |
        oneof o { int32 a = 1; } int32 b = 2; | oneof o { int32 a = 1; int32 b = 2; } | FIELD_MOVED_TO_EXISTING_ONEOF M.o | ONEOF_FIELD_REMOVED M.o.b
    ");
}

#[test]
fn packages_and_required_fields_must_stay() {
    check_changes(Protobuf, str::to_owned, "
        package a; message M {} | package b; message M {} | PACKAGE_CHANGED package | PACKAGE_CHANGED package
        message M { optional group G = 1 {} } | message M { message G {} optional G g = 1; } | FIELD_KIND_CHANGED M.g | FIELD_KIND_CHANGED M.g
        message M {} message N {} | message N {} message M {} | |
        message M {} | message M { required int32 a = 1; } | REQUIRED_FIELD_ADDED M.a | REQUIRED_FIELD_REMOVED M.a
        message M { optional string a = 1; } | message M { required string a = 1; } | REQUIRED_FIELD_ADDED M.a |
        message M { required int32 a = 1; } | message M { optional int32 a = 1; } | FIELD_NUMERIC_LABEL_CHANGED M.a | REQUIRED_FIELD_ADDED M.a
        message M { optional int32 a = 1; } | message M { repeated int32 a = 1; } | FIELD_NUMERIC_LABEL_CHANGED M.a | FIELD_NUMERIC_LABEL_CHANGED M.a
    ");
}

#[test]
fn a_reference_may_be_a_descriptor_and_its_changes_count() {
    let with = |address: &str| {
        let chain = [
            ("c", address),
            ("b", "import public 'c';"),
            ("a", "import public 'b';"),
        ];
        parse_with(
            Protobuf,
            "syntax='proto3'; import 'a'; message User { geo.Address home = 1; }",
            &chain,
        )
    };
    let old = with(&compiled(
        "syntax='proto3'; package geo; message Address { int32 zip = 1; Address near = 2; }",
    ));
    let new =
        with("syntax='proto3'; package geo; message Address { string zip = 1; Address near = 2; }");
    assert_eq!(
        findings(&new, &old),
        "FIELD_SCALAR_KIND_CHANGED User.home.zip"
    );
}
