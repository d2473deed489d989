"""Logins to the brokers that tools/xtask/src/compat/security.rs describes, for confluent-kafka."""

import os
import time
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaError, Producer

from broker import ADDRESS, until

Settings = dict[str, Any]

SECRETS = Path(os.environ["SECRETS"])
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]


def by_sasl(
    mechanism: str, user: str = "alice", password: str = "alice-secret", token: str = "alice.token"
) -> Settings:
    login: Settings = {
        "bootstrap.servers": ADDRESS,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(SECRETS / "ca.pem"),
        "sasl.mechanism": mechanism,
    }
    if mechanism == "OAUTHBEARER":
        # The client is told a later expiry, so that it is the broker that judges.
        return {**login, "oauth_cb": lambda _: ((SECRETS / token).read_text(), time.time() + 3600)}
    return {**login, "sasl.username": user, "sasl.password": password}


def by_certificate(name: str = "alice.pem") -> Settings:
    return {
        "bootstrap.servers": os.environ["CERTIFIED_BROKERS"],
        "security.protocol": "SSL",
        "ssl.ca.location": str(SECRETS / "ca.pem"),
        "ssl.certificate.location": str(SECRETS / name),
        "ssl.key.location": str(SECRETS / name),
    }


def deliver(producer: Producer, topic: str, value: str = "value") -> int:
    """The error code of one record's delivery."""
    codes: list[int] = []
    producer.produce(topic, value, on_delivery=lambda e, _: codes.append(e.code() if e else 0))
    until("the record has an outcome", lambda: producer.poll(0.05) >= 0 and bool(codes))
    return codes[0]


def assert_shut_out(login: Settings, words: str) -> None:
    """The client must report an error with these words."""
    errors: list[KafkaError] = []
    producer = Producer({**login, "error_cb": errors.append})

    def is_reported() -> bool:
        producer.poll(0.05)
        return any(words in f"{error.name()} {error.str()}" for error in errors)

    until(f"the client reports {words}", is_reported)
