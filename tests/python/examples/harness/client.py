"""What an example asks of a cluster itself, through librdkafka."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from broker import PATIENCE_S, until

# A partition ends at a fetch that finds nothing, so that must not wait for the next record.
TO_THE_END = {"enable.partition.eof": True, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 2}


class Client:
    def __init__(self, address: str) -> None:
        self.address = address
        self.settings: dict[str, Any] = {
            "bootstrap.servers": address,
            # It would report each attempt to reach a node that the example has killed.
            "log_level": 2,
            "reconnect.backoff.max.ms": 500,
        }

    def admin(self) -> AdminClient:
        """Keep it in a variable until its futures have their results."""
        return AdminClient(self.settings)

    def create_topic(self, name: str, partitions: int, settings: Mapping[str, str] = {}) -> None:
        admin = self.admin()
        admin.create_topics([NewTopic(name, partitions, config=dict(settings))])[name].result()
        until(f"{name} has leaders", lambda: sum(n > 0 for n in self.leaders(name)) == partitions)

    def delete_topics(self, *names: str) -> None:
        admin = self.admin()
        for deleted in admin.delete_topics(list(names)).values():
            deleted.result()
        until("the topics are gone", lambda: not any(map(self.leaders, names)))

    def configure(self, topic: str, key: str, value: str) -> None:
        entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        admin = self.admin()
        admin.incremental_alter_configs([resource])[resource].result()

    def own_settings(self, topic: str) -> dict[str, str]:
        admin, resource = self.admin(), ConfigResource(ResourceType.TOPIC, topic)
        entries = admin.describe_configs([resource])[resource].result().values()
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        return {entry.name: entry.value for entry in entries if entry.source == own}

    def leaders(self, topic: str) -> list[int]:
        """The node that leads each partition, or -1. A topic that does not exist has none."""
        found = self.admin().list_topics(timeout=PATIENCE_S).topics.get(topic)
        return [each.leader for _, each in sorted(found.partitions.items())] if found else []

    def coordinator(self, group: str) -> int:
        admin = self.admin()
        return int(admin.describe_consumer_groups([group])[group].result().coordinator.id)

    def in_transaction(self, topic: str) -> bool:
        """Whether an open transaction has records in the topic's first partition."""
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        admin, ask = self.admin(), {TopicPartition(topic, 0): latest}
        levels = (IsolationLevel.READ_UNCOMMITTED, IsolationLevel.READ_COMMITTED)
        try:
            end, stable = (
                future.result().offset
                for level in levels
                for future in admin.list_offsets(ask, isolation_level=level).values()
            )
        except KafkaException:
            # Its leader is changing, and librdkafka does not ask again.
            return False
        return bool(stable < end)

    @contextmanager
    def producer(self) -> Iterator[Producer]:
        """An idempotent producer. When the block ends, all that it was given has been stored."""
        errors: list[KafkaError] = []

        def delivered(error: KafkaError | None, _: Message) -> None:
            if error:
                errors.append(error)

        producer = Producer({**self.settings, "enable.idempotence": True, "on_delivery": delivered})
        yield producer
        unsent = producer.flush(PATIENCE_S)
        assert (unsent, errors) == (0, []), f"{unsent} records unsent, and errors: {errors[:3]}"

    def consumer(self, group: str, settings: Mapping[str, Any] = {}) -> closing[Consumer]:
        own = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        return closing(Consumer({**self.settings, **own, **settings}))

    def read(self, topic: str, isolation: str = "read_committed") -> list[Message]:
        """All that a topic has now, one partition after another."""
        count = len(self.leaders(topic))
        with self.consumer("unused", {**TO_THE_END, "isolation.level": isolation}) as consumer:
            consumer.assign([TopicPartition(topic, partition, 0) for partition in range(count)])
            return sorted(drain(consumer, count), key=lambda record: record.partition() or 0)

    def values(self, topic: str, isolation: str = "read_committed") -> list[str]:
        return texts(self.read(topic, isolation))

    def consume(self, group: str, topic: str) -> list[str]:
        """Joins a group, reads from its offsets to the end, commits that, and leaves."""
        with self.consumer(group, TO_THE_END) as consumer:
            consumer.subscribe([topic])
            records = drain(consumer, len(self.leaders(topic)))
            if records:
                consumer.commit(asynchronous=False)
            return texts(records)

    def offsets(self, group: str) -> dict[int | None, int]:
        """What a group that reads one topic has committed, by partition."""
        admin = self.admin()
        asked = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        return {each.partition: each.offset for each in asked[group].result().topic_partitions}


def drain(consumer: Consumer, partitions: int) -> list[Message]:
    records: list[Message] = []
    finished: set[int | None] = set()
    while len(finished) < partitions:
        message = consumer.poll(PATIENCE_S)
        assert message is not None, (
            f"only {len(finished)} of {partitions} partitions came to an end"
        )
        if error := message.error():
            assert error.code() == KafkaError._PARTITION_EOF, error
            finished.add(message.partition())
        else:
            records.append(message)
    return records


def texts(records: list[Message]) -> list[str]:
    return [(record.value() or b"").decode() for record in records]
