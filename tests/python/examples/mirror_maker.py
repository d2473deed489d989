"""MirrorMaker 2 moves two topics and two groups from Apache Kafka to Millrace, and then back.

`move` is the procedure of docs/migrating.md. A Millrace node gets `kill -9` during each copy.
"""

from functools import partial
from pathlib import Path

from confluent_kafka import Message, Producer

from examples.harness import install
from examples.harness.client import Client
from examples.harness.feed import Feed
from examples.harness.kafka import start_kafka
from examples.harness.stage import HOST, Program, Stage, java, run
from examples.harness.worker import SETTINGS as WORKER

ORDERS = {"retention.ms": "86400000", "compression.type": "zstd"}
PRICES = {"cleanup.policy": "compact", "min.compaction.lag.ms": "3600000"}


def main(stage: Stage) -> None:
    install.jars("connect-runtime")
    kafka = start_kafka(stage)
    kafka.create_topic("orders", 3, ORDERS)
    kafka.create_topic("prices", 1, PRICES)
    with kafka.producer() as producer:
        for n in range(300):
            order(producer, "history", n)
            # Some are tombstones.
            producer.produce("prices", key=f"item {n % 7}", value=str(n) if n % 5 else None)

    move(stage, "to-millrace", kafka, stage.millrace)
    # MirrorMaker would add its copies to what these topics have.
    kafka.delete_topics("orders", "prices")
    move(stage, "to-kafka", stage.millrace, kafka)


def move(stage: Stage, name: str, old: Client, new: Client) -> None:
    stage.say(f"the move {name} begins")
    abort_an_order(old)
    for group in ("billing", "audit"):
        old.consume(group, "orders")
    mirror = start_mirror_maker(stage, name, old, new)

    def copied(n: int) -> None:
        """Three orders in a row are one for each partition."""
        orders = {f"{name} {each}" for each in range(n, n + 3)}
        stage.until(f"order {n} is copied", lambda: orders <= set(new.values("orders")))

    def audit_has_offsets() -> bool:
        old.consume("audit", "orders")
        return len(new.offsets("audit")) == 3

    with old.producer() as producer, Feed(partial(order, producer, name)) as feed:
        copied(0)
        stage.until("audit has offsets on both, and falls behind from now", audit_has_offsets)
        with stage.node_down(stage.millrace.leaders("orders")[0], "leads orders-0"):
            copied(feed.count + 1)
        limit = str(feed.count << 30)
        old.configure("orders", "retention.bytes", limit)

    # The producers have stopped. The consumers finish, and MirrorMaker catches up.
    old.consume("billing", "orders")
    check_copy(stage, "orders", {**ORDERS, "retention.bytes": limit}, old, new)
    check_copy(stage, "prices", PRICES, old, new)
    stored = new.values("orders", "read_uncommitted")
    stage.check("the aborted order was not copied", stored.count("aborted"), 0)
    ends = {record.partition(): (record.offset() or 0) + 1 for record in new.read("orders")}
    stage.check_soon("billing's offsets are at the end", lambda: new.offsets("billing"), ends)
    mirror.stop()

    # The applications start on the new cluster.
    with new.producer() as producer:
        for n in range(30):
            order(producer, f"after {name}", n)
    after = {f"after {name} {n}" for n in range(30)}
    billed = new.consume("billing", "orders")
    stage.check("billing reads only what is new", sorted(billed), sorted(after))
    unread, resumed = {*old.consume("audit", "orders"), *after}, new.consume("audit", "orders")
    repeats, audited = len(resumed) - len(unread), len(new.read("orders")) - len(unread)
    stage.check(f"audit misses none of its {len(unread)} records", unread - set(resumed), set())
    stage.check(f"it repeats {repeats} of the {audited} that it had read", repeats < audited, True)


def start_mirror_maker(stage: Stage, name: str, old: Client, new: Client) -> Program:
    replicas = 3 if new is stage.millrace else 1
    internal_topics = ["config.storage", "offset.storage", "status.storage"]
    internal_topics += ["checkpoints.topic", "heartbeats.topic"]
    settings = {
        "old.bootstrap.servers": old.address,
        "new.bootstrap.servers": new.address,
        "listeners": f"http://{HOST}:{stage.port()}",
        # The Kafka here has one node. The offset syncs are kept on the old cluster.
        "replication.factor": replicas,
        **{f"{topic}.replication.factor": replicas for topic in internal_topics},
        "offset-syncs.topic.replication.factor": 3 if old is stage.millrace else 1,
        "new.worker.sync.timeout.ms": WORKER["worker.sync.timeout.ms"],
        # The rest only make the example quick.
        "refresh.topics.interval.seconds": 1,
        "sync.topic.configs.interval.seconds": 1,
        "plugin.discovery": "service_load",
        "new.plugin.discovery": "service_load",
        "new.offset.storage.partitions": 1,
        "new.status.storage.partitions": 1,
    }
    file = stage.properties(name, settings)
    file.write_text(Path(__file__).with_suffix(".properties").read_text() + file.read_text())
    program = "org.apache.kafka.connect.mirror.MirrorMaker"
    return stage.start(name, [*java(install.jars("connect-runtime")), program, file])


def check_copy(
    stage: Stage, topic: str, settings: dict[str, str], old: Client, new: Client
) -> None:
    records = contents(old.read(topic))
    what = f"{topic} has its {len(records)} records"
    stage.check_soon(what, lambda: contents(new.read(topic)), records)
    stage.check_soon(
        f"{topic} has its {len(settings)} settings", lambda: new.own_settings(topic), settings
    )


def order(producer: Producer, series: str, n: int) -> None:
    key = f"customer {n % 12}"
    producer.produce("orders", f"{series} {n}", key, n % 3, headers={"series": series})


def abort_an_order(cluster: Client) -> None:
    producer = Producer({**cluster.settings, "transactional.id": "undecided"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce("orders", "aborted")
    producer.flush()
    producer.abort_transaction()


def contents(records: list[Message]) -> list[object]:
    """All but the offsets, which a copy does not keep."""
    return [(r.partition(), r.key(), r.value(), r.headers(), r.timestamp()) for r in records]


if __name__ == "__main__":
    run("mirror-maker", main)
