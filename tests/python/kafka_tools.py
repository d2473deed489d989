"""Runs Kafka's command-line tools, from the jars that $KAFKA_CLASSPATH names."""

import os
from collections.abc import Sequence

from broker import ADDRESS, run

JAVA = ["java", *os.environ["JVM_OPTIONS"].split(), "-cp", os.environ["KAFKA_CLASSPATH"]]


def command(name: str, options: str) -> list[str]:
    program = f"org.apache.kafka.tools.{name}"
    return [*JAVA, program, "--bootstrap-server", ADDRESS, *options.split()]


def tool(name: str, options: str, lines: Sequence[str] = ()) -> list[str]:
    return run(command(name, options), lines)


def topics(options: str) -> list[str]:
    return tool("TopicCommand", options)


def produce(topic: str, lines: Sequence[str], options: str = "") -> None:
    tool("ConsoleProducer", f"--topic {topic} {options}", lines)


def consume(topic: str, count: int, options: str = "") -> list[str]:
    options = f"--topic {topic} --from-beginning --max-messages {count} {options}"
    return tool("consumer.ConsoleConsumer", options)
