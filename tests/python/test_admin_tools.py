"""Kafka's administration tools against three nodes, which may be Kafka's too.

A JVM takes a second or two to start, so librdkafka sets each scene and watches the effects.
"""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from broker import ADDRESS, HOUR_AGO_MS, PATIENCE_S, numbered, run, until
from kafka_tools import command, groups, plan, reassign, tool, topics

CLIENT = {"bootstrap.servers": ADDRESS}
ADMIN = AdminClient({**CLIENT})
IDS = [1, 2, 3]


def places(topic: str) -> list[tuple[int, list[int], list[int]]]:
    """Each partition's leader, replicas and sorted ISR."""
    found = ADMIN.list_topics(timeout=PATIENCE_S).topics.get(topic)
    partitions = sorted(found.partitions.items()) if found else []
    return [(each.leader, each.replicas, sorted(each.isrs)) for _, each in partitions]


def until_placed(topic: str, *replicas: list[int]) -> None:
    wanted = [(nodes, sorted(nodes)) for nodes in replicas]
    until(f"{topic} is on {replicas}", lambda: [p[1:] for p in places(topic)] == wanted)


def create(topic: str, *replicas: list[int]) -> None:
    new = NewTopic(topic, len(replicas), replica_assignment=list(replicas))
    ADMIN.create_topics([new])[topic].result()
    until_placed(topic, *replicas)


def send(topic: str, values: Sequence[str | bytes], partition: int = 0) -> list[str]:
    """The records are 10 ms apart. Gives the names of the errors."""
    errors: list[Any] = []
    producer = Producer({**CLIENT, "enable.idempotence": True})
    for i, value in enumerate(values):
        producer.produce(
            topic,
            value,
            partition=partition,
            timestamp=HOUR_AGO_MS + 10 * i,
            on_delivery=lambda error, _: errors.append(error),
        )
    assert producer.flush(PATIENCE_S) == 0
    return [error.name() for error in errors if error]


def setting(kind: ResourceType, name: str, key: str) -> str | None:
    """Its value, unless that is the default."""
    resource = ConfigResource(kind, name)
    entry = ADMIN.describe_configs([resource])[resource].result().get(key)
    return entry.value if entry and not entry.is_default else None


def refusal(name: str, options: str) -> str:
    """What a tool that must fail prints."""
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(command(name, options), with_errors=True)
    return str(failure.value.stdout)


def committed(group: str) -> dict[str, int]:
    asked = ADMIN.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
    return {f"{p.topic}-{p.partition}": p.offset for p in asked[group].result().topic_partitions}


@contextmanager
def member(group: str, topic: str, offsets: dict[str, int]) -> Iterator[None]:
    """It reads `topic`, and has committed these offsets for each topic's partition 0."""
    settings: dict[str, Any] = {"group.id": group, "enable.auto.commit": False}
    with closing(Consumer({**CLIENT, **settings, "client.id": "reader"})) as consumer:
        consumer.subscribe([topic])
        until("it has joined", lambda: not consumer.poll(0.05) and bool(consumer.assignment()))
        wanted = [TopicPartition(name, 0, offset) for name, offset in offsets.items()]
        consumer.commit(offsets=wanted, asynchronous=False)
        yield


def test_topics_are_created_described_a_page_at_a_time_and_deleted() -> None:
    topics(
        "--create --topic paged --partitions 3 --replication-factor 3 --config retention.ms=7000000"
    )
    topics("--create --topic paged --if-not-exists")
    assert "already exists" in refusal("TopicCommand", "--create --topic paged")
    topics("--alter --topic paged --partitions 5")
    until("all are in sync", lambda: [isr for _, _, isr in places("paged")] == [IDS] * 5)

    summary, *rows = topics("--describe --topic paged --partition-size-limit-per-response 2")
    for field in "PartitionCount: 5", "ReplicationFactor: 3", "retention.ms=7000000":
        assert field in summary
    for index, (row, place) in enumerate(zip(rows, places("paged"), strict=True)):
        leader, replicas = place[0], ",".join(map(str, place[1]))
        assert f"Partition: {index}\tLeader: {leader}\tReplicas: {replicas}\t" in row
    assert topics("--describe --topic paged --under-replicated-partitions") == []

    topics("--delete --topic pag.*")
    until("it is gone", lambda: "paged" not in topics("--list"))


