"""confluent-kafka, which brings a current librdkafka."""

import time
from contextlib import closing

import pytest
from confluent_kafka import (
    OFFSET_END,
    TIMESTAMP_CREATE_TIME,
    TIMESTAMP_LOG_APPEND_TIME,
    ConsumerGroupState,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, ResourceType
from confluent_kafka.cimpl import NewPartitions

from broker import CODECS, HOUR_AGO_MS, PATIENCE_S, numbered, until
from confluent import (
    ADMIN,
    Settings,
    create_topic,
    member,
    new_consumer,
    partition_count,
    read,
    send,
    take,
    timed,
    until_each_holds,
    values,
)


def test_keys_headers_nulls_and_timestamps_come_back() -> None:
    create_topic("fields")
    headers = [("twice", b"1"), ("twice", b"2"), ("null", None)]
    sent: list[Settings] = [
        {"key": b"\x00\xff", "value": b"value", "headers": headers, "timestamp": HOUR_AGO_MS + 2},
        {"key": None, "value": b"no key", "timestamp": HOUR_AGO_MS},
        {"key": b"no value", "value": None, "timestamp": HOUR_AGO_MS + 1},
        {"key": b"", "value": b"", "timestamp": HOUR_AGO_MS + 3},
    ]
    send("fields", sent)
    for record, message in zip(sent, read("fields", len(sent)), strict=True):
        assert message.key() == record["key"]
        assert message.value() == record["value"]
        assert message.headers() == record.get("headers")
        assert message.timestamp() == (TIMESTAMP_CREATE_TIME, record["timestamp"])


def test_log_append_time_replaces_the_producers_timestamp() -> None:
    create_topic("append-time", settings={"message.timestamp.type": "LogAppendTime"})
    before_ms = int(time.time() * 1000)
    send("append-time", timed(["value"]))
    kind, stamped_ms = read("append-time", 1)[0].timestamp()
    assert kind == TIMESTAMP_LOG_APPEND_TIME
    assert before_ms <= stamped_ms <= time.time() * 1000


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_records_come_back_and_are_found_by_time(codec: str) -> None:
    topic = f"codec-{codec}"
    create_topic(topic)
    send(topic, timed(numbered(0, 200)), {"compression.type": codec})
    assert values(read(topic, 200)) == numbered(0, 200)
    with closing(new_consumer("unused")) as consumer:
        for after_ms, offset in (65, 7), (1991, OFFSET_END):
            question = TopicPartition(topic, 0, HOUR_AGO_MS + after_ms)
            assert consumer.offsets_for_times([question], PATIENCE_S)[0].offset == offset
        assert consumer.get_watermark_offsets(TopicPartition(topic, 0), PATIENCE_S) == (0, 200)


def test_an_idempotent_producers_pipelined_batches_keep_their_order() -> None:
    create_topic("idempotent")
    settings = {"enable.idempotence": True, "batch.num.messages": 5}
    send("idempotent", timed(numbered(0, 1000)), settings)
    assert values(read("idempotent", 1000)) == numbered(0, 1000)


def test_a_topic_is_created_grown_described_and_deleted() -> None:
    create_topic("admin", 2, {"max.message.bytes": "5000"})
    with pytest.raises(KafkaException, match="TOPIC_ALREADY_EXISTS"):
        create_topic("admin")

    ADMIN.create_partitions([NewPartitions("admin", 3)])["admin"].result()
    until("it has grown", lambda: partition_count("admin") == 3)

    resource = ConfigResource(ResourceType.TOPIC, "admin")
    settings = ADMIN.describe_configs([resource])[resource].result()
    assert settings["max.message.bytes"].value == "5000"
    assert settings["message.timestamp.type"].is_default

    ADMIN.delete_topics(["admin"])["admin"].result()
    until("it is gone", lambda: partition_count("admin") == 0)


def test_a_new_member_carries_on_from_the_committed_offset() -> None:
    create_topic("resume")
    send("resume", timed(numbered(0, 20)))
    with member("resume") as first:
        first.consumer.commit(message=take(first.consumer, 20)[11], asynchronous=False)
    with member("resume") as second:
        assert values(take(second.consumer, 8)) == numbered(12, 20)


@pytest.mark.parametrize(("assignor", "revoked"), [("range", 4), ("cooperative-sticky", 2)])
def test_two_members_share_a_topic_until_one_leaves(assignor: str, revoked: int) -> None:
    create_topic(assignor, 4)
    settings = {"partition.assignment.strategy": assignor}
    with member(assignor, settings) as first:
        until_each_holds(4, first)
        with member(assignor, settings) as second:
            until_each_holds(2, first, second)
            assert first.held() | second.held() == {0, 1, 2, 3}
            assert len(first.revoked) == revoked
        until_each_holds(4, first)


def test_a_static_member_restarts_without_a_rebalance() -> None:
    create_topic("static", 4)
    with member("static", {"group.instance.id": "staying"}) as staying:
        until_each_holds(4, staying)
        with member("static", {"group.instance.id": "restarting"}) as before:
            until_each_holds(2, staying, before)
            held = before.held()
        staying.revoked.clear()
        with member("static", {"group.instance.id": "restarting"}) as after:
            until_each_holds(2, staying, after)
            assert after.held() == held
            assert staying.revoked == []


def test_a_group_is_listed_and_described() -> None:
    create_topic("described")
    with member("described", {"client.id": "reader"}) as only:
        until_each_holds(1, only)
        listed = ADMIN.list_consumer_groups().result().valid
        assert "described" in [group.group_id for group in listed]

        group = ADMIN.describe_consumer_groups(["described"])["described"].result()
        assert group.state == ConsumerGroupState.STABLE
        [described] = group.members
        assert described.client_id == "reader"
        assert described.assignment.topic_partitions == [TopicPartition("described", 0)]
