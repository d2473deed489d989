"""What an example asks of a cluster itself, through librdkafka."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import Consumer, IsolationLevel, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from broker import PATIENCE_S, until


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
        end, stable = (
            future.result().offset
            for level in (IsolationLevel.READ_UNCOMMITTED, IsolationLevel.READ_COMMITTED)
            for future in admin.list_offsets(ask, isolation_level=level).values()
        )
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
        partitions = range(len(self.leaders(topic)))
        records: list[Message] = []
        unfinished = set(partitions)
        settings = {
            "isolation.level": isolation,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
        }
        with self.consumer("unused", settings) as consumer:
            consumer.assign([TopicPartition(topic, partition, 0) for partition in partitions])
            while unfinished:
                message = consumer.poll(PATIENCE_S)
                assert message is not None, f"partitions {unfinished} of {topic} gave nothing"
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    unfinished -= {message.partition()}
                else:
                    records.append(message)
        return sorted(records, key=lambda record: record.partition() or 0)

    def values(self, topic: str, isolation: str = "read_committed") -> list[str]:
        return [(record.value() or b"").decode() for record in self.read(topic, isolation)]
