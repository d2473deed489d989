"""aiokafka, the asyncio client. It has its own protocol code, and eager rebalancing only."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from typing import Any, ParamSpec

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, OffsetAndMetadata, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

from broker import ADDRESS, CODECS, HOUR_AGO_MS, PATIENCE_S, numbered

Fields = dict[str, Any]
Arguments = ParamSpec("Arguments")


def in_a_loop(test: Callable[Arguments, Coroutine[Any, Any, None]]) -> Callable[Arguments, None]:
    """Runs a test in an event loop of its own, which bounds all its waits."""

    @functools.wraps(test)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE_S))

    return run


async def until(condition: Callable[[], Awaitable[bool]]) -> None:
    while not await condition():
        await asyncio.sleep(0.01)


@asynccontextmanager
async def new_admin() -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(bootstrap_servers=ADDRESS)
    try:
        await admin.start()
        yield admin
    finally:
        await admin.close()


async def until_partition_count(admin: AIOKafkaAdminClient, topic: str, count: int) -> None:
    async def has_count() -> bool:
        topics = await admin.describe_topics()
        return sum(len(each["partitions"]) for each in topics if each["topic"] == topic) == count

    await until(has_count)


async def create_topic(name: str, partitions: int = 1, settings: Fields | None = None) -> int:
    """Gives the error code."""
    async with new_admin() as admin:
        reply = await admin.create_topics([NewTopic(name, partitions, 1, topic_configs=settings)])
        await until_partition_count(admin, name, partitions)
        return int(reply.topic_errors[0][1])


async def send(topic: str, records: Sequence[Fields], **settings: object) -> list[int]:
    async with AIOKafkaProducer(bootstrap_servers=ADDRESS, **settings) as producer:
        futures = [await producer.send(topic, **record) for record in records]
        return [sent.offset for sent in await asyncio.gather(*futures)]


def timed(values: Sequence[str]) -> list[Fields]:
    """Records that are 10 ms apart."""
    return [
        {"value": value.encode(), "timestamp_ms": HOUR_AGO_MS + 10 * i}
        for i, value in enumerate(values)
    ]


def new_consumer(topic: str, **settings: object) -> AIOKafkaConsumer:
    return AIOKafkaConsumer(
        topic,
        bootstrap_servers=ADDRESS,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        heartbeat_interval_ms=200,
        fetch_max_wait_ms=100,
        **settings,
    )


def member(topic: str, **settings: object) -> AIOKafkaConsumer:
    """A member of the group that is named after its topic."""
    return new_consumer(topic, group_id=topic, **settings)


async def take(consumer: AIOKafkaConsumer, count: int) -> list[Any]:
    return [await consumer.getone() for _ in range(count)]


async def read(topic: str, count: int) -> list[Any]:
    async with new_consumer(topic) as consumer:
        return await take(consumer, count)


def values(records: Sequence[Any]) -> list[str]:
    return [record.value.decode() for record in records]


async def until_shared(*members: AIOKafkaConsumer) -> None:
    async def is_shared() -> bool:
        shares = [{each.partition for each in member.assignment()} for member in members]
        is_even = {len(share) for share in shares} == {4 // len(members)}
        return is_even and set().union(*shares) == {0, 1, 2, 3}

    await until(is_shared)


@in_a_loop
async def test_keys_headers_nulls_and_timestamps_come_back() -> None:
    await create_topic("fields")
    headers = [("twice", b"1"), ("twice", b"2"), ("null", None)]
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
    assert await send("fields", sent) == [0, 1, 2]
    received = [(r.key, r.value, list(r.headers), r.timestamp) for r in await read("fields", 3)]
    assert received == [tuple(record.values()) for record in sent]


@in_a_loop
async def test_log_append_time_replaces_the_producers_timestamp() -> None:
    await create_topic("append-time", settings={"message.timestamp.type": "LogAppendTime"})
    before_ms = int(time.time() * 1000)
    await send("append-time", timed(["value"]))
    [record] = await read("append-time", 1)
    assert record.timestamp_type == 1
    assert before_ms <= record.timestamp <= time.time() * 1000


@pytest.mark.parametrize("codec", CODECS)
@in_a_loop
async def test_compressed_records_come_back_and_are_found_by_time(codec: str) -> None:
    partition = TopicPartition(f"codec-{codec}", 0)
    await create_topic(partition.topic)
    await send(partition.topic, timed(numbered(0, 200)), compression_type=codec)
    async with new_consumer(partition.topic) as consumer:
        assert values(await take(consumer, 200)) == numbered(0, 200)
        found = await consumer.offsets_for_times({partition: HOUR_AGO_MS + 65})
        assert found[partition].offset == 7
        found = await consumer.offsets_for_times({partition: HOUR_AGO_MS + 1991})
        assert found == {partition: None}
        assert await consumer.end_offsets([partition]) == {partition: 200}


@in_a_loop
async def test_an_idempotent_producers_batches_keep_their_order() -> None:
    await create_topic("idempotent")
    await send("idempotent", timed(numbered(0, 500)), enable_idempotence=True, max_batch_size=2500)
    assert values(await read("idempotent", 500)) == numbered(0, 500)


@in_a_loop
async def test_a_consumer_that_is_behind_deleted_records_starts_at_the_first_that_is_left() -> None:
    partition = TopicPartition("trimmed", 0)
    await create_topic("trimmed")
    await send("trimmed", timed(numbered(0, 10)))
    async with new_admin() as admin:
        assert await admin.delete_records({partition: RecordsToDelete(6)}) == {partition: 6}
    async with new_consumer("trimmed") as consumer:
        consumer.seek(partition, 2)
        assert values(await take(consumer, 4)) == numbered(6, 10)


@in_a_loop
async def test_a_topic_is_created_grown_described_and_deleted() -> None:
    assert await create_topic("admin", 2, {"max.message.bytes": "5000"}) == 0
    assert await create_topic("admin", 2) == errors.TopicAlreadyExistsError.errno
    with pytest.raises(errors.MessageSizeTooLargeError):
        await send("admin", timed(["x" * 5000]))

    async with new_admin() as admin:
        await admin.create_partitions({"admin": NewPartitions(3)})
        await until_partition_count(admin, "admin", 3)

        [reply] = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, "admin")])
        [resource] = reply.to_object()["resources"]
        settings = {e["config_names"]: e["config_value"] for e in resource["config_entries"]}
        assert settings["max.message.bytes"] == "5000"

        await admin.delete_topics(["admin"])
        await until_partition_count(admin, "admin", 0)


@in_a_loop
async def test_a_new_member_carries_on_from_the_committed_offset() -> None:
    committed = {TopicPartition("resume", 0): OffsetAndMetadata(12, "note")}
    await create_topic("resume")
    await send("resume", timed(numbered(0, 20)))
    async with member("resume") as first:
        await take(first, 20)
        await first.commit(committed)
    async with member("resume") as second, new_admin() as admin:
        assert values(await take(second, 8)) == numbered(12, 20)
        assert await admin.list_consumer_group_offsets("resume") == committed


@pytest.mark.parametrize("assignor", [RangePartitionAssignor, RoundRobinPartitionAssignor])
@in_a_loop
async def test_two_members_share_a_topic_until_one_leaves(assignor: type) -> None:
    topic = assignor.__name__
    await create_topic(topic, 4)
    async with member(topic, partition_assignment_strategy=[assignor]) as first:
        await until_shared(first)
        async with member(topic, partition_assignment_strategy=[assignor]) as second:
            await until_shared(first, second)
        await until_shared(first)


@in_a_loop
async def test_a_static_member_restarts_without_a_rebalance() -> None:
    await create_topic("static", 4)
    async with member("static", group_instance_id="staying") as staying:
        await until_shared(staying)
        async with member("static", group_instance_id="restarting") as before:
            await until_shared(staying, before)
        # A rebalance would make a new set.
        held = staying.assignment()
        async with member("static", group_instance_id="restarting") as after:
            await until_shared(staying, after)
            assert staying.assignment() is held


@in_a_loop
async def test_a_group_is_listed_and_described() -> None:
    await create_topic("described", 4)
    async with member("described", client_id="reader") as only, new_admin() as admin:
        await until_shared(only)
        assert ("described", "consumer") in await admin.list_consumer_groups()
        [reply] = await admin.describe_consumer_groups(["described"])
        [group] = reply.to_object()["groups"]
        assert group["state"] == "Stable"
        assert [each["client_id"] for each in group["members"]] == ["reader"]


@in_a_loop
async def test_records_and_offsets_are_committed_or_aborted_together() -> None:
    partition = TopicPartition("atomic", 0)
    await create_topic("atomic")
    async with AIOKafkaProducer(bootstrap_servers=ADDRESS, transactional_id="atomic") as producer:
        for offset, value in enumerate([b"dropped", b"kept", b"dropped too"]):
            await producer.begin_transaction()
            await producer.send_and_wait("atomic", value)
            await producer.send_offsets_to_transaction({partition: offset}, "atomic")
            await (
                producer.commit_transaction if value == b"kept" else producer.abort_transaction
            )()
        # It cannot begin before the last has ended everywhere.
        async with producer.transaction():
            await producer.send_and_wait("atomic", b"last")
    async with member("atomic", isolation_level="read_committed") as consumer:
        assert await consumer.committed(partition) == 1
        consumer.seek(partition, 0)
        assert values(await take(consumer, 2)) == ["kept", "last"]
