"""Kafka's acls and configs tools manage a secured broker, and a client feels what they change."""

from collections.abc import Callable

import pytest
from confluent_kafka import KafkaError, Producer

from kafka_tools import tool
from secured import SECRETS, assert_shut_out, by_sasl, deliver

Tool = Callable[[str, str], str]

PROPERTIES = f"""
security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location={SECRETS / "ca.pem"}
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username="admin" password="admin-secret";
"""


@pytest.fixture(scope="module")
def as_admin(tmp_path_factory: pytest.TempPathFactory) -> Tool:
    file = tmp_path_factory.mktemp("admin") / "admin.properties"
    file.write_text(PROPERTIES)
    return lambda name, options: "\n".join(tool(name, f"--command-config {file} {options}"))


def test_the_acls_tool_adds_lists_and_removes(as_admin: Tool) -> None:
    acl = "--allow-principal User:alice --producer --topic lent- --resource-pattern-type prefixed"
    as_admin("AclCommand", f"--add {acl}")
    assert deliver(Producer(by_sasl("PLAIN")), "lent-out") == 0

    listed = as_admin("AclCommand", "--list --topic lent-out --resource-pattern-type match")
    assert "name=lent-, patternType=PREFIXED" in listed
    assert "principal=User:alice, host=*, operation=WRITE, permissionType=ALLOW" in listed
    assert "alice-" not in listed

    as_admin("AclCommand", f"--remove --force {acl}")
    assert deliver(Producer(by_sasl("PLAIN")), "lent-out") == KafkaError.TOPIC_AUTHORIZATION_FAILED


def test_the_configs_tool_manages_a_user_and_its_quota(as_admin: Tool) -> None:
    def configs(options: str) -> str:
        return as_admin("ConfigCommand", f"--entity-type users --entity-name bob {options}")

    bob = by_sasl("SCRAM-SHA-256", "bob", "bob-secret")
    configs("--alter --add-config SCRAM-SHA-256=[iterations=8192,password=bob-secret]")
    assert deliver(Producer(bob), "forbidden") == KafkaError.TOPIC_AUTHORIZATION_FAILED

    configs("--alter --add-config producer_byte_rate=1024,consumer_byte_rate=2048")
    configs("--alter --delete-config consumer_byte_rate")
    described = configs("--describe")
    assert "SCRAM-SHA-256=iterations=8192" in described
    assert "producer_byte_rate=1024" in described
    assert "consumer_byte_rate" not in described

    configs("--alter --delete-config SCRAM-SHA-256")
    assert_shut_out(bob, "_AUTHENTICATION")
