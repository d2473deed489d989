"""The Helm chart: what it renders, and a cluster of its pods."""

import json
import signal
from pathlib import Path
from typing import Any

import pytest

from deploy.common import needs_namespaces, run, until
from deploy.lab import Lab
from deploy.pods import NAMESPACE, Pods, expand, render

SECURE = "--values=secure.yaml"
NEW_CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1"


def test_each_selector_finds_the_pods_that_it_is_for() -> None:
    objects = render(SECURE)

    def selected(selector: dict[str, str]) -> list[str]:
        pods = {kind: each["spec"].get("template") for (kind, _), each in objects.items()}
        labels = {kind: pod["metadata"]["labels"] for kind, pod in pods.items() if pod}
        return [kind for kind in labels if selector.items() <= labels[kind].items()]

    def spec(kind: str, name: str = "millrace") -> dict[str, Any]:
        return dict(objects[kind, name]["spec"])

    headless = spec("Service", spec("StatefulSet")["serviceName"])
    assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)
    assert spec("StatefulSet")["podManagementPolicy"] == "Parallel"
    for selector in [
        headless["selector"],
        spec("Service")["selector"],
        spec("StatefulSet")["selector"]["matchLabels"],
        spec("PodDisruptionBudget")["selector"]["matchLabels"],
        spec("NetworkPolicy")["podSelector"]["matchLabels"],
    ]:
        assert selected(selector) == ["StatefulSet"]
    installer = spec("DaemonSet", "millrace-seccomp")["selector"]["matchLabels"]
    assert selected(installer) == ["DaemonSet"]

    watched = spec("ServiceMonitor")["selector"]["matchLabels"].items()
    found = [key for key, each in objects.items() if watched <= each["metadata"]["labels"].items()]
    assert found == [("Service", "millrace-nodes")]


def test_the_registry_is_served_and_let_through_only_if_it_is_enabled() -> None:
    kinds = ["StatefulSet", "Service", "NetworkPolicy"]
    for enabled, counts in [("false", [0, 0, 0]), ("true", [3, 1, 1])]:
        objects = render(f"--set=schemaRegistry.enabled={enabled}")
        assert [json.dumps(objects[kind, "millrace"]).count("8081") for kind in kinds] == counts


def test_settings_reach_the_node_as_they_were_written() -> None:
    rule = "RULE:^CN=(.*)$/$1/, $(POD_NAME) $$ \"a\": 'b'\n#"
    settings = {"ssl.principal.mapping.rules": rule, "log.retention.ms": 604800000}
    objects = render(f"--set-json=settings={json.dumps(settings)}", release="a")
    (container,) = objects["StatefulSet", "a-millrace"]["spec"]["template"]["spec"]["containers"]
    assert [expand(argument, {}) for argument in container["args"][-2:]] == [
        "--set=log.retention.ms=604800000",
        f"--set=ssl.principal.mapping.rules={rule}",
    ]


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("replicas=2", "/replicas"),
        ("tls.secret=a", "'secret' not allowed"),
        ("seccomp.type=RuntimeDefault", "/seccomp/type"),
        ("settings.num.partitions=3", "'num'"),
        ("serviceMonitor.secretName=", "Prometheus must log in"),
    ],
)
def test_values_that_could_not_work_are_refused(value: str, complaint: str) -> None:
    with pytest.raises(AssertionError, match=f"(?s)Error: .*{complaint}"):
        render(SECURE, f"--set={value}")


def make_secrets(place: Path) -> dict[str, Path]:
    tls, admin = place / "tls", place / "admin"
    tls.mkdir()
    admin.mkdir()
    (admin / "password").write_text("only-for-this-test")
    run(*f"{NEW_CERTIFICATE} -subj /CN=ca -keyout ../ca.key -out ca.crt".split(), cwd=tls)
    names = f"DNS:*.millrace-nodes.{NAMESPACE}.svc.cluster.local"
    node = f"""-subj /CN=node -keyout tls.key -out tls.crt -CA ca.crt -CAkey ../ca.key
        -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"""
    run(*f"{NEW_CERTIFICATE} {node}".split(), cwd=tls)
    return {"millrace-tls": tls, "millrace-admin": admin}


@needs_namespaces
def test_secured_pods_outlive_late_names_new_addresses_and_scaling(
    lab: Lab, tmp_path: Path
) -> None:
    pods = Pods(lab, make_secrets(tmp_path), SECURE)

    def millrace(line: str, given: str = "") -> str:
        return pods.running[1].exec("millrace", *line.split(), given=given)

    def until_at_rest(*ids: int) -> None:
        def is_at_rest() -> bool:
            status = json.loads(millrace("cluster status --format=json"))
            nodes = [(node["id"], node["live"], node["state"]) for node in status["nodes"]]
            counts = [status[count] for count in ["leaderless", "under_replicated", "moving"]]
            return nodes == [(each, True, "active") for each in ids] and not any(counts)

        until(f"nodes {ids} are at rest", is_at_rest)

    written: list[str] = []

    def write() -> None:
        for partition in range(3):
            written.append(f"{len(written)}{'x' * 200_000}")
            millrace(f"topic produce t --partition={partition}", given=written[-1])

    for index in range(3):
        pods.start(index)
    assert [pods.probe(index) for index in range(3)] == [503] * 3
    assert [pods.probe(index, "livenessProbe") for index in range(3)] == [200] * 3
    pods.publish()
    millrace("topic create t --partitions=3")
    millrace("schema create t-value - --type=avro", given='"string"')
    write()

    # A rolling update, a crash, and the loss of every pod at once.
    for indexes, how, code in [
        ([2], signal.SIGTERM, 0),
        ([0], signal.SIGKILL, 137),
        ([0, 1, 2], signal.SIGKILL, 137),
    ]:
        assert {pods.running[index].stop(how) for index in indexes} == {code}
        for index in indexes:
            pods.start(index)
        pods.publish()
        until_at_rest(0, 1, 2)
        write()

    pods.start(3)
    pods.publish()
    until_at_rest(0, 1, 2, 3)
    millrace("cluster decommission 3 --yes")
    assert pods.running.pop(3).wait() == 0
    until_at_rest(0, 1, 2)
    assert sorted(millrace("topic consume t").split()) == sorted(written)
    assert millrace("schema get t-value").strip() == '"string"'


@needs_namespaces
def test_the_default_pods_answer_to_the_name_of_their_service(lab: Lab) -> None:
    pods = Pods(lab, {})
    for index in range(3):
        pods.start(index)
    pods.publish()
    pod, service = pods.running[0], f"millrace.{NAMESPACE}.svc.cluster.local"
    lab.name({service: pods.running[2].address})
    assert "node 0" in pod.exec("millrace", "cluster", "health", "--wait=1m")
    assert "node 2" in pod.exec(
        "millrace", "cluster", "health", "--wait=1m", f"--admin={service}:9644"
    )
    pod.exec("millrace", "topic", "produce", "t", f"--brokers={service}:9092", given="one\n")
    assert pod.exec("millrace", "topic", "consume", "t") == "one\n"
