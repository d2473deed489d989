"""One node of Apache Kafka, the release that xtask installs."""

import os

from examples.harness.client import Client
from examples.harness.stage import HOST, Stage, java, listens

# Any 16 bytes in base64 will do.
CLUSTER_ID = "dGhlLW9sZC1jbHVzdGVyLg"


def start_kafka(stage: Stage) -> Client:
    port, controller = stage.port(), f"{HOST}:{stage.port()}"
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{controller}",
        "log.dirs": stage.path("kafka"),
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
    }
    file = stage.properties("kafka", settings)
    kafka = java(os.environ["KAFKA_CLASSPATH"], log_level="warn")
    formatter = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c"]
    stage.start("kafka-format", [*kafka, *formatter, file]).wait()
    stage.start("kafka", [*kafka, "kafka.Kafka", file])
    stage.until("Kafka listens", lambda: listens(port))
    return Client(f"{HOST}:{port}")
