"""Kafka's own command-line tools."""

import pytest

from broker import CODECS, numbered
from kafka_tools import consume, groups, produce, tool, topics


def test_a_topic_is_created_grown_described_and_deleted() -> None:
    topics("--create --topic admin --partitions 2 --config max.message.bytes=5000")
    topics("--alter --topic admin --partitions 3")
    summary, *partitions = topics("--describe --topic admin")
    assert "PartitionCount: 3" in summary
    assert "max.message.bytes=5000" in summary
    assert len(partitions) == 3

    topics("--delete --topic admin")
    assert "admin" not in topics("--list")


def test_keys_headers_and_nulls_come_back() -> None:
    lines = ["a:1,b:2\tkey\tvalue", "a:null\tnull\tno key", "a:1\tno value\tnull"]
    parse = ["parse.key=true", "parse.headers=true", "null.marker=null"]
    produce("fields", lines, " ".join(f"--reader-property {setting}" for setting in parse))
    show = "--formatter-property print.key=true --formatter-property print.headers=true"
    assert consume("fields", 3, show) == lines


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_records_come_back(codec: str) -> None:
    produce(f"codec-{codec}", numbered(0, 200), f"--compression-codec {codec}")
    assert consume(f"codec-{codec}", 200) == numbered(0, 200)


def test_offsets_are_listed() -> None:
    produce("idempotent", numbered(0, 5), "--command-property enable.idempotence=true")
    assert tool("GetOffsetShell", "--topic idempotent --time latest") == ["idempotent:0:5"]
    assert tool("GetOffsetShell", "--topic idempotent --time 1000") == ["idempotent:0:0"]


def test_a_group_is_described_reset_and_carries_on() -> None:
    produce("resume", numbered(0, 10))
    assert consume("resume", 6, "--group readers") == numbered(0, 6)
    assert ["readers"] in groups("--list")
    rows = [row[:6] for row in groups("--describe --group readers")]
    assert ["readers", "resume", "0", "6", "10", "4"] in rows

    groups("--reset-offsets --group readers --topic resume --shift-by -2 --execute")
    assert consume("resume", 6, "--group readers") == numbered(4, 10)


@pytest.mark.parametrize(
    ("formatter", "expected"),
    [
        ("OffsetsMessageFormatter", ['"group":"stored"', '"topic":"stored"', '"offset":3']),
        ("GroupMetadataMessageFormatter", ['"group":"stored"', '"protocol":"range"']),
    ],
)
@pytest.mark.usefixtures("stored_group")
def test_kafkas_formatters_read_the_offsets_topic(formatter: str, expected: list[str]) -> None:
    ends = tool("GetOffsetShell", "--topic __consumer_offsets")
    count = sum(int(line.rpartition(":")[2]) for line in ends)
    options = f"--formatter org.apache.kafka.tools.consumer.{formatter}"
    # The formatters put nothing between one JSON object and the next.
    records = "".join(consume("__consumer_offsets", count, options)).split('{"key":')
    assert any(all(field in record for field in expected) for record in records), records


@pytest.fixture(scope="module")
def stored_group() -> None:
    produce("stored", numbered(0, 3))
    consume("stored", 3, "--group stored")
