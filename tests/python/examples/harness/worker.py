"""A Kafka Connect worker in distributed mode, and its REST API."""

import json
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from examples.harness import install
from examples.harness.stage import HOST, PATIENCE_S, Stage, java

GROUP = "connect"
SETTINGS = {
    "group.id": GROUP,
    "config.storage.topic": "connect-configs",
    "offset.storage.topic": "connect-offsets",
    "status.storage.topic": "connect-status",
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    # The rest only make an example quick.
    "plugin.discovery": "service_load",
    "offset.storage.partitions": 1,
    "status.storage.partitions": 1,
    "offset.flush.interval.ms": 500,
    "scheduled.rebalance.max.delay.ms": 0,
}


class Worker:
    """Workers of one stage form a cluster. Each of `plugins` is a directory of jars."""

    def __init__(
        self, stage: Stage, name: str, plugins: Sequence[Path], settings: Mapping[str, object] = {}
    ) -> None:
        self.stage, self.port = stage, stage.port()
        self.id = f"{HOST}:{self.port}"
        plugin_path = stage.path(f"{name}-plugins")
        plugin_path.mkdir()
        for plugin in plugins:
            (plugin_path / plugin.name).symlink_to(plugin)
        own = {
            "bootstrap.servers": stage.millrace.address,
            "listeners": f"http://{self.id}",
            "plugin.path": plugin_path,
        }
        file = stage.properties(name, {**SETTINGS, **own, **settings})
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        self.program = stage.start(name, [*java(install.jars("connect-runtime")), main, file])

    def ask(self, method: str, path: str, body: object = None) -> Any:  # noqa: ANN401
        """The reply's JSON, or None while the worker is starting, rebalancing or without it."""
        connection = HTTPConnection(HOST, self.port, timeout=PATIENCE_S)
        try:
            text = None if body is None else json.dumps(body)
            connection.request(method, path, text, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            answer = reply.read().decode()
        except (ConnectionError, HTTPException):
            return None
        finally:
            connection.close()
        if reply.status in (404, 409) or (path == "/health" and reply.status >= 500):
            return None
        assert reply.status < 300, f"{method} {path} gave {reply.status}: {answer}"
        return json.loads(answer or "{}")

    def wait_until_ready(self) -> None:
        self.stage.until(f"{self.program.name} is ready", lambda: self.ask("GET", "/health"))

    def create(self, name: str, settings: Mapping[str, object]) -> None:
        """Creates a connector, and waits until its tasks run."""
        path, config = f"/connectors/{name}/config", {k: str(v) for k, v in settings.items()}
        self.stage.until(f"connector {name} is created", lambda: self.ask("PUT", path, config))
        self.stage.until(f"connector {name} runs", lambda: self.running(name))

    def running(self, connector: str) -> list[str]:
        """The worker of each task, once all of them run. Nothing may have failed."""
        status = self.ask("GET", f"/connectors/{connector}/status")
        if not status:
            return []
        parts = [status["connector"], *status["tasks"]]
        for part in parts:
            assert part["state"] != "FAILED", f"{connector} failed: {part.get('trace')}"
        if any(part["state"] != "RUNNING" for part in parts):
            return []
        return [task["worker_id"] for task in status["tasks"]]
