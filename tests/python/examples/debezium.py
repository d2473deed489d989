"""Debezium streams a PostgreSQL table's changes, and MongoDB's sink applies them to a collection.

Each node gets `kill -9` in turn while rows are inserted, updated and deleted.
"""

import json

from examples.harness import install
from examples.harness.databases import start_mongodb, start_postgres
from examples.harness.feed import Feed
from examples.harness.stage import Stage, run
from examples.harness.worker import Worker
from nodes import IDS

TOPIC = "shop.public.stock"
OLD_ROWS = 100
WORKER = {
    "exactly.once.source.support": "enabled",
    "consumer.isolation.level": "read_committed",
    "key.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    # MongoDB's connector has no manifest, so the worker must scan for it.
    "plugin.discovery": "only_scan",
}
SOURCE = {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "plugin.name": "pgoutput",
    "topic.prefix": "shop",
    "table.include.list": "public.stock",
    "exactly.once.support": "required",
    "topic.creation.default.partitions": 3,
    "topic.creation.default.replication.factor": 3,
}
SINK = {
    "connector.class": "com.mongodb.kafka.connect.MongoSinkConnector",
    "topics": TOPIC,
    "database": "shop",
    "collection": "stock",
    "change.data.capture.handler": (
        "com.mongodb.kafka.connect.sink.cdc.debezium.rdbms.postgres.PostgresHandler"
    ),
}

# For each row, in order: Debezium's letter for the operation, and the quantity after it.
History = dict[int, list[tuple[str, int | None]]]


def main(stage: Stage) -> None:
    plugins = [install.jars(name, plugin=True) for name in ("debezium-postgres", "mongodb-sink")]
    postgres = start_postgres(stage)
    uri, mongodb = start_mongodb(stage)
    worker = Worker(stage, "worker", plugins, WORKER)
    postgres.execute("CREATE TABLE stock (id int PRIMARY KEY, name text, quantity int)")
    postgres.execute(
        "INSERT INTO stock SELECT n, 'old', 0 FROM generate_series(1, %s) n", [OLD_ROWS]
    )
    history: History = {row: [("r", 0)] for row in range(1, OLD_ROWS + 1)}

    def change(n: int) -> None:
        """Inserts a row, updates an older one, and now and then deletes that."""
        new, older = OLD_ROWS + 1 + n, 1 + n
        with postgres.transaction():
            postgres.execute("INSERT INTO stock VALUES (%s, %s, 0)", [new, f"Größe {n}"])
            postgres.execute("UPDATE stock SET quantity = %s WHERE id = %s", [n, older])
            history[new] = [("c", 0)]
            history[older].append(("u", n))
            if n % 4 == 0:
                postgres.execute("DELETE FROM stock WHERE id = %s", [older])
                history[older].append(("d", None))

    def collection() -> dict[int, tuple[str, int]]:
        worker.check_tasks()
        documents = mongodb.shop.stock.find()
        return {each["_id"]["id"]: (each["name"], each["quantity"]) for each in documents}

    def arrived(row: int) -> None:
        stage.until(f"row {row} is in MongoDB", lambda: max(collection(), default=0) >= row)

    worker.wait_until_ready()
    at = postgres.info
    login = {"hostname": at.host, "port": at.port, "user": at.user, "password": at.password}
    database = {f"database.{key}": value for key, value in login.items()}
    worker.create("postgres", {**SOURCE, **database, "database.dbname": at.dbname})
    stage.until("the snapshot has begun", lambda: stage.millrace.leaders(TOPIC))
    worker.create("mongodb", {**SINK, "connection.uri": uri})
    stage.until("the snapshot is in MongoDB", lambda: len(collection()) == OLD_ROWS)

    with Feed(change, per_second=50) as feed:
        arrived(OLD_ROWS + 1)
        for node in IDS:
            with stage.node_down(node):
                arrived(OLD_ROWS + feed.count + 2)

    rows = postgres.execute("SELECT id, name, quantity FROM stock")
    table = {row: (name, quantity) for row, name, quantity in rows}
    stage.check_soon(f"the collection has the table's {len(table)} rows", collection, table)
    # Equal ends could hide a change that was lost or repeated.
    changes = sum(map(len, history.values()))
    stage.check_soon(f"the topic has {changes} changes, once each", lambda: events(stage), history)


def events(stage: Stage) -> History:
    history: History = {}
    for record in stage.millrace.read(TOPIC):
        # A tombstone follows each deletion.
        if value := record.value():
            row = json.loads(record.key() or b"")["payload"]["id"]
            event = json.loads(value)["payload"]
            quantity = event["after"] and event["after"]["quantity"]
            history.setdefault(row, []).append((event["op"], quantity))
    return history


if __name__ == "__main__":
    run("debezium", main)
