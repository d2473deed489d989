"""confluent-kafka's serializers and registry client, on the nodes of xtask's compat/registry.rs."""

import json
import os
from collections.abc import Callable
from contextlib import closing
from typing import Any

import pytest
from confluent_kafka import Message, TopicPartition
from confluent_kafka.schema_registry import (
    Metadata,
    MetadataProperties,
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    SchemaRegistryError,
    header_schema_id_serializer,
    record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.timestamp_pb2 import DESCRIPTOR as TIMESTAMP_FILE

from confluent import Settings, create_topic, new_consumer, send, take
from secured import SECRETS, by_sasl

URLS = os.environ["REGISTRIES"].split(",")
ADA = {"name": "Ada", "address": {"city": "London"}}

# Given the registry of the producer and that of the consumer, and a prefix for its own subjects.
Serde = tuple[Callable[..., Any], Callable[..., Any], Any]
MakeSerde = Callable[[SchemaRegistryClient, SchemaRegistryClient, str], Serde]


def registry(node: int) -> SchemaRegistryClient:
    """A new client, which has nothing cached."""
    return SchemaRegistryClient({"url": URLS[node]})


def secured(login: Settings) -> SchemaRegistryClient:
    url = os.environ["SECURED_REGISTRY"]
    return SchemaRegistryClient({"url": url, "ssl.ca.location": str(SECRETS / "ca.pem"), **login})


def bearer(token: str) -> Settings:
    return {
        "bearer.auth.credentials.source": "STATIC_TOKEN",
        "bearer.auth.token": (SECRETS / token).read_text(),
        "bearer.auth.logical.cluster": "unused",
    }


def record(name: str, /, **fields: object) -> str:
    listed = [f if isinstance(f, dict) else {"type": f} for f in fields.values()]
    named = [{"name": key, **field} for key, field in zip(fields, listed, strict=True)]
    return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": named})


def avro(writer: SchemaRegistryClient, reader: SchemaRegistryClient, prefix: str) -> Serde:
    writer.register_schema(f"{prefix}address.avsc", Schema(record("Address", city="string")))
    reference = SchemaReference("shop.Address", f"{prefix}address.avsc", 1)
    schema = Schema(record("Person", name="string", address="shop.Address"), "AVRO", [reference])
    return AvroSerializer(writer, schema), AvroDeserializer(reader), ADA


def json_schema(writer: SchemaRegistryClient, reader: SchemaRegistryClient, prefix: str) -> Serde:
    address = {"type": "object", "properties": {"city": {"type": "string"}}}
    writer.register_schema(f"{prefix}address.json", Schema(json.dumps(address), "JSON"))
    properties = {"name": {"type": "string"}, "address": {"$ref": "address.json"}}
    text = json.dumps({"title": "Person", "type": "object", "properties": properties})
    schema = Schema(text, "JSON", [SchemaReference("address.json", f"{prefix}address.json", 1)])
    deserializer = JSONDeserializer(None, schema_registry_client=reader)
    return JSONSerializer(schema, writer), deserializer, ADA


def protobuf(writer: SchemaRegistryClient, reader: SchemaRegistryClient, prefix: str) -> Serde:
    """The serializer registers the imported file by itself. The message is not the file's first."""
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(TIMESTAMP_FILE.serialized_pb)
    for file in [
        f"""name: "{prefix}address.proto" package: "shop" syntax: "proto3"
        message_type {{ name: "Address"
            field {{ name: "city" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }} }}""",
        f"""name: "person.proto" package: "shop" syntax: "proto3"
        dependency: ["{prefix}address.proto", "google/protobuf/timestamp.proto"]
        message_type {{ name: "Nothing" }}
        message_type {{ name: "Person"
            field {{ name: "name" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }}
            field {{ name: "address" number: 2 label: LABEL_OPTIONAL type: TYPE_MESSAGE
                type_name: ".shop.Address" }}
            field {{ name: "born" number: 3 label: LABEL_OPTIONAL type: TYPE_MESSAGE
                type_name: ".google.protobuf.Timestamp" }} }}""",
    ]:
        pool.Add(text_format.Parse(file, descriptor_pb2.FileDescriptorProto()))
    person: Any = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Person"))
    deserializer = ProtobufDeserializer(person, {}, reader)
    return ProtobufSerializer(person, writer), deserializer, person(**ADA, born={"seconds": 7})


def carry(topic: str, serde: Serde, login: Settings | None = None) -> Message:
    """Produces the value, and checks what a consumer makes of it."""
    serialize, deserialize, value = serde
    context = SerializationContext(topic, MessageField.VALUE, [])
    send(topic, [{"value": serialize(value, context), "headers": context.headers}], login)
    with closing(new_consumer("alice-unused", login)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        (message,) = take(consumer, 1)
    context = SerializationContext(topic, MessageField.VALUE, message.headers())
    assert deserialize(message.value(), context) == value
    return message


def refusal(call: Callable[[], object]) -> tuple[int, int]:
    with pytest.raises(SchemaRegistryError) as caught:
        call()
    return caught.value.http_status_code, caught.value.error_code


@pytest.mark.parametrize("make", [avro, json_schema, protobuf])
def test_a_record_with_references_is_written_through_one_node_and_read_through_another(
    make: MakeSerde,
) -> None:
    topic = f"py-{make.__name__}"
    create_topic(topic)
    message = carry(topic, make(registry(0), registry(1), "py-"))
    latest = registry(2).get_latest_version(f"{topic}-value")
    assert (latest.version, len(latest.schema.references or [])) == (1, 1)
    assert (message.value() or b"")[:5] == b"\0" + (latest.schema_id or 0).to_bytes(4)
    # Another producer of the same schema adds no version.
    serialize, _, value = make(registry(2), registry(2), "py-")
    assert serialize(value, SerializationContext(topic, MessageField.VALUE)) == message.value()


@pytest.mark.parametrize(
    ("make", "login"),
    [
        (avro, {"basic.auth.user.info": "alice:alice-secret"}),
        (json_schema, bearer("alice.token")),
        (protobuf, {"ssl.certificate.location": str(SECRETS / "alice.pem")}),
    ],
    ids=["password", "token", "certificate"],
)
def test_the_rights_to_a_topic_are_enough_with_tls_and_a_login(
    make: MakeSerde, login: Settings
) -> None:
    client = secured(login)
    kafka = {**by_sasl("PLAIN"), "bootstrap.servers": os.environ["SECURED_BROKERS"]}
    carry(f"alice-{make.__name__}", make(client, secured(login), "alice-"), kafka)
    assert refusal(lambda: client.register_schema("bob-value", Schema('"int"'))) == (403, 40301)


def test_a_stranger_is_refused() -> None:
    for login in [{}, {"basic.auth.user.info": "alice:wrong-secret"}, bearer("expired.token")]:
        assert refusal(secured(login).get_subjects) == (401, 40101)


def test_a_schema_may_be_named_by_its_guid_and_its_subject_after_the_record() -> None:
    create_topic("py-guid")
    named = {"subject.name.strategy": record_subject_name_strategy}
    settings = {**named, "schema.id.serializer": header_schema_id_serializer}
    serializer = AvroSerializer(registry(0), record("Tick", s="string"), conf=settings)
    deserializer = AvroDeserializer(registry(1), conf=named)
    message = carry("py-guid", (serializer, deserializer, {"s": "no header"}))
    assert message.value() == b"\x12no header"
    assert registry(2).get_versions("shop.Tick") == [1]


def test_a_schema_evolves_only_as_its_level_allows() -> None:
    client, subject = registry(0), "py-evolving-value"
    first, added = record("E", a="int"), record("E", a="int", b={"type": "int", "default": 7})
    context = SerializationContext("py-evolving", MessageField.VALUE)
    old = AvroSerializer(client, first)({"a": 1}, context)
    strict = Schema(record("E", a="int", colour="string"))
    assert not client.test_compatibility(subject, strict)
    with pytest.raises(SchemaRegistryError, match=r"colour.*HTTP status code 409"):
        client.register_schema(subject, strict)

    looking = {"auto.register.schemas": False}
    unknown = AvroSerializer(registry(1), added, conf=looking)
    assert refusal(lambda: unknown({"a": 1}, context)) == (404, 40403)
    assert client.test_compatibility_all_versions(subject, Schema(added))
    client.register_schema(subject, Schema(added))
    latest = AvroDeserializer(registry(2), conf={"use.latest.version": True})
    assert latest(old, context) == {"a": 1, "b": 7}

    client.set_compatibility(subject, "none")
    assert registry(1).get_compatibility(subject) == "NONE"
    client.register_schema(subject, strict)
    assert client.delete_version(subject, 1) == 1
    assert AvroDeserializer(registry(1))(old, context) == {"a": 1}
    assert client.delete_subject(subject) == [2, 3]
    assert client.delete_subject(subject, permanent=True) == [1, 2, 3]
    assert refusal(lambda: AvroDeserializer(registry(1))(old, context)) == (404, 40403)


def test_metadata_picks_a_version_and_a_context_has_its_own_ids() -> None:
    client = SchemaRegistryClient({"url": f"{URLS[0]}/contexts/.py"})
    for major in "12":
        metadata = Metadata(None, MetadataProperties({"major": major}), None)
        schema = Schema(record("M", a="int"), metadata=metadata)
        assert client.register_schema("marked", schema) == int(major)
    found = client.get_latest_with_metadata("marked", {"major": "1"})
    assert (found.subject, found.version) == (":.py:marked", 1)
    assert ".py" in registry(1).get_contexts()
    assert client.update_mode("marked", "READONLY") == "READONLY"
    assert refusal(lambda: client.delete_subject("marked")) == (422, 42205)
    assert client.delete_mode("marked") == "READONLY"
    assert registry(2).get_global_mode() == "READWRITE"
