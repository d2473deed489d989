"""The services of deploy/compose, as `docker-compose config` gives them."""

import asyncio
import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from deploy.common import DEPLOY, needs_namespaces, run, until
from deploy.lab import Container, Lab, Spec, image

HERE = DEPLOY / "compose"
pytestmark = needs_namespaces


def start(lab: Lab, name: str, service: dict[str, Any]) -> Container:
    (volume,) = service["volumes"]
    assert volume["target"] == image("VOLUME")
    options = dict(option.partition("=")[::2] for option in service["security_opt"])
    seccomp = json.loads((HERE / options["seccomp"]).read_text())
    mounts = {volume["target"]: lab.volume(volume["source"])}
    command, env = service["command"], service["environment"]
    container = lab.start(Spec(name, command, env, mounts, seccomp, service["ulimits"]["memlock"]))
    lab.name({name: container.address})
    return container


@contextmanager
def published(services: dict[str, Any], nodes: dict[str, Container]) -> Iterator[None]:
    """Forwards each published port to the container that now has that name, as Docker does."""

    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                sink.write(data)
        sink.close()

    async def forward(
        name: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(nodes[name].address, port)
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        writer.close()

    with asyncio.Runner() as runner:
        servers = [
            runner.run(
                asyncio.start_server(
                    partial(forward, name, port["target"]), port["host_ip"], port["published"]
                )
            )
            for name, service in services.items()
            for port in service["ports"]
        ]
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            for server in servers:
                server.close()


def test_the_services_form_a_cluster_and_again_at_new_addresses(lab: Lab, unpacked: Path) -> None:
    services = yaml.safe_load(run("docker-compose", "config", cwd=HERE))["services"]
    nodes: dict[str, Container] = {}

    def up(*names: str) -> None:
        nodes.update({name: start(lab, name, services[name]) for name in names})

    def until_healthy() -> None:
        for name, node in nodes.items():
            kind, *check = services[name]["healthcheck"]["test"]
            assert kind == "CMD"
            until(f"{name} is healthy", partial(node.passes, *check))

    up("millrace-3")
    until("it waits", lambda: nodes["millrace-3"].passes("true"))
    assert not nodes["millrace-3"].passes(*services["millrace-3"]["healthcheck"]["test"][1:])
    up("millrace-2", "millrace-1")
    until_healthy()

    outside = partial(run, unpacked / "bin/millrace")
    with published(services, nodes):
        status = json.loads(outside("cluster", "status", "--format=json"))
        hosts = {node["id"]: node["host"] for node in status["nodes"]}
        assert hosts == {1: "millrace-1", 2: "millrace-2", 3: "millrace-3"}
        outside("topic", "create", "t", "--partitions=3")
        for partition in range(3):
            outside("topic", "produce", "t", f"--partition={partition}", given=f"{partition}\n")

        assert [node.stop(signal.SIGTERM) for node in nodes.values()] == [0, 0, 0]
        up(*services)
        until_healthy()
        assert sorted(outside("topic", "consume", "t").split()) == ["0", "1", "2"]

    inside = "millrace topic consume t --brokers millrace-1:9092 | sort"
    assert nodes["millrace-2"].exec("sh", "-c", inside).split() == ["0", "1", "2"]
