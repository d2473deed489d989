"""kafka-python, which has its own implementation of the protocol."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pytest
from kafka import (
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor

from broker import ADDRESS, CODECS, HOUR_AGO_MS, PATIENCE_S, numbered, until

Fields = dict[str, Any]

ADMIN = KafkaAdminClient(bootstrap_servers=ADDRESS)


def partition_count(topic: str) -> int:
    return sum(len(each["partitions"]) for each in ADMIN.describe_topics() if each["name"] == topic)


def create_topic(name: str, partitions: int = 1, settings: Fields | None = None) -> None:
    topic = {"num_partitions": partitions, "replication_factor": 1, "configs": settings or {}}
    ADMIN.create_topics({name: topic}, wait_for_metadata=True)


def send(topic: str, records: Sequence[Fields], **settings: object) -> list[int]:
    with closing(KafkaProducer(bootstrap_servers=ADDRESS, linger_ms=5, **settings)) as producer:
        futures = [producer.send(topic, **record) for record in records]
        return [future.get(PATIENCE_S).offset for future in futures]


def timed(values: Sequence[str]) -> list[Fields]:
    """Records that are 10 ms apart."""
    return [
        {"value": value.encode(), "timestamp_ms": HOUR_AGO_MS + 10 * i}
        for i, value in enumerate(values)
    ]


def new_consumer(**settings: object) -> KafkaConsumer:
    return KafkaConsumer(
        bootstrap_servers=ADDRESS,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        heartbeat_interval_ms=200,
        fetch_max_wait_ms=100,
        **settings,
    )


def take(consumer: KafkaConsumer, count: int) -> list[Any]:
    taken: list[Any] = []

    def has_all() -> bool:
        for records in consumer.poll(100, count - len(taken)).values():
            taken.extend(records)
        return len(taken) == count

    until(f"{count} records have come", has_all)
    return taken


def read(topic: str, count: int) -> list[Any]:
    with closing(new_consumer()) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        return take(consumer, count)


def subscribe(consumer: KafkaConsumer, topic: str) -> None:
    """If metadata comes after its join, this client rejoins, and can miss that rejoin's end."""
    consumer.subscribe([topic])
    assert consumer.partitions_for_topic(topic)


def values(records: Sequence[Any]) -> list[str]:
    return [record.value.decode() for record in records]


class Member(threading.Thread):
    """A member of the group that is named after its topic. A poll may wait for the others."""

    def __init__(self, topic: str, settings: Fields) -> None:
        super().__init__(daemon=True)
        self.topic, self.settings = topic, settings
        self.held: set[int] = set()
        self.generation = -1
        self.leaving = threading.Event()

    def run(self) -> None:
        with closing(new_consumer(group_id=self.topic, **self.settings)) as consumer:
            subscribe(consumer, self.topic)
            while not self.leaving.is_set():
                consumer.poll(50)
                self.generation = consumer.group_metadata().generation_id
                self.held = {each.partition for each in consumer.assignment()}


@contextmanager
def member(topic: str, **settings: object) -> Iterator[Member]:
    thread = Member(topic, settings)
    thread.start()
    try:
        yield thread
    finally:
        thread.leaving.set()
        thread.join(PATIENCE_S)