def test_a_topics_settings_are_changed_take_effect_and_are_removed() -> None:
    create("tuned", IDS)
    entity = "--entity-type topics --entity-name tuned"
    added = "max.message.bytes=1000,cleanup.policy=[delete,compact]"
    tool("ConfigCommand", f"{entity} --alter --add-config {added}")
    until(
        "a large record is refused", lambda: send("tuned", ["x" * 1000]) == ["MSG_SIZE_TOO_LARGE"]
    )
    described = "\n".join(tool("ConfigCommand", f"{entity} --describe"))
    assert "DYNAMIC_TOPIC_CONFIG:max.message.bytes=1000" in described
    assert "DEFAULT_CONFIG:message.max.bytes=1048588" in described
    assert "cleanup.policy=delete,compact" in described
    assert "retention.ms" not in described

    bad = refusal("ConfigCommand", f"{entity} --alter --add-config retention.ms=-2")
    assert "Invalid value -2 for configuration retention.ms" in bad
    tool("ConfigCommand", f"{entity} --alter --delete-config max.message.bytes,cleanup.policy")
    until("a large record is taken", lambda: send("tuned", ["x" * 1000]) == [])
    assert "  retention.ms=604800000 " in "\n".join(
        tool("ConfigCommand", f"{entity} --describe --all")
    )


def test_a_brokers_setting_goes_before_the_clusters_default() -> None:
    key = "log.retention.bytes"
    entities = {"--broker-defaults": 5_000_000_000, "--broker 2": 6_000_000_000}

    def in_force() -> list[str | None]:
        return [setting(ResourceType.BROKER, str(node), key) for node in IDS]

    for entity, value in entities.items():
        tool("ConfigCommand", f"{entity} --alter --add-config {key}={value}")
    until("they hold", lambda: in_force() == ["5000000000", "6000000000", "5000000000"])
    described = "\n".join(tool("ConfigCommand", "--entity-type brokers --describe"))
    assert f"DYNAMIC_BROKER_CONFIG:{key}=6000000000" in described
    assert f"DYNAMIC_DEFAULT_BROKER_CONFIG:{key}=5000000000" in described

    for entity in entities:
        tool("ConfigCommand", f"{entity} --alter --delete-config {key}")
    until("they are gone", lambda: in_force() == [None] * 3)


def test_a_live_group_is_described_and_keeps_what_it_uses() -> None:
    create("used", IDS)
    create("unused", IDS)
    send("used", numbered(0, 10))
    with member("live", "used", {"used": 4, "unused": 0}):
        assert ["live", "Stable"] in groups("--list --state stable")
        rows = groups("--describe --group live")
        assert ["live", "used", "0", "4", "10", "6", "reader"] in [[*r[:6], *r[-1:]] for r in rows]
        assert ["reader", "1"] in [row[-2:] for row in groups("--describe --group live --members")]

        assert "not empty" in " ".join(map(" ".join, groups("--delete --group live", check=False)))
        rows = groups("--delete-offsets --group live --topic used:0 --topic unused", check=False)
        assert ["unused", "0", "Successful"] in rows
        assert ["used", "0", "Error:"] in [row[:3] for row in rows]
        assert committed("live") == {"used-0": 4}

    groups("--delete --group live")
    assert ["live"] not in groups("--list")
    assert committed("live") == {}


@pytest.fixture(scope="module")
def stopped_group() -> None:
    create("replayed", IDS)
    send("replayed", numbered(0, 10))
    with member("stopped", "replayed", {"replayed": 5}):
        pass


BETWEEN_RECORDS = datetime.fromtimestamp((HOUR_AGO_MS + 65) / 1000, UTC)


@pytest.mark.parametrize(
    ("how", "offset"),
    [
        ("--to-latest", 10),
        ("--to-offset 3", 3),
        ("--by-duration PT2H", 0),
        (f"--to-datetime {BETWEEN_RECORDS.isoformat(timespec='milliseconds')}", 7),
        ("--to-earliest", 0),
    ],
    ids=lambda value: str(value).split()[0],
)
@pytest.mark.usefixtures("stopped_group")
def test_a_stopped_groups_offsets_are_reset(how: str, offset: int) -> None:
    assert committed("stopped") != {"replayed-0": offset}
    rows = groups(f"--reset-offsets --group stopped --all-topics {how} --execute")
    assert ["stopped", "replayed", "0", str(offset)] in rows
    assert committed("stopped") == {"replayed-0": offset}


@pytest.mark.usefixtures("stopped_group")
def test_a_reset_is_planned_into_a_file_and_run_from_it(tmp_path: Path) -> None:
    before, file = committed("stopped"), tmp_path / "plan.csv"
    reset = "--reset-offsets --group stopped"
    rows = groups(f"{reset} --topic replayed:0 --to-offset 8 --dry-run --export")
    assert committed("stopped") == before
    file.write_text("".join(f"{row[0]}\n" for row in rows if row))
    groups(f"{reset} --from-file {file} --execute")
    assert committed("stopped") == {"replayed-0": 8}


