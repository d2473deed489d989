"""What the files of the confluent-kafka suite share."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from broker import ADDRESS, HOUR_AGO_MS, PATIENCE_S, until

Settings = dict[str, Any]

ADMIN = AdminClient({"bootstrap.servers": ADDRESS})


def partition_count(topic: str) -> int:
    found = ADMIN.list_topics(timeout=PATIENCE_S).topics.get(topic)
    return len(found.partitions) if found else 0


def create_topic(name: str, partitions: int = 1, settings: Settings | None = None) -> None:
    ADMIN.create_topics([NewTopic(name, partitions, config=settings or {})])[name].result()
    until(f"{name} is listed", lambda: partition_count(name) == partitions)


def send(topic: str, records: Sequence[Settings], settings: Settings | None = None) -> None:
    errors: list[KafkaError | None] = []
    producer = Producer({"bootstrap.servers": ADDRESS, **(settings or {})})
    for record in records:
        producer.produce(topic, on_delivery=lambda error, _: errors.append(error), **record)
    producer.flush(PATIENCE_S)
    assert errors == [None] * len(records)


def timed(values: Sequence[str]) -> list[Settings]:
    """Records that are 10 ms apart."""
    return [{"value": v, "timestamp": HOUR_AGO_MS + 10 * i} for i, v in enumerate(values)]


def new_consumer(group: str, settings: Settings | None = None) -> Consumer:
    defaults = {
        "bootstrap.servers": ADDRESS,
        "group.id": group,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "check.crcs": True,
    }
    # In the other protocol, the broker sets it.
    if (settings or {}).get("group.protocol") != "consumer":
        defaults["heartbeat.interval.ms"] = 200
    return Consumer({**defaults, **(settings or {})})


def take(consumer: Consumer, count: int) -> list[Message]:
    messages = consumer.consume(count, PATIENCE_S)
    assert [message.error() for message in messages] == [None] * count
    return messages


def read(topic: str, count: int) -> list[Message]:
    with closing(new_consumer("unused")) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return take(consumer, count)


def values(messages: Sequence[Message]) -> list[str]:
    return [(message.value() or b"").decode() for message in messages]


class Member:
    """A member of the group that is named after its topic."""

    def __init__(self, consumer: Consumer, topic: str) -> None:
        self.consumer = consumer
        self.revoked: list[TopicPartition] = []
        consumer.subscribe([topic], on_revoke=lambda _, lost: self.revoked.extend(lost))

    def held(self) -> set[int]:
        self.consumer.poll(0.02)
        return {partition.partition for partition in self.consumer.assignment()}


@contextmanager
def member(topic: str, settings: Settings | None = None) -> Iterator[Member]:
    with closing(new_consumer(topic, settings)) as consumer:
        yield Member(consumer, topic)


def until_each_holds(count: int, *members: Member) -> None:
    until(f"each holds {count}", lambda: {len(member.held()) for member in members} == {count})


def transactional(name: str, timeout_ms: int = 600_000) -> Producer:
    settings: Settings = {"transactional.id": name, "transaction.timeout.ms": timeout_ms}
    producer = Producer({"bootstrap.servers": ADDRESS, **settings})
    producer.init_transactions(PATIENCE_S)
    return producer


def begin(producer: Producer, value: str, *topics: str) -> None:
    """Begins a transaction, and stores the value in each topic."""
    errors: list[KafkaError | None] = []
    producer.begin_transaction()
    for topic in topics:
        # Or librdkafka may take a second to look the topic up.
        producer.list_topics(topic, PATIENCE_S)
        producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
    producer.flush(PATIENCE_S)
    assert errors == [None] * len(topics)
