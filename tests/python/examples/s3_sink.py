"""Iceberg's Connect sink: a topic goes into a table of Parquet files in S3, exactly once.

SeaweedFS is the S3 server, and the catalog is in SQLite. The sink agrees on each commit through a
topic of its own, in transactions. Each node gets `kill -9` in turn, and then the worker. PyIceberg
reads the table back.
"""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from examples.harness import install, orders, pypi, seaweedfs
from examples.harness.stage import PATIENCE_S, Stage, run
from examples.harness.worker import Worker
from nodes import IDS

SCAN = Path(__file__).parent / "jobs" / "iceberg_scan.py"
# So that a dead worker is soon missed.
WORKER = {"session.timeout.ms": 6000, "consumer.session.timeout.ms": 6000}
SINK = {
    "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
    "tasks.max": 2,
    "topics": orders.TOPIC,
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
    "iceberg.tables": "shop.orders",
    "iceberg.tables.auto-create-enabled": "true",
    "iceberg.control.topic": "control",
    "iceberg.control.commit.interval-ms": 2000,
    "iceberg.kafka.session.timeout.ms": 6000,
    "iceberg.catalog.type": "jdbc",
    "iceberg.catalog.warehouse": f"s3://{seaweedfs.BUCKET}/warehouse",
    "iceberg.catalog.io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
    "iceberg.catalog.client.region": seaweedfs.REGION,
    "iceberg.catalog.s3.path-style-access": "true",
    "iceberg.catalog.s3.access-key-id": seaweedfs.ACCESS_KEY,
    "iceberg.catalog.s3.secret-access-key": seaweedfs.SECRET_KEY,
}


def scan(reader: Path, catalog: Path, endpoint: str) -> list[orders.Order]:
    """The rows of the table's last commit, by id."""
    with closing(sqlite3.connect(catalog, timeout=PATIENCE_S)) as database:
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            return []
        table = database.execute("SELECT metadata_location FROM iceberg_tables").fetchone()
    if not table:
        return []
    env = {**os.environ, "PYTHONPATH": str(reader)}
    command = [sys.executable, SCAN, endpoint, *table]
    rows = json.loads(subprocess.check_output(command, env=env, timeout=PATIENCE_S))
    return sorted(rows, key=lambda row: row["id"])


def main(stage: Stage) -> None:
    plugin, reader = install.jars("iceberg-sink", plugin=True), pypi.packages("pyiceberg")
    store, catalog = seaweedfs.SeaweedFs(stage), stage.path("catalog.db")
    # A worker that is killed leaves SQLite's library behind.
    scratch = f"-Djava.io.tmpdir={catalog.parent}"
    os.environ.update(seaweedfs.CLIENT_ENV, JDK_JAVA_OPTIONS=scratch)
    stage.millrace.create_topic("control", 1)
    worker = Worker(stage, "worker", [plugin], WORKER)
    worker.wait_until_ready()
    places = {
        "iceberg.catalog.uri": f"jdbc:sqlite:{catalog}",
        "iceberg.catalog.s3.endpoint": store.endpoint,
        "iceberg.kafka.bootstrap.servers": stage.millrace.address,
    }

    def wait_for(number: int) -> None:
        """For that order and the two before, which are in the other partitions."""
        wanted = set(range(number + 1)[-orders.PARTITIONS :])

        def arrived() -> bool:
            if not worker.running("iceberg"):
                return False
            return wanted <= {row["id"] for row in scan(reader, catalog, store.endpoint)}

        stage.until(f"order {number} is in the table", arrived)

    with orders.flowing(stage.millrace) as feed:
        worker.create("iceberg", {**SINK, **places})
        wait_for(feed.count)
        # Between them, they lead every partition and coordinate every group and transaction.
        for node in IDS:
            with stage.node_down(node):
                wait_for(feed.count)
        worker.program.kill()
        stage.say("kill -9 of the worker")
        worker.program.start()
        wait_for(feed.count)
    wait_for(feed.count - 1)

    # What is read now comes from the store's disk.
    worker.program.stop()
    store.stop()
    store.start()
    placed = [orders.order(number) for number in range(feed.count)]
    found = scan(reader, catalog, store.endpoint)
    stage.check(f"the table has {feed.count} orders, once each", found, placed)


if __name__ == "__main__":
    run("s3-sink", main)
