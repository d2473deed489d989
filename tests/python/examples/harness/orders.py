"""A shop's orders, as JSON. An order follows from its number, so a check can work it out again."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

from examples.harness.client import Client
from examples.harness.feed import Feed

TOPIC = "orders"
PARTITIONS = 3
CUSTOMERS = ["Ada", "Björn", "Chidi", "Дарья", "Emeka", "芳"]
FIRST_MS = 1_700_000_000_000
APART_MS = 10


class Order(TypedDict):
    id: int
    customer: str
    cents: int
    placed_ms: int


def order(number: int) -> Order:
    return {
        "id": number,
        "customer": CUSTOMERS[number % len(CUSTOMERS)],
        "cents": 1 + number * 7919 % 10_000,
        "placed_ms": FIRST_MS + number * APART_MS,
    }


@contextmanager
def flowing(cluster: Client) -> Iterator[Feed]:
    """Makes the topic, and writes to its partitions in turn. A customer keeps to one of them."""
    cluster.create_topic(TOPIC, PARTITIONS)
    with cluster.producer() as producer:

        def write(number: int) -> None:
            producer.produce(TOPIC, json.dumps(order(number)), partition=number % PARTITIONS)

        with Feed(write) as feed:
            yield feed
