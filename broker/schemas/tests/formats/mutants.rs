//! Seeded changes to good schemas and payloads. None may panic, and whatever is still a schema must
//! keep its forms and read itself. `SCHEMA_SEEDS=100000` runs more of them.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use millrace_schemas::Format::{self, Avro, Json, Protobuf};
use millrace_schemas::Schema;

use crate::{avro, findings, parse, protobuf};

const OBJECT: &str = r##"{"$id":"http://a/b","type":["object","null"],"required":["a"],"properties":{
    "a":{"$ref":"#/definitions/d"},"b":{"items":[{"multipleOf":0.5},{"$ref":"#"}],"additionalItems":false},
    "c":{"oneOf":[{"const":1},{"not":{"$ref":"#x"}}]}},"patternProperties":{"^[a-c]+$":{"maxLength":3}},
    "definitions":{"d":{"$id":"#x","if":{"enum":[1,2]},"then":{"allOf":[true,{"$ref":"b#/properties/c"}]}}}}"##;

pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SCHEMA_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

/// Drops, repeats or swaps in a few words, numbers or marks.
fn reworded(text: &str, rng: &mut Rng) -> String {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || *byte > 127;
    let mut words = Vec::from_iter(text.as_bytes().chunk_by(|a, b| in_word(a) && in_word(b)));
    for _ in 0..rng.usize(1..3) {
        let (at, other) = (rng.usize(..words.len()), words[rng.usize(..words.len())]);
        let alike = (at..words.len()).find(|&at| in_word(&words[at][0]) == in_word(&other[0]));
        match rng.u8(..5) {
            0 => _ = words.remove(at),
            1 => words.insert(at, other),
            _ => words[alike.unwrap_or(at)] = other,
        }
    }
    String::from_utf8(words.concat()).unwrap()
}

fn flipped(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..bytes.len());
        // A wide character finds code that cuts a string by bytes.
        if rng.u8(..4) == 0 && at + 2 <= bytes.len() {
            bytes[at..at + 2].copy_from_slice("é".as_bytes());
            continue;
        }
        bytes[at] = if rng.bool() {
            rng.u8(..)
        } else {
            bytes[at] ^ 1 << rng.u8(..8)
        };
    }
    bytes
}

fn survive(format: Format, original: &str, change: impl Fn(&mut Rng) -> String) {
    let (original, mut taken) = (parse(format, original), 0);
    for seed in seeds(40) {
        let rng = &mut Rng::with_seed(seed);
        let text = change(rng);
        if Schema::parse(format, &text, &[]).is_err() {
            continue;
        }
        taken += 1;
        let schema = parse(format, &text);
        assert_eq!(findings(&schema, &schema), "", "{text}");
        _ = (schema.can_read(&original), original.can_read(&schema));
        for _ in 0..50 {
            let noise = Vec::from_iter((0..rng.usize(..16)).map(|_| rng.u8(..) >> rng.u8(..8)));
            if let Ok(json) = schema.decode_within(&noise, 4096) {
                serde_json::from_str::<serde::de::IgnoredAny>(&json).expect(&json);
            }
        }
    }
    assert!(taken >= 3, "only {taken} mutants were schemas");
}

#[test]
fn mutants_of_json_texts_survive() {
    survive(Avro, avro::ORDER, |rng| reworded(avro::ORDER, rng));
    survive(Json, OBJECT, |rng| reworded(OBJECT, rng));
}

#[test]
fn mutants_of_proto_texts_survive() {
    for text in [protobuf::OLD_STYLE, protobuf::ORDER] {
        survive(Protobuf, text, |rng| reworded(text, rng));
    }
}

#[test]
fn mutants_of_descriptors_survive() {
    for text in [protobuf::OLD_STYLE, protobuf::ORDER] {
        let descriptor = BASE64_STANDARD
            .decode(parse(Protobuf, text).serialized())
            .unwrap();
        survive(Protobuf, text, |rng| {
            BASE64_STANDARD.encode(flipped(&descriptor, rng))
        });
    }
}
