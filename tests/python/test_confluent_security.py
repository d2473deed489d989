"""confluent-kafka, and so librdkafka, against secured brokers."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, Message, Producer

from broker import PATIENCE_S, until
from secured import MECHANISMS, SECRETS, Settings, assert_shut_out, by_certificate, by_sasl, deliver


def first_message(login: Settings, group: str, topic: str) -> Message:
    settings = {"group.id": group, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
    with closing(Consumer({**login, **settings})) as consumer:
        consumer.subscribe([topic])
        message = consumer.poll(PATIENCE_S)
        assert message is not None
        return message


@pytest.mark.parametrize("way", [*MECHANISMS, "certificate"])
def test_a_login_may_do_what_its_acls_allow(way: str) -> None:
    login = by_sasl(way) if way in MECHANISMS else by_certificate()
    producer, topic = Producer(login), f"alice-python-{way}"
    assert deliver(producer, topic, way) == 0
    assert first_message(login, topic, topic).value() == way.encode()

    assert deliver(Producer(login), "forbidden") == KafkaError.TOPIC_AUTHORIZATION_FAILED
    error = first_message(login, "forbidden", topic).error()
    assert error is not None
    assert error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_or_an_expired_token_is_refused(mechanism: str) -> None:
    login = by_sasl(mechanism, password="wrong-secret", token="expired.token")
    assert_shut_out(login, "_AUTHENTICATION")


def test_an_untrusted_client_is_refused() -> None:
    assert_shut_out(by_certificate("false-alice.pem"), " alert ")


def test_an_untrusted_broker_is_refused() -> None:
    login = {**by_certificate(), "ssl.ca.location": str(SECRETS / "false-ca.pem")}
    assert_shut_out(login, "certificate verify failed")


class Watched:
    """A producer, and whether it has logged in more often than it has connected."""

    def __init__(self, mechanism: str) -> None:
        self.has_logged_in_again = False
        settings = {"statistics.interval.ms": 100, "stats_cb": self.take_statistics}
        self.producer = Producer({**by_sasl(mechanism), **settings})

    def take_statistics(self, text: str) -> None:
        for broker in json.loads(text)["brokers"].values():
            self.has_logged_in_again |= broker["req"]["SaslHandshake"] > broker["connects"]

    def sends_after_a_second_login(self) -> bool:
        is_after = self.has_logged_in_again
        assert deliver(self.producer, "alice-python-again") == 0
        return is_after


def test_each_mechanism_logs_in_again_on_the_same_connection() -> None:
    watched = [Watched(mechanism) for mechanism in MECHANISMS]
    until(
        "each has sent a record after a second login",
        lambda: {each.sends_after_a_second_login() for each in watched} == {True},
    )
