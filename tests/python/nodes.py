"""Three Millrace nodes, for the suites and examples that start and kill their own.

Each node takes its address in $BROKERS and the two ports after it. $NODE_BINARY is the program,
$NODE_DATA an empty directory, and $NODE_LOGS the place for its log.
"""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from broker import ADDRESS, PATIENCE_S, until

BINARY = os.environ["NODE_BINARY"]
DATA = Path(os.environ["NODE_DATA"])
LOGS = Path(os.environ["NODE_LOGS"])
IDS = [1, 2, 3]
KAFKA, PEER, HTTP = range(3)


def address(node: int, port: int) -> str:
    host, _, first = ADDRESS.split(",")[node - 1].rpartition(":")
    return f"{host}:{int(first) + port}"


def sees_rest(node: int) -> bool:
    ask = [BINARY, "cluster", "status", "--format", "json", "--admin", address(node, HTTP)]
    done = subprocess.run(ask, capture_output=True, check=False)
    if done.returncode != 0:
        return False
    view = json.loads(done.stdout)
    unrest = view["leaderless"] + view["under_replicated"] + view["moving"]
    return [each["id"] for each in view["nodes"] if each["live"]] == IDS and unrest == 0


def settle() -> None:
    until("the cluster is at rest", lambda: all(map(sees_rest, IDS)), every_s=0.1)


class Nodes:
    """They run inside a `with` block. If that ends well, each must then exit with 0 on SIGTERM."""

    def __init__(self, suite: str, settings: Mapping[str, str]) -> None:
        self.settings = settings
        self.logs = {node: LOGS / f"compat-{suite}-node-{node}.log" for node in IDS}
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        try:
            for node in IDS:
                self.logs[node].unlink(missing_ok=True)
                self.start(node)
            settle()
        except BaseException:
            self.kill(*self.processes)
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                for process in self.processes.values():
                    process.terminate()
                codes = [self.processes[node].wait(PATIENCE_S) for node in IDS]
                assert codes == [0, 0, 0], f"on SIGTERM the nodes exited with {codes}"
        finally:
            self.kill(*self.processes)

    def start(self, node: int) -> None:
        options = [
            *("--data-dir", f"{DATA}/{node}", "--shards", "2"),
            *("--listen", address(node, KAFKA), "--http", address(node, HTTP)),
            *("--peer", address(node, PEER), "--seeds", ",".join(address(n, PEER) for n in IDS)),
            *(f"--set={key}={value}" for key, value in self.settings.items()),
        ]
        with self.logs[node].open("a") as log:
            self.processes[node] = subprocess.Popen([BINARY, "start", *options], stderr=log)

    def kill(self, *nodes: int) -> None:
        """`kill -9`."""
        for node in nodes:
            process = self.processes.pop(node)
            process.kill()
            process.wait()
