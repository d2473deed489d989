"""kcat, which brings the distribution's older librdkafka. Its topics are created by first use."""

import json
import random
import subprocess
from collections.abc import Sequence
from pathlib import Path

import pytest

from broker import ADDRESS, CODECS, PATIENCE_S, numbered, run

KCAT = ["kcat", "-b", ADDRESS, "-q"]


def produce(topic: str, lines: Sequence[str], *options: str) -> None:
    run([*KCAT, "-P", "-t", topic, *options], lines)


def consume(topic: str, *options: str) -> list[str]:
    return run([*KCAT, "-C", "-t", topic, "-e", *options])


def test_metadata_names_the_broker_as_leader() -> None:
    produce("listed", ["one"])
    metadata = json.loads("".join(run([*KCAT, "-L", "-J", "-t", "listed"])))
    [broker] = metadata["brokers"]
    [partition] = metadata["topics"][0]["partitions"]
    assert broker["name"] == ADDRESS
    assert partition["leader"] == broker["id"]
    assert partition["isrs"] == [{"id": broker["id"]}]


def test_keys_headers_and_nulls_come_back() -> None:
    produce("fields", ["key:value", "no value:", ":no key"], "-K:", "-Z", "-Ha=1", "-Hnull")
    assert consume("fields", "-Z", "-f", r"%o|%k|%s|%h\n") == [
        "0|key|value|a=1,null=NULL",
        "1|no value|NULL|a=1,null=NULL",
        "2|NULL|no key|a=1,null=NULL",
    ]


def test_a_binary_file_comes_back_as_one_record(tmp_path: Path) -> None:
    content = random.Random(1).randbytes(500_000)
    (tmp_path / "file").write_bytes(content)
    produce("binary", [], str(tmp_path / "file"))
    command = [*KCAT, "-C", "-t", "binary", "-e", "-f", "%s"]
    assert subprocess.check_output(command, timeout=PATIENCE_S) == content


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_records_come_back(codec: str) -> None:
    produce(f"codec-{codec}", numbered(0, 200), "-X", f"compression.codec={codec}")
    assert consume(f"codec-{codec}") == numbered(0, 200)


def test_an_idempotent_producers_pipelined_batches_keep_their_order() -> None:
    produce("idempotent", numbered(0, 1000), "-Xenable.idempotence=true", "-Xbatch.num.messages=5")
    assert consume("idempotent") == numbered(0, 1000)


def test_reading_starts_at_an_offset_from_either_end() -> None:
    produce("offsets", numbered(0, 10))
    assert consume("offsets", "-o", "4") == numbered(4, 10)
    assert consume("offsets", "-o", "-3") == numbered(7, 10)
    assert consume("offsets", "-o", "end") == []


def test_records_are_found_by_time() -> None:
    produce("times", ["early"])
    produce("times", ["late"])
    early, late = map(int, consume("times", "-f", r"%T\n"))
    assert early < late
    assert consume("times", "-o", f"s@{early + 1}") == ["late"]
    assert run([*KCAT, "-Q", "-t", f"times:0:{late}"]) == ["times [0] offset 1"]
    assert run([*KCAT, "-Q", "-t", f"times:0:{late + 1}"]) == ["times [0] offset -1"]


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_a_group_carries_on_from_its_committed_offset(assignor: str) -> None:
    name = f"resume-{assignor}"
    settings = ["-Xauto.offset.reset=earliest", f"-Xpartition.assignment.strategy={assignor}"]
    for values in numbered(0, 10), numbered(10, 20):
        produce(name, values)
        assert run([*KCAT, *settings, "-e", "-G", name, name]) == values
