//! Avro, Protobuf and JSON Schema: parsing, compatibility and decoding.
