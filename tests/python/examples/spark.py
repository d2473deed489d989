"""Spark Structured Streaming: a filter, and running totals. jobs/spark_job.py has the queries.

Each node gets `kill -9` in turn, and neither query may fail. Then Spark gets it, and goes on from
its checkpoint. Its Kafka sink has no transactions, so it may write its last batch again. But its
state must count each order once.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from examples.harness import install, orders, pypi
from examples.harness.stage import Program, Stage, run
from nodes import IDS

JOB = Path(__file__).parent / "jobs" / "spark_job.py"
LARGE_CENTS = 5000
# Spark has the rest of what the connector depends on.
CONNECTOR_JARS = ["spark-*-kafka-*", "kafka-clients-*", "commons-pool2-*"]

Row = dict[str, Any]


def start_spark(stage: Stage) -> Program:
    home, connector = pypi.packages("pyspark") / "pyspark", install.jars("spark-kafka")
    jars = [str(jar) for pattern in CONNECTOR_JARS for jar in connector.glob(pattern)]
    # A process that is killed leaves its temporary files behind.
    scratch = stage.path("spark")
    scratch.mkdir()
    jvm = [option for option in os.environ["JVM_OPTIONS"].split() if "-Xmx" not in option]
    command: list[str | Path] = [
        *(home / "bin/spark-submit", "--master", "local[2]", "--jars", ",".join(jars)),
        *("--driver-java-options", " ".join([*jvm, f"-Djava.io.tmpdir={scratch}"])),
        *("--conf", "spark.ui.enabled=false", "--conf", "spark.sql.shuffle.partitions=2"),
        *(JOB, stage.millrace.address, stage.path("checkpoints")),
    ]
    env = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    return stage.start("job", command, env)


def running_totals(placed: list[orders.Order]) -> list[Row]:
    """For each order, its customer's total up to there."""
    counts, cents = Counter[str](), Counter[str]()
    totals = []
    for order in placed:
        name = order["customer"]
        counts[name] += 1
        cents[name] += order["cents"]
        totals.append(
            {"customer": name, "last_id": order["id"], "orders": counts[name], "cents": cents[name]}
        )
    return totals


def main(stage: Stage) -> None:
    millrace = stage.millrace
    for topic in ("large", "totals"):
        millrace.create_topic(topic, 3)

    def rows(topic: str) -> list[Row]:
        return [json.loads(value) for value in millrace.values(topic)]

    def wait_for(number: int) -> None:
        def passed(topic: str, field: str) -> bool:
            customers = {row["customer"] for row in rows(topic) if row[field] >= number}
            return customers == set(orders.CUSTOMERS)

        stage.until(
            f"both queries have passed order {number}",
            lambda: passed("large", "id") and passed("totals", "last_id"),
        )

    with orders.flowing(millrace) as feed:
        spark = start_spark(stage)
        wait_for(feed.count)
        # Between them, they lead every partition.
        for node in IDS:
            with stage.node_down(node):
                wait_for(feed.count)
        before = Counter(row["id"] for row in rows("large"))
        spark.kill()
        stage.say("kill -9 of Spark")
        spark.start()
        wait_for(feed.count)

    placed = [orders.order(number) for number in range(feed.count)]
    large = [order for order in placed if order["cents"] >= LARGE_CENTS]
    totals = running_totals(placed)
    last_ids = {order["customer"]: order["id"] for order in placed}
    last_large = {order["customer"]: order["id"] for order in large}

    def finished() -> bool:
        filtered = set(last_large.values()) <= {row["id"] for row in rows("large")}
        return filtered and set(last_ids.values()) <= {row["last_id"] for row in rows("totals")}

    stage.until("each customer's last order is through", finished)
    found_large, found_totals = rows("large"), rows("totals")
    stage.check("the loss of a node repeated no record", max(before.values()), 1)
    distinct = {json.dumps(row): row for row in found_large}.values()
    stage.check(
        f"the filter gave the {len(large)} large orders of {feed.count}",
        sorted(distinct, key=lambda row: row["id"]),
        large,
    )
    stage.check(
        f"each of {len(found_totals)} totals counts every order up to its last, once",
        found_totals,
        [totals[row["last_id"]] for row in found_totals],
    )
    # Without its checkpoint Spark would have got the same results, by starting all over.
    first = [row for row in found_large if row["id"] == large[0]["id"]]
    what = f"Spark went on from its checkpoint, and repeated {len(found_large) - len(large)} orders"
    stage.check(what, first, large[:1])


if __name__ == "__main__":
    run("spark", main)
