//! Decoding, mostly of what another implementation has encoded.

use apache_avro::types::Value;
use millrace_schemas::Format::{Avro, Json, Protobuf};
use millrace_schemas::{Error, Schema, wire};
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};

use crate::{parse, protobuf};

#[test]
fn only_a_zero_byte_and_an_id_are_a_header() {
    assert_eq!(wire::split(b"\0\0\0\x01\x02ab"), Some((258, &b"ab"[..])));
    for other in [
        &b"\0\0\0\x01"[..],
        b"\x01\0\0\0\x01",
        b"\0\0\0\0\0\0\0\x07",
        b"\0\xff\0\0\0",
    ] {
        assert_eq!(wire::split(other), None);
    }
}

#[test]
fn avro_values_become_plain_json() {
    let logical = |base, name| {
        format!(r#"{{"type":"{base}","logicalType":"{name}","precision":9,"scale":2}}"#)
    };
    let named = |text: &str| text.to_owned();
    let fields = [
        (
            named(r#""long""#),
            Value::Long(i64::MIN),
            "-9223372036854775808",
        ),
        (named(r#""float""#), Value::Float(0.1), "0.1"),
        (
            named(r#""double""#),
            Value::Double(f64::NEG_INFINITY),
            r#""-Infinity""#,
        ),
        (named(r#""boolean""#), Value::Boolean(true), "true"),
        (
            named(r#""string""#),
            Value::String("é\"\n".into()),
            r#""é\"\n""#,
        ),
        (named(r#""bytes""#), Value::Bytes(vec![255, 0]), r#""/wA=""#),
        (
            named(r#"["null","int"]"#),
            Value::Union(1, Box::new(Value::Int(-3))),
            "-3",
        ),
        (
            named(r#"{"type":"enum","name":"E","symbols":["A","B"]}"#),
            Value::Enum(1, "B".into()),
            r#""B""#,
        ),
        (
            named(r#"{"type":"array","items":"null"}"#),
            Value::Array(vec![Value::Null; 2]),
            "[null,null]",
        ),
        (
            named(r#"{"type":"map","values":"int"}"#),
            Value::Map([("k".into(), Value::Int(1))].into()),
            r#"{"k":1}"#,
        ),
        (
            logical("bytes", "decimal"),
            Value::Decimal(apache_avro::Decimal::new([0xff, 0xfb]).unwrap()),
            "-0.05",
        ),
        (logical("int", "date"), Value::Date(-1), r#""1969-12-31""#),
        (
            logical("int", "time-millis"),
            Value::TimeMillis(3_600_001),
            r#""01:00:00.001""#,
        ),
        (
            logical("long", "timestamp-micros"),
            Value::TimestampMicros(-1),
            r#""1969-12-31T23:59:59.999999Z""#,
        ),
        (
            logical("long", "local-timestamp-millis"),
            Value::LocalTimestampMillis(0),
            r#""1970-01-01T00:00:00""#,
        ),
        (
            logical("long", "timestamp-millis"),
            Value::TimestampMillis(i64::MAX),
            "9223372036854775807",
        ),
    ];
    for (declared, value, json) in fields {
        let text = format!(
            r#"{{"type":"record","name":"R","fields":[{{"name":"z","type":{declared}}},{{"name":"a","type":"int"}}]}}"#
        );
        let record = Value::Record(vec![("z".into(), value), ("a".into(), Value::Int(1))]);
        let theirs = apache_avro::Schema::parse_str(&text).unwrap();
        let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&theirs)
            .build()
            .unwrap();
        let payload = writer.write_value_to_vec(record).unwrap();
        let schema = parse(Avro, &text);
        assert_eq!(
            schema.decode(&payload).unwrap(),
            format!(r#"{{"z":{json},"a":1}}"#)
        );
        let cut = schema.decode(&payload[..payload.len() - 1]);
        assert_eq!(
            cut,
            Err(Error::Payload("a: the bytes end inside a value".into()))
        );
        assert!(schema.decode(&[&payload[..], &[0]].concat()).is_err());
    }
    assert_eq!(
        parse(Avro, r#""bytes""#).decode(b"raw").unwrap(),
        r#""cmF3""#
    );
    let sized_block = [3, 4, 2, 4, 0];
    assert_eq!(
        parse(Avro, r#"{"type":"array","items":"int"}"#)
            .decode(&sized_block)
            .unwrap(),
        "[1,2]"
    );
}

const EVERYTHING: &str = r#"syntax = "proto3";
import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
import "google/protobuf/wrappers.proto"; import "google/protobuf/struct.proto";
message All {
  int32 a = 1; sint32 b = 2; uint32 c = 3; fixed32 d = 4; sfixed32 e = 5; int64 f = 6; sint64 g = 7;
  uint64 h = 8; fixed64 i = 9; sfixed64 j = 10; float k = 11; double l = 12; bool m = 13;
  string snake_case = 14; bytes o = 15; E p = 16; repeated sint32 packed = 17; repeated All inner = 18;
  map<int64, All> by_id = 19; map<string, E> by_name = 20; google.protobuf.Timestamp at = 21;
  google.protobuf.Duration long = 22; google.protobuf.Int32Value zero = 23; google.protobuf.Struct any = 24;
  enum E { X = 0; Y = 1; }
}"#;

fn pool_of(schema: &Schema) -> DescriptorPool {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let descriptor = BASE64_STANDARD.decode(schema.serialized()).unwrap();
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_proto(FileDescriptorProto::decode(&descriptor[..]).unwrap())
        .unwrap();
    pool
}

#[test]
fn protobuf_values_become_the_json_of_its_own_mapping() {
    let schema = parse(Protobuf, EVERYTHING);
    let values = r#"a: -1 b: -2 c: 4294967295 d: 4 e: -5 f: -6 g: -7 h: 18446744073709551615 i: 9 j: -10
        k: 0.5 l: nan m: true snake_case: "é" o: "\377" p: Y packed: [1, -1] inner: [{a: 1}, {}]
        by_id { key: -1 value { p: 9 } } by_name { key: "" value: X } at { seconds: 1 nanos: 5000000 }
        long { seconds: -3 } zero {}
        any { fields { key: "k" value { list_value { values: [{null_value: NULL_VALUE}, {string_value: "s"}] } } } }"#;
    let message = DynamicMessage::parse_text_format(
        pool_of(&schema).get_message_by_name("All").unwrap(),
        values,
    )
    .unwrap();
    let options = SerializeOptions::new().use_proto_field_name(true);
    let theirs = message
        .serialize_with_options(serde_json::value::Serializer, &options)
        .unwrap();
    let mine = schema
        .decode(&[vec![0], message.encode_to_vec()].concat())
        .unwrap();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&mine).unwrap(),
        theirs
    );
}

#[test]
fn message_indexes_count_as_descriptors_do_in_every_form() {
    let given = parse(Protobuf, protobuf::ORDER);
    for text in [protobuf::ORDER, given.canonical(), given.normalized()] {
        let schema = Schema::parse(Protobuf, text, &[]).unwrap();
        let decode = |payload: &[u8]| schema.decode(payload);
        assert_eq!(decode(b"\0\x10\0").unwrap(), r#"{"state":"NEW"}"#);
        assert_eq!(decode(b"\x02\x02\x12\x01t").unwrap(), r#"{"tags":["t"]}"#);
        assert_eq!(decode(b"\x04\0\0\x0a\0").unwrap(), r#"{"next":{}}"#);
        assert_eq!(decode(b"\x04\0\x04\x0a\0").unwrap(), "{}");
        assert!(
            decode(b"\x02\x04")
                .unwrap_err()
                .to_string()
                .contains("message indexes")
        );
        assert!(
            decode(b"\0\x1a\x01\x08")
                .unwrap_err()
                .to_string()
                .starts_with("placed_at: ")
        );
    }
}

#[test]
fn groups_extensions_and_confluents_decimal_are_decoded() {
    let payload = b"\0\x23\x08\x01\x24\xa1\x06\x07\0\0\0\0\0\0\0";
    assert_eq!(
        parse(Protobuf, protobuf::OLD_STYLE)
            .decode(payload)
            .unwrap(),
        r#"{"part":[{"n":-1}],"[more]":"7"}"#
    );
    let price = parse(
        Protobuf,
        "import 'confluent/type/decimal.proto'; message P { optional confluent.type.Decimal d = 1; }",
    );
    assert_eq!(
        price.decode(b"\0\x0a\x06\x0a\x02\x04\xd2\x18\x02").unwrap(),
        r#"{"d":12.34}"#
    );
}

#[test]
fn json_is_put_on_one_line() {
    let schema = parse(Json, "{}");
    assert_eq!(
        schema
            .decode(b"{ \"z\": [1.10,\n \"a \\\" b\"], \"a\": {} }")
            .unwrap(),
        r#"{"z":[1.10,"a \" b"],"a":{}}"#
    );
    assert!(matches!(schema.decode(b"{} {}"), Err(Error::Payload(_))));
}