def until_shared(*members: Member) -> None:
    def is_shared() -> bool:
        shares = [member.held for member in members]
        is_even = {len(share) for share in shares} == {4 // len(members)}
        return is_even and set().union(*shares) == {0, 1, 2, 3}

    until("the members share the topic", is_shared)


def test_keys_headers_nulls_and_timestamps_come_back() -> None:
    create_topic("fields")
    headers = [("twice", b"1"), ("twice", b"2"), ("empty", b"")]
    sent: list[Fields] = [
        {
            "key": b"\x00\xff",
            "value": b"value",
            "headers": headers,
            "timestamp_ms": HOUR_AGO_MS + 2,
        },
        {"key": None, "value": b"no key", "headers": [], "timestamp_ms": HOUR_AGO_MS},
        {"key": b"no value", "value": None, "headers": [], "timestamp_ms": HOUR_AGO_MS + 1},
    ]
    assert send("fields", sent) == [0, 1, 2]
    received = [(r.key, r.value, r.headers, r.timestamp) for r in read("fields", 3)]
    assert received == [tuple(record.values()) for record in sent]


def test_log_append_time_replaces_the_producers_timestamp() -> None:
    create_topic("append-time", settings={"message.timestamp.type": "LogAppendTime"})
    before_ms = int(time.time() * 1000)
    send("append-time", timed(["value"]))
    [record] = read("append-time", 1)
    assert record.timestamp_type == 1
    assert before_ms <= record.timestamp <= time.time() * 1000


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_records_come_back_and_are_found_by_time(codec: str) -> None:
    partition = TopicPartition(f"codec-{codec}", 0)
    create_topic(partition.topic)
    send(partition.topic, timed(numbered(0, 200)), compression_type=codec)
    assert values(read(partition.topic, 200)) == numbered(0, 200)
    with closing(new_consumer()) as consumer:
        assert consumer.offsets_for_times({partition: HOUR_AGO_MS + 65})[partition].offset == 7
        assert consumer.offsets_for_times({partition: HOUR_AGO_MS + 1991}) == {partition: None}
        assert consumer.end_offsets([partition]) == {partition: 200}


def test_an_idempotent_producers_batches_keep_their_order_and_it_is_described() -> None:
    partition = TopicPartition("idempotent", 0)
    create_topic("idempotent")
    send("idempotent", timed(numbered(0, 500)), enable_idempotence=True, batch_size=2500)
    assert values(read("idempotent", 500)) == numbered(0, 500)
    [producer] = ADMIN.describe_producers([partition])[partition].active_producers
    assert (producer.last_sequence, producer.last_timestamp) == (499, HOUR_AGO_MS + 4990)


@pytest.mark.parametrize("release", [(2, 1), (2, 4), (3, 0)], ids=str)
def test_older_protocol_versions_produce_and_consume_in_a_group(release: tuple[int, int]) -> None:
    topic = "version-{}-{}".format(*release)
    create_topic(topic)
    send(topic, timed(numbered(0, 10)), api_version=release)
    with closing(new_consumer(group_id=topic, api_version=release)) as consumer:
        subscribe(consumer, topic)
        assert values(take(consumer, 10)) == numbered(0, 10)
        consumer.commit()
    assert ADMIN.list_group_offsets(topic)[topic][TopicPartition(topic, 0)].offset == 10


def test_a_topic_is_created_grown_described_and_deleted() -> None:
    create_topic("admin", 2, {"max.message.bytes": "5000"})
    with pytest.raises(errors.TopicAlreadyExistsError):
        create_topic("admin")

    ADMIN.create_partitions({"admin": 3})
    until("it has grown", lambda: partition_count("admin") == 3)
    first = ADMIN.describe_topic_partitions(["admin"], 2)
    last = ADMIN.describe_topic_partitions(["admin"], 2, first["next_cursor"])
    pages = [page["topics"][0]["partitions"] for page in (first, last)]
    assert [[each["partition_index"] for each in page] for page in pages] == [[0, 1], [2]]
    assert last["next_cursor"] is None

    settings = ADMIN.describe_configs([ConfigResource(ConfigResourceType.TOPIC, "admin")])
    assert settings["topic"]["admin"]["max.message.bytes"]["value"] == "5000"

    ADMIN.delete_topics(["admin"])
    until("it is gone", lambda: partition_count("admin") == 0)


def test_a_new_member_carries_on_from_the_committed_offset() -> None:
    partition = TopicPartition("resume", 0)
    create_topic("resume")
    send("resume", timed(numbered(0, 20)))
    with closing(new_consumer(group_id="resume")) as first:
        subscribe(first, "resume")
        take(first, 20)
        first.commit({partition: OffsetAndMetadata(12, "note")})
    assert ADMIN.list_group_offsets("resume")["resume"][partition].metadata == "note"
    with closing(new_consumer(group_id="resume")) as second:
        subscribe(second, "resume")
        assert values(take(second, 8)) == numbered(12, 20)


@pytest.mark.parametrize("assignor", [RangePartitionAssignor, CooperativeStickyAssignor])
def test_two_members_share_a_topic_until_one_leaves(assignor: type) -> None:
    topic = assignor.__name__
    create_topic(topic, 4)
    with member(topic, partition_assignment_strategy=[assignor]) as first:
        until_shared(first)
        with member(topic, partition_assignment_strategy=[assignor]) as second:
            until_shared(first, second)
        until_shared(first)


def test_a_static_member_restarts_without_a_rebalance() -> None:
    create_topic("static", 4)
    with member("static", group_instance_id="staying") as staying:
        until_shared(staying)
        with member("static", group_instance_id="restarting") as before:
            until_shared(staying, before)
        with member("static", group_instance_id="restarting") as after:
            until_shared(staying, after)
            assert (after.held, after.generation) == (before.held, before.generation)


def test_a_group_is_described_and_loses_only_offsets_that_it_does_not_read() -> None:
    used, unused = TopicPartition("described", 0), TopicPartition("unused", 0)
    create_topic("unused")
    create_topic("described", 4)
    # The admin client does not wait for a coordinator that is still to be made.
    with member("described") as only:
        until_shared(only)
    ADMIN.alter_group_offsets("described", dict.fromkeys([used, unused], OffsetAndMetadata(0)))

    with member("described", client_id="reader") as only:
        until_shared(only)
        group = ADMIN.describe_groups(["described"])["described"]
        assert group["group_state"] == "Stable"
        assert [each["client_id"] for each in group["members"]] == ["reader"]
        assert ADMIN.delete_group_offsets("described", [used, unused]) == {
            used: errors.GroupSubscribedToTopicError,
            unused: errors.NoError,
        }
    assert list(ADMIN.list_group_offsets("described")["described"]) == [used]

    assert "described" in [group["group_id"] for group in ADMIN.list_groups()]
    ADMIN.delete_groups(["described"])
    assert "described" not in [group["group_id"] for group in ADMIN.list_groups()]
