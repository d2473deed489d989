"""librdkafka's transactions, which have one epoch for all of a producer's."""

from contextlib import closing

import pytest
from confluent_kafka import (
    OFFSET_INVALID,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec

from broker import PATIENCE_S, until
from confluent import (
    ADMIN,
    begin,
    create_topic,
    member,
    new_consumer,
    send,
    take,
    timed,
    transactional,
    values,
)


def stable_offset(topic: str) -> int:
    asked = {TopicPartition(topic, 0): OffsetSpec.latest()}  # type: ignore[no-untyped-call]
    [answer] = ADMIN.list_offsets(asked, isolation_level=IsolationLevel.READ_COMMITTED).values()
    return int(answer.result().offset)


def read_all(topic: str, stable: int, isolation: str = "read_committed") -> list[str]:
    """All that can be read once the last stable offset is `stable`, which markers count in."""
    until(f"it is stable up to {stable}", lambda: stable_offset(topic) == stable)
    settings = {"isolation.level": isolation, "enable.partition.eof": True}
    with closing(new_consumer("unused", settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        messages = []
        while (message := consumer.poll(PATIENCE_S)) is not None and not message.error():
            messages.append(message)
        assert message is not None
        assert message.error() == KafkaError._PARTITION_EOF
        return values(messages)


def test_commits_show_in_every_partition_and_aborts_in_none() -> None:
    topics = ["atomic", "atomic-too"]
    for topic in topics:
        create_topic(topic)
    producer = transactional("atomic")
    for value in "kept", "dropped", "kept too":
        begin(producer, value, *topics)
        end = producer.abort_transaction if value == "dropped" else producer.commit_transaction
        end(PATIENCE_S)
    for topic in topics:
        assert read_all(topic, 6) == ["kept", "kept too"]
    assert read_all("atomic", 6, "read_uncommitted") == ["kept", "dropped", "kept too"]


def test_an_open_transaction_holds_back_what_follows_it() -> None:
    create_topic("held")
    send("held", timed(["before"]))
    producer = transactional("held")
    begin(producer, "open", "held")
    send("held", timed(["after"]))
    assert read_all("held", 1) == ["before"]
    producer.commit_transaction(PATIENCE_S)
    assert read_all("held", 4) == ["before", "open", "after"]


def test_a_successor_fences_a_producer_and_aborts_its_transaction() -> None:
    create_topic("succession")
    earlier = transactional("succession")
    begin(earlier, "earlier", "succession")
    later = transactional("succession")
    begin(later, "later", "succession")
    with pytest.raises(KafkaException, match="_FENCED"):
        earlier.commit_transaction(PATIENCE_S)
    later.commit_transaction(PATIENCE_S)
    assert read_all("succession", 4) == ["later"]


def test_an_overdue_transaction_is_aborted_and_cannot_commit() -> None:
    create_topic("overdue")
    producer = transactional("overdue", timeout_ms=3000)
    begin(producer, "value", "overdue")
    assert read_all("overdue", 2) == []
    with pytest.raises(KafkaException, match="_FENCED"):
        producer.commit_transaction(PATIENCE_S)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_offsets_are_committed_with_their_transaction(protocol: str) -> None:
    name, output = f"copy-{protocol}", f"copy-{protocol}-output"
    create_topic(name)
    create_topic(output)
    send(name, timed(["value"]))
    producer = transactional(name)
    with member(name, {"group.protocol": protocol}) as copier:
        consumer = copier.consumer
        [value] = values(take(consumer, 1))
        ends = (producer.abort_transaction, OFFSET_INVALID), (producer.commit_transaction, 1)
        for end, offset in ends:
            begin(producer, value, output)
            producer.send_offsets_to_transaction(
                [TopicPartition(name, 0, 1)], consumer.consumer_group_metadata(), PATIENCE_S
            )
            end(PATIENCE_S)
            [committed] = consumer.committed([TopicPartition(name, 0)], PATIENCE_S)
            assert (committed.error, committed.offset) == (None, offset)
    assert read_all(output, 4) == ["value"]
