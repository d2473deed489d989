//! Verdicts on seeded schemas, against implementations that share no code with the comparisons.

use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use fastrand::Rng;
use millrace_schemas::{Format, Schema};
use serde_json::{Value, json};

use crate::mutants::seeds;

/// Makes the same choices for both schemas of a pair, apart from a few.
struct Chooser {
    shared: Rng,
    own: Rng,
}

impl Chooser {
    fn pair(seed: u64, make: fn(&mut Chooser, u32) -> Value) -> [Value; 2] {
        [1, 2].map(|side| {
            make(
                &mut Chooser {
                    shared: Rng::with_seed(seed),
                    own: Rng::with_seed(seed * 3 + side),
                },
                0,
            )
        })
    }

    fn below(&mut self, count: usize) -> usize {
        let usual = self.shared.usize(..count);
        if self.own.u8(..12) == 0 {
            self.own.usize(..count)
        } else {
            usual
        }
    }

    /// A part, whose choices do not shift those that follow it.
    fn part(&mut self, make: fn(&mut Chooser, u32) -> Value, depth: u32) -> Value {
        make(
            &mut Chooser {
                shared: self.shared.fork(),
                own: self.own.fork(),
            },
            depth + 1,
        )
    }
}

fn json_schema(choose: &mut Chooser, depth: u32) -> Value {
    let [a, b] = [(); 2].map(|()| {
        if depth < 2 {
            choose.part(json_schema, depth)
        } else {
            json!(choose.below(2) == 0)
        }
    });
    let n = choose.below(3);
    match choose.below(15) {
        0 => json!({"type": (["integer", "number", "null"][n]), "maximum": choose.below(3)}),
        1 => json!({"type": "string", "minLength": n}),
        2 => json!({"enum": [n, "a"]}),
        3 => json!({"anyOf": [a, b]}),
        4 => json!({"allOf": [a, b]}),
        5 => json!({"not": a}),
        6 => json!({"type": "array", "items": vec![a; n + 1], "additionalItems": b}),
        7 => json!({"type": "object", "patternProperties": {"^b": a}, "additionalProperties": b}),
        8 => {
            let patterns =
                json!({(["^a", "^b", "[ab]"][n]): a, (["^c", "^b"][choose.below(2)]): b});
            json!({"type": "object", "properties": {"a": b}, "patternProperties": patterns, "additionalProperties": false})
        }
        // Its branches never overlap, as a comparison does not look for that.
        9 => {
            json!({"oneOf": [{"type": (["null", "string", "number"][n])}, {"type": "array", "items": a}]})
        }
        10 | 11 => {
            let part = json!({"type": "object", "properties": {(["a", "b", "c"][n]): a}});
            let own = json!({(["a", "b", "d"][choose.below(3)]): b});
            let (keyword, other) = (
                ["allOf", "anyOf"][choose.below(2)],
                json!({"type": "object"}),
            );
            json!({"type": "object", keyword: [part, other], "properties": own, "unevaluatedProperties": false})
        }
        12 => {
            let (part, own) = (
                json!({"type": "array", "items": vec![a; n + 1]}),
                vec![b; choose.below(3) + 1],
            );
            json!({"type": "array", "allOf": [part], "items": own, "unevaluatedItems": false})
        }
        _ => {
            let required = &["a", "c"][..choose.below(2)];
            json!({"type": "object", "properties": {(["a", "c", "d"][n]): a}, "additionalProperties": b, "required": required})
        }
    }
}

fn instance(rng: &mut Rng, depth: u32) -> Value {
    match rng.u8(..if depth < 2 { 7 } else { 4 }) {
        0 => Value::Null,
        1 => json!(rng.u8(..4)),
        2 => json!(0.5),
        3 => json!("a".repeat(rng.usize(..3))),
        4 => (0..rng.u8(..4)).map(|_| instance(rng, depth + 1)).collect(),
        _ => (0..rng.u8(..3))
            .map(|_| (rng.char('a'..='d').to_string(), instance(rng, depth + 1)))
            .collect(),
    }
}

fn can_read(format: Format, [reader, writer]: &[Value; 2]) -> bool {
    let parse = |value: &Value| Schema::parse(format, &value.to_string(), &[]).unwrap();
    parse(reader).can_read(&parse(writer)).is_empty()
}

#[test]
fn a_json_reader_that_passes_takes_whatever_the_writer_does() {
    let rng = &mut Rng::with_seed(1);
    let instances = Vec::from_iter((0..300).map(|_| instance(rng, 0)));
    let mut passed = 0;
    for seed in seeds(800) {
        let pair = Chooser::pair(seed, json_schema);
        if pair[0] != pair[1] && can_read(Format::Json, &pair) {
            passed += 1;
            let [reader, writer] = pair
                .each_ref()
                .map(|schema| jsonschema::draft201909::new(schema).unwrap());
            let lost = instances
                .iter()
                .find(|value| writer.is_valid(value) && !reader.is_valid(value));
            assert_eq!(lost, None, "{} does not read {}", pair[0], pair[1]);
        }
    }
    assert!(passed > 20, "{passed}");
}

fn avro_schema(choose: &mut Chooser, depth: u32) -> Value {
    let name = format!("T{}", choose.shared.u64(..));
    let [a, b] = [(); 2].map(|()| {
        if depth < 2 {
            choose.part(avro_schema, depth)
        } else {
            json!("int")
        }
    });
    let n = choose.below(3);
    match choose.below(8) {
        0 => json!((["int", "long", "double"][n])),
        1 => json!((["string", "bytes", "float"][n])),
        2 => json!({"type": "enum", "name": name, "symbols": (["A", "B", "C"][..=n])}),
        3 => json!({"type": "array", "items": a}),
        4 if !a.is_array() => json!(["null", a]),
        5 => {
            json!({"type": "record", "name": name, "fields": [{"name": (["a", "b", "c"][n]), "type": ["null", "int"], "default": null}]})
        }
        _ => {
            json!({"type": "record", "name": name, "fields": [{"name": (["a", "b", "c"][n]), "type": a}, {"name": "z", "type": b}]})
        }
    }
}

#[test]
fn avro_verdicts_agree_with_the_apache_crate() {
    let mut counts = [0; 2];
    for seed in seeds(300) {
        let pair = Chooser::pair(seed, avro_schema);
        let [reader, writer] = pair
            .each_ref()
            .map(|schema| apache_avro::Schema::parse_str(&schema.to_string()).unwrap());
        let theirs = matches!(
            SchemaCompatibility::can_read(&writer, &reader),
            Ok(Compatibility::Full)
        );
        assert_eq!(
            can_read(Format::Avro, &pair),
            theirs,
            "{} reading {}",
            pair[0],
            pair[1]
        );
        counts[usize::from(theirs)] += 1;
    }
    assert!(counts.iter().all(|count| *count > 20), "{counts:?}");
}
