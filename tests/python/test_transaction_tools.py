"""Kafka's tools for transactions and features, against three nodes. librdkafka sets each scene."""

import pytest
from confluent_kafka import KafkaException

from broker import PATIENCE_S
from confluent import begin, create_topic, read, send, timed, transactional, values
from kafka_tools import consume, tool


def transactions(options: str) -> list[dict[str, str]]:
    """The rows of the table that it prints."""
    header, *rows = (line.split() for line in tool("TransactionsCommand", options))
    return [dict(zip(header, row, strict=False)) for row in rows]


def test_an_open_transaction_is_listed_described_and_terminated() -> None:
    create_topic("watched")
    send("watched", timed(["before"]))
    producer = transactional("watched")
    begin(producer, "open", "watched")
    send("watched", timed(["after"]))

    [listed] = transactions("list --transactional-id-pattern watch.*")
    assert (listed["TransactionalId"], listed["TransactionState"]) == ("watched", "Ongoing")
    [described] = transactions("describe --transactional-id watched")
    assert described["CoordinatorId"] == listed["Coordinator"]
    assert described["TopicPartitions"] == "watched-0"
    [writer] = transactions("describe-producers --topic watched --partition 0")
    assert writer["ProducerId"] == listed["ProducerId"]
    assert writer["CurrentTransactionStartOffset"] == "1"
    # It is overdue by this measure, but its coordinator knows it.
    assert transactions("find-hanging --topic watched --max-transaction-timeout 0") == []

    tool("TransactionsCommand", "forceTerminateTransaction --transactionalId watched")
    assert values(read("watched", 2)) == ["before", "after"]
    with pytest.raises(KafkaException, match="_FENCED"):
        producer.commit_transaction(PATIENCE_S)


def test_a_transaction_is_aborted_in_one_partition() -> None:
    create_topic("marked")
    producer = transactional("marked")
    begin(producer, "open", "marked")
    send("marked", timed(["after"]))
    tool("TransactionsCommand", "abort --topic marked --partition 0 --start-offset 0")
    assert values(read("marked", 1)) == ["after"]
    producer.abort_transaction(PATIENCE_S)


def test_kafkas_formatter_reads_the_transaction_log() -> None:
    create_topic("logged")
    producer = transactional("logged")
    begin(producer, "value", "logged")
    producer.commit_transaction(PATIENCE_S)
    # It cannot begin before the last has ended.
    begin(producer, "value", "logged")

    ends = tool("GetOffsetShell", "--topic __transaction_state")
    count = sum(int(line.rpartition(":")[2]) for line in ends)
    options = "--formatter org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"
    # The formatter puts nothing between one JSON object and the next.
    records = "".join(consume("__transaction_state", count, options)).split('{"key":')
    own = [record for record in records if '"transactionalId":"logged"' in record]
    for record, status in zip(own[:3], ["Empty", "Ongoing", "PrepareCommit"], strict=True):
        assert f'"transactionStatus":"{status}"' in record
    assert '{"topic":"logged","partitionIds":[0]}' in own[1]
    producer.abort_transaction(PATIENCE_S)


def test_the_features_are_finalized() -> None:
    rows = [line.split() for line in tool("FeatureCommand", "describe")]
    levels = {row[1]: row[row.index("FinalizedVersionLevel:") + 1] for row in rows}
    assert (levels["transaction.version"], levels["group.version"]) == ("2", "1")