def test_records_are_deleted_and_offsets_are_listed(tmp_path: Path) -> None:
    create("trimmed", [1, 2, 3], [2, 3, 1])
    send("trimmed", numbered(0, 10))
    send("trimmed", numbered(0, 3), partition=1)
    file = tmp_path / "offsets.json"
    wanted = [(0, 6), (1, -1)]
    cuts = [{"topic": "trimmed", "partition": index, "offset": offset} for index, offset in wanted]
    file.write_text(json.dumps({"version": 1, "partitions": cuts}))
    lines = tool("DeleteRecordsCommand", f"--offset-json-file {file}")
    assert "partition: trimmed-0\tlow_watermark: 6" in lines
    assert "partition: trimmed-1\tlow_watermark: 3" in lines

    def offsets(options: str) -> list[str]:
        return tool("GetOffsetShell", options)

    assert offsets("--topic trimmed --time earliest") == ["trimmed:0:6", "trimmed:1:3"]
    assert offsets("--topic trim.*") == ["trimmed:0:10", "trimmed:1:3"]
    assert offsets("--topic-partitions trimmed:0 --time max-timestamp") == ["trimmed:0:9"]
    assert offsets(f"--topic trimmed --partitions 0 --time {HOUR_AGO_MS + 65}") == ["trimmed:0:7"]


def test_log_dirs_give_each_replicas_size() -> None:
    create("sized", [1, 2], [2, 3])
    send("sized", [os.urandom(100_000)])
    report = json.loads(tool("LogDirsCommand", "--describe --topic-list sized")[-1])
    sizes = {
        (broker["broker"], replica["partition"]): replica["size"] // 50_000
        for broker in report["brokers"]
        for directory in broker["logDirs"]
        for replica in directory["partitions"]
    }
    assert sizes == {(1, "sized-0"): 2, (2, "sized-0"): 2, (2, "sized-1"): 0, (3, "sized-1"): 0}


def test_a_generated_plan_is_executed_and_verified(tmp_path: Path) -> None:
    create("spread", [1, 2], [2, 1])
    send("spread", numbered(0, 10))
    listed, file = tmp_path / "topics.json", tmp_path / "generated.json"
    listed.write_text(json.dumps({"version": 1, "topics": [{"topic": "spread"}]}))
    lines = reassign(f"--generate --topics-to-move-json-file {listed} --broker-list 2,3")
    current, proposed = (json.loads(line)["partitions"] for line in lines if line.startswith("{"))
    assert [each["replicas"] for each in current] == [[1, 2], [2, 1]]
    assert [sorted(each["replicas"]) for each in proposed] == [[2, 3], [2, 3]]

    file.write_text(json.dumps({"version": 1, "partitions": proposed}))
    reassign(f"--execute --reassignment-json-file {file}")
    until_placed("spread", *(each["replicas"] for each in proposed))
    verdict = reassign(f"--verify --reassignment-json-file {file}")
    assert "Reassignment of partition spread-1 is completed." in verdict


def test_a_throttled_move_is_listed_cancelled_and_then_sped_up(tmp_path: Path) -> None:
    create("heavy", [1, 2])
    send("heavy", [os.urandom(500_000) for _ in range(60)])
    file = f"--reassignment-json-file {plan(tmp_path, 'heavy', replicas=[1, 3])}"

    def throttles() -> list[str | None]:
        return [
            setting(ResourceType.BROKER, "1", "leader.replication.throttled.rate"),
            setting(ResourceType.TOPIC, "heavy", "follower.replication.throttled.replicas"),
        ]

    reassign(f"--execute {file} --throttle 10000")
    until("it is throttled", lambda: throttles() == ["10000", "0:3"])
    assert "heavy-0: replicas: 1,3,2. adding: 3. removing: 2." in reassign("--list")
    assert "Reassignment of partition heavy-0 is still in progress." in reassign(f"--verify {file}")

    assert "Successfully cancelled partition reassignment for: heavy-0" in reassign(
        f"--cancel {file}"
    )
    until_placed("heavy", [1, 2])
    until("the throttles are gone", lambda: throttles() == [None, None])
    assert reassign("--list") == ["No partition reassignments found."]

    reassign(f"--execute {file} --throttle 10000")
    reassign(f"--execute {file} --throttle 1000000000 --additional")
    until_placed("heavy", [1, 3])
    assert "Reassignment of partition heavy-0 is completed." in reassign(f"--verify {file}")
    until("the throttles are gone", lambda: throttles() == [None, None])


def test_a_new_preferred_replica_leads_after_an_election(tmp_path: Path) -> None:
    create("elected", [1, 2, 3])
    until("node 1 leads", lambda: places("elected")[0][0] == 1)
    reassign(f"--execute --reassignment-json-file {plan(tmp_path, 'elected', replicas=[3, 2, 1])}")
    until_placed("elected", [3, 2, 1])
    assert places("elected")[0][0] == 1

    election = "--election-type preferred --topic elected --partition 0"
    assert "Successfully completed" in tool("LeaderElectionCommand", election)[0]
    until("node 3 leads", lambda: places("elected")[0][0] == 3)
    assert "Valid replica already elected" in tool("LeaderElectionCommand", election)[0]
