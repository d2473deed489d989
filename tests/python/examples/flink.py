"""Flink SQL: totals for each customer and window, written exactly once. jobs/totals.sql is the job.

Each node gets `kill -9` in turn, and the job must not fail. Then Flink gets it, and is restored
from its checkpoint. It must abort the transactions that it had open, unless they are part of the
checkpoint: those it must commit, though another process began them.
"""

import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from string import Template
from typing import Any

from broker import ADDRESS
from examples.harness import install, orders
from examples.harness.stage import PATIENCE_S, Stage, java, run
from nodes import BINARY, IDS

JOBS = Path(__file__).parent / "jobs"
OUTPUTS = ["totals", "pooled"]
WINDOW_MS = 200
TRIES = 8
SETTINGS = {
    "parallelism.default": 2,
    "execution.checkpointing.interval": "2s",
    "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
    # So that any error that reaches Flink fails the example.
    "restart-strategy.type": "none",
    "rest.bind-address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
}

Total = dict[str, Any]


class Flink:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.checkpoints = stage, stage.path("checkpoints")
        jars, classes, script = install.jars("flink"), stage.path("classes"), stage.path("job.sql")
        javac = ["javac", "-Xlint:all", "-Werror", "-proc:none", "-cp", f"{jars}/*"]
        stage.start("javac", [*javac, "-d", classes, JOBS / "RunSql.java"]).wait()
        sql = Template((JOBS / "totals.sql").read_text())
        script.write_text(sql.substitute(brokers=stage.millrace.address))
        # A process that is killed leaves its temporary files behind.
        jvm = [*java(jars, str(classes)), f"-Djava.io.tmpdir={classes}"]
        self.program = stage.start("job", [*jvm, "RunSql", self.configure(), script])

    def configure(self) -> Path:
        settings = {**SETTINGS, "execution.checkpointing.dir": self.checkpoints.as_uri()}
        if checkpoint := self.last_checkpoint():
            settings["execution.state-recovery.path"] = checkpoint.as_uri()
        return self.stage.properties("flink", settings)

    def last_checkpoint(self) -> Path | None:
        complete = (file.parent for file in self.checkpoints.glob("*/chk-*/_metadata"))
        return max(complete, key=lambda path: int(path.name.removeprefix("chk-")), default=None)

    def wait_for_checkpoint(self) -> None:
        """Returns as soon as one is complete. Flink commits a few milliseconds later."""
        last, deadline = self.last_checkpoint(), time.monotonic() + PATIENCE_S
        while self.last_checkpoint() in (last, None):
            assert time.monotonic() < deadline, "Flink completes no checkpoint"

    def restore(self) -> None:
        self.configure()
        self.program.start()


def totals(count: int) -> list[Total]:
    """What the job must make of that many orders."""
    windows = defaultdict(list)
    for order in map(orders.order, range(count)):
        windows[order["placed_ms"] // WINDOW_MS, order["customer"]].append(order)
    rows: list[Total] = [
        {
            "customer": customer,
            "last_id": placed[-1]["id"],
            "orders": len(placed),
            "cents": sum(order["cents"] for order in placed),
        }
        for (_, customer), placed in windows.items()
    ]
    return sorted(rows, key=itemgetter("last_id"))


def txn(*arguments: str) -> list[dict[str, Any]]:
    command = [BINARY, "txn", *arguments, "--brokers", ADDRESS, "--format", "json"]
    return list(json.loads(subprocess.check_output(command, timeout=PATIENCE_S)))


def ongoing_transactions() -> list[dict[str, Any]]:
    return [each for each in txn("list", "--open") if each["state"] == "Ongoing"]


def main(stage: Stage) -> None:
    millrace = stage.millrace
    for topic in OUTPUTS:
        millrace.create_topic(topic, 3)

    def committed(topic: str) -> list[Total]:
        return sorted(map(json.loads, millrace.values(topic)), key=itemgetter("last_id"))

    def wait_for(number: int) -> None:
        def arrived(topic: str) -> bool:
            return any(row["last_id"] >= number for row in committed(topic))

        stage.until(f"order {number} is in the totals", lambda: all(map(arrived, OUTPUTS)))

    def kill_and_restore(when: Callable[[], object]) -> list[bool]:
        """Whether each transaction that the kill left open in a partition was then committed."""
        when()
        flink.program.kill()
        stage.say("kill -9 of Flink")
        left_open = []
        if ongoing := ongoing_transactions():
            with stage.node_down(ongoing[0]["coordinator"], f"coordinates {ongoing[0]['id']}"):
                ids = [each["id"] for each in ongoing_transactions()]
                left_open = [
                    (topic, each["partition"], each["start_offset"])
                    for topic in OUTPUTS
                    for each in txn("describe", "--topic", topic)
                    if each["id"] in ids
                ]
        flink.restore()
        wait_for(feed.count)
        shown = {(r.topic(), r.partition(), r.offset()) for t in OUTPUTS for r in millrace.read(t)}
        return [first_record in shown for first_record in left_open]

    def between_checkpoints() -> None:
        flink.wait_for_checkpoint()
        written = len(millrace.values("totals", "read_uncommitted"))
        stage.until(
            "there is output that no checkpoint has",
            lambda: len(millrace.values("totals", "read_uncommitted")) > written,
        )

    with orders.flowing(millrace) as feed:
        flink = Flink(stage)
        wait_for(feed.count)
        # Between them, they lead every partition and coordinate every transaction.
        for node in IDS:
            with stage.node_down(node):
                wait_for(feed.count)
        # Each kill races Flink's commit, and so may take another try.
        aborted = any(False in kill_and_restore(between_checkpoints) for _ in range(TRIES))
        adopted = any(True in kill_and_restore(flink.wait_for_checkpoint) for _ in range(TRIES))

    # An order that is far ahead in each partition closes every window but its own.
    with millrace.producer() as producer:
        for partition in range(orders.PARTITIONS):
            closing = json.dumps(orders.order(feed.count + 1000))
            producer.produce(orders.TOPIC, closing, partition=partition)
    wait_for(feed.count - 1)
    # So that nothing can come after what is checked.
    flink.wait_for_checkpoint()
    stage.until("no transaction is open", lambda: not txn("list", "--open"))

    stage.check("a restored job aborted what was not in its checkpoint", aborted, True)
    stage.check("a restored job committed what its former self had written", adopted, True)
    wanted = totals(feed.count)
    for topic in OUTPUTS:
        what = f"{topic} has the {len(wanted)} totals of {feed.count} orders, once each"
        stage.check(what, committed(topic), wanted)


if __name__ == "__main__":
    run("flink", main)
