"""Kafka's tools and its Java client against three nodes, which this suite starts and kills."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from broker import PATIENCE_S, numbered, until
from kafka_tools import command, consume, plan, produce, reassign, tool, topics
from nodes import IDS, Nodes, settle

SETTINGS = {
    "group.initial.rebalance.delay.ms": "0",
    # So that only an election moves a leader back.
    "auto.leader.rebalance.enable": "false",
}


@pytest.fixture(scope="module", autouse=True)
def nodes() -> Iterator[Nodes]:
    with Nodes("cluster", SETTINGS) as started:
        yield started


def describe(topic: str) -> dict[str, str]:
    """The fields of its only partition, such as Leader and Replicas."""
    _, line = topics(f"--describe --topic {topic}")
    fields = (field.partition(":") for field in line.split("\t"))
    return {name: value.strip() for name, _, value in fields}


def test_the_metadata_quorum_is_described() -> None:
    lines = (line.partition(":") for line in tool("MetadataQuorumCommand", "describe --status"))
    status = {name: value.strip() for name, _, value in lines}
    assert int(status["LeaderId"]) in IDS
    assert sorted(voter["id"] for voter in json.loads(status["CurrentVoters"])) == IDS

    _, *rows = tool("MetadataQuorumCommand", "describe --replication")
    assert sorted(row.split()[-1] for row in rows) == ["Follower", "Follower", "Leader"]


def test_a_partition_is_moved_with_its_records(tmp_path: Path) -> None:
    topics("--create --topic placed --replica-assignment 3:2")
    produce("placed", numbered(0, 10))
    file = f"--reassignment-json-file {plan(tmp_path, 'placed', replicas=[1, 2])}"
    reassign(f"--execute {file}")
    settle()
    assert "Reassignment of partition placed-0 is completed." in reassign(f"--verify {file}")
    assert describe("placed")["Replicas"] == "1,2"
    assert consume("placed", 10) == numbered(0, 10)


def test_records_are_deleted(tmp_path: Path) -> None:
    produce("trimmed", numbered(0, 10))
    file = plan(tmp_path, "trimmed", offset=6)
    lines = tool("DeleteRecordsCommand", f"--offset-json-file {file}")
    assert "partition: trimmed-0\tlow_watermark: 6" in lines
    assert consume("trimmed", 4) == numbered(6, 10)


def test_a_stream_outlives_its_leader_which_is_then_elected_again(
    nodes: Nodes, tmp_path: Path
) -> None:
    count, output = 10_000, tmp_path / "consumed"
    topics("--create --topic stream --replica-assignment 1:2:3")
    assert describe("stream")["Leader"] == "1"
    reading = f"--topic stream --group readers --from-beginning --max-messages {count}"
    writing = "--topic stream --command-property enable.idempotence=true --timeout 5"
    with output.open("w") as consumed:
        consumer = subprocess.Popen(command("consumer.ConsoleConsumer", reading), stdout=consumed)
    producer = subprocess.Popen(command("ConsoleProducer", writing), stdin=subprocess.PIPE)

    def send(start: int, stop: int) -> None:
        assert producer.stdin
        producer.stdin.writelines(f"{line}\n".encode() for line in numbered(start, stop))
        producer.stdin.flush()

    send(0, 1)
    until("a record arrives", lambda: output.stat().st_size > 0)
    # That is far more than a pipe holds, so the producer is at work when the node dies.
    send(1, count // 2)
    nodes.kill(1)
    send(count // 2, count)
    producer.communicate(timeout=PATIENCE_S)
    assert [producer.returncode, consumer.wait(PATIENCE_S)] == [0, 0]
    assert output.read_text().splitlines() == numbered(0, count)

    nodes.start(1)
    settle()
    assert describe("stream")["Leader"] != "1"
    tool("LeaderElectionCommand", "--election-type preferred --topic stream --partition 0")
    assert describe("stream")["Leader"] == "1"
    assert tool("GetOffsetShell", "--topic stream") == [f"stream:0:{count}"]
