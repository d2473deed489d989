"""One run of an example: its nodes, the other programs that it starts, and its checks.

Every program is killed when the run ends, however it ends. They also stay in the process group
that xtask kills. Each has a log beside the nodes' own.
"""

import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from broker import ADDRESS, until
from examples.harness.client import Client
from nodes import DATA, LOGS, Nodes, settle

# A loopback address that no other run has.
HOST = ADDRESS.partition(":")[0]
# Above the nodes' ports and below the ephemeral ones, so that no connection takes one.
FIRST_PORT = 29100
# For any one step: several JVMs may be starting on two busy cores.
PATIENCE_S = 180
LOG_LINES_IN_ERRORS = 25

Found = TypeVar("Found")


def java(*class_path: Path | str, log_level: str = "info") -> list[str]:
    """The start of a command. A path is a directory of jars."""
    entries = (f"{entry}/*" if isinstance(entry, Path) else entry for entry in class_path)
    logger = "-Dorg.slf4j.simpleLogger"
    return [
        *("java", *os.environ["JVM_OPTIONS"].split(), "-cp", ":".join(entries)),
        *(f"{logger}.defaultLogLevel={log_level}", f"{logger}.showDateTime=true"),
        f"{logger}.dateTimeFormat=HH:mm:ss.SSS",
    ]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Program:
    """A process that runs in the background. It may be stopped, and started again."""

    def __init__(
        self, name: str, command: Sequence[str | Path], log: Path, env: Mapping[str, str]
    ) -> None:
        self.name, self.command, self.log, self.env = name, command, log, env
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=DATA,
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait(PATIENCE_S)
            self.process = None

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def wait(self) -> None:
        """For a program that ends by itself, which it must do with 0."""
        assert self.process
        code = self.process.wait(PATIENCE_S)
        self.process = None
        assert code == 0, self.exited(code)

    def exited(self, code: int) -> str:
        end = self.log.read_text(errors="replace").splitlines()[-LOG_LINES_IN_ERRORS:]
        return "\n".join([f"{self.name} exited with {code}; {self.log} ends:", *end])


class Stage:
    def __init__(self, name: str, nodes: Nodes, cleanup: ExitStack) -> None:
        self.name, self.nodes, self.cleanup = name, nodes, cleanup
        self.millrace = Client(ADDRESS)
        self.programs: list[Program] = []
        self.ports = itertools.count(FIRST_PORT)
        self.began = time.monotonic()

    def port(self) -> int:
        """A port on HOST that nothing else has."""
        return next(port for port in self.ports if not listens(port))

    def path(self, name: str) -> Path:
        """A place for a file or a directory, which is deleted after the run."""
        return DATA / name

    def properties(self, name: str, settings: Mapping[str, object]) -> Path:
        file = self.path(f"{name}.properties")
        lines = (f"{key}={value}\n".replace("\\", "\\\\") for key, value in settings.items())
        file.write_text("".join(lines))
        return file

    def start(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Program:
        program = Program(name, command, LOGS / f"compat-{self.name}-{name}.log", env or {})
        program.log.unlink(missing_ok=True)
        self.programs.append(program)
        self.cleanup.callback(program.kill)
        program.start()
        return program

    def until(self, what: str, condition: Callable[[], Found | None]) -> Found:
        """Gives the first true result. It fails at once if a node or a program fails meanwhile."""
        found: list[Found] = []

        def holds() -> bool:
            for node, process in self.nodes.processes.items():
                assert process.poll() is None, f"node {node} exited; see {self.nodes.logs[node]}"
            for program in self.programs:
                if program.process and (code := program.process.poll()):
                    raise AssertionError(program.exited(code))
            if result := condition():
                found.append(result)
            return bool(found)

        until(what, holds, PATIENCE_S, every_s=0.1)
        self.say(what)
        return found[0]

    @contextmanager
    def node_down(self, node: int, role: str = "") -> Iterator[None]:
        """Gives a node `kill -9`. After the block it starts again, and catches up."""
        self.nodes.kill(node)
        self.say(f"kill -9 of node {node}" + (f", which {role}" if role else ""))
        yield
        self.nodes.start(node)
        settle()
        self.say(f"node {node} is back")

    def say(self, text: str) -> None:
        print(f"{time.monotonic() - self.began:5.1f} s  {text}", flush=True)

    def check(self, what: str, found: object, wanted: object) -> None:
        """xtask counts the lines that this prints."""
        assert found == wanted, f"{what}: {difference(found, wanted)}"
        self.say(f"ok: {what}")


def difference(found: object, wanted: object) -> str:
    """The first place at which two values differ."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key in [*wanted, *found]:
            if found.get(key) != wanted.get(key):
                return f"at {key!r}, {difference(found.get(key), wanted.get(key))}"
    if isinstance(found, list) and isinstance(wanted, list):
        for index, (one, other) in enumerate(itertools.zip_longest(found, wanted)):
            if one != other:
                lengths = f"{len(found)} items for {len(wanted)}"
                return f"{lengths}, and at {index}, {difference(one, other)}"
    return f"found {found!r:.300}, wanted {wanted!r:.300}"


def run(name: str, example: Callable[[Stage], None], settings: Mapping[str, str] = {}) -> None:
    """Runs an example on three new nodes, which have these broker settings."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("FAILED: stopped by SIGTERM"))
    # The default adds 3 s to the start of each group.
    settings = {"group.initial.rebalance.delay.ms": "0", **settings}
    with Nodes(name, settings) as nodes, ExitStack() as cleanup:
        example(Stage(name, nodes, cleanup))
