"""Kafka Connect: two workers copy a growing file into a topic, exactly once, and out to a file.

Each node gets `kill -9` in turn, and then the worker that runs the source, inside a transaction.
"""

from examples.harness import install
from examples.harness.feed import Feed
from examples.harness.stage import Stage, run
from examples.harness.worker import Worker
from nodes import IDS

TOPIC = "lines"
WORKER = {
    "exactly.once.source.support": "enabled",
    # Or the sink would copy aborted records too.
    "consumer.isolation.level": "read_committed",
    # So that a dead worker is soon missed.
    "session.timeout.ms": 6000,
    "consumer.session.timeout.ms": 6000,
    "consumer.heartbeat.interval.ms": 500,
}
SOURCE = {
    "connector.class": "FileStreamSource",
    "topic": TOPIC,
    "exactly.once.support": "required",
    "transaction.boundary": "interval",
    "transaction.boundary.interval.ms": 1500,
    "topic.creation.default.partitions": 1,
    "topic.creation.default.replication.factor": 3,
}
SINK = {"connector.class": "FileStreamSink", "topics": TOPIC}


def main(stage: Stage) -> None:
    source, copy = stage.path("source.txt"), stage.path("copy.txt")
    source.touch()
    copy.touch()
    plugins = [install.jars("connect-file", plugin=True)]
    workers = [Worker(stage, f"worker-{n}", plugins, WORKER) for n in (1, 2)]
    for worker in workers:
        worker.wait_until_ready()
    workers[0].create("source", {**SOURCE, "file": source})
    workers[1].create("sink", {**SINK, "file": copy})

    def copied(asked: Worker, line: int) -> None:
        def arrived() -> bool:
            running = asked.running("source") and asked.running("sink")
            return bool(running) and f"line {line}\n" in copy.read_text()

        stage.until(f"line {line} is in the copy", arrived)

    with source.open("a", 1) as file, Feed(lambda n: file.write(f"line {n}\n")) as feed:
        copied(workers[0], feed.count)
        # Between them, they lead every partition and coordinate every group and transaction.
        for node in IDS:
            with stage.node_down(node):
                copied(workers[0], feed.count)

        # The transaction may commit just before the kill, so this can take another try.
        for _ in range(5):
            [owner] = stage.until("the source runs", lambda: workers[0].running("source"))
            victim, other = sorted(workers, key=lambda worker: worker.id != owner)
            stage.until("a transaction is open", lambda: stage.millrace.in_transaction(TOPIC))
            victim.program.kill()
            stage.say(f"kill -9 of {victim.program.name}, which runs the source")
            copied(other, feed.count)
            victim.program.start()
            victim.wait_until_ready()
            copied(victim, feed.count)
            stored = stage.millrace.values(TOPIC, "read_uncommitted")
            if repeats := len(stored) - len(set(stored)):
                break
    copied(workers[0], feed.count - 1)

    lines = source.read_text().splitlines()
    stage.check(f"{repeats} lines were aborted and written again", repeats > 0, True)
    stage.check(f"the topic has {len(lines)} lines, once each", stage.millrace.values(TOPIC), lines)
    # A sink that is killed starts again from its last commit.
    first_copies = list(dict.fromkeys(copy.read_text().splitlines()))
    stage.check("the copy has each line, in order", first_copies, lines)
    [position] = stage.until(
        "Connect gives the source's offset",
        lambda: workers[0].ask("GET", "/connectors/source/offsets"),
    )["offsets"]
    stage.check("that is the file's end", position["offset"], {"position": source.stat().st_size})


if __name__ == "__main__":
    run("connect", main)
