"""Runs Kafka's command-line tools, from the jars that $KAFKA_CLASSPATH names."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from broker import ADDRESS, run

QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
JAVA = ["java", *os.environ["JVM_OPTIONS"].split(), QUIET, "-cp", os.environ["KAFKA_CLASSPATH"]]


def command(name: str, options: str) -> list[str]:
    program = f"org.apache.kafka.tools.{name}"
    return [*JAVA, program, "--bootstrap-server", ADDRESS, *options.split()]


def tool(name: str, options: str, lines: Sequence[str] = ()) -> list[str]:
    return run(command(name, options), lines)


def topics(options: str) -> list[str]:
    return tool("TopicCommand", options)


def groups(options: str, *, check: bool = True) -> list[list[str]]:
    """The words of each line."""
    lines = run(command("consumer.group.ConsumerGroupCommand", options), check=check)
    return [line.split() for line in lines]


def reassign(options: str) -> list[str]:
    return tool("reassign.ReassignPartitionsCommand", options)


def plan(directory: Path, topic: str, **fields: object) -> Path:
    """A file that gives a tool these fields for the topic's partition 0."""
    file = directory / "plan.json"
    partition = {"topic": topic, "partition": 0, **fields}
    file.write_text(json.dumps({"version": 1, "partitions": [partition]}))
    return file


def produce(topic: str, lines: Sequence[str], options: str = "") -> None:
    tool("ConsoleProducer", f"--topic {topic} {options}", lines)


def consume(topic: str, count: int, options: str = "") -> list[str]:
    options = f"--topic {topic} --from-beginning --max-messages {count} {options}"
    return tool("consumer.ConsoleConsumer", options)
