"""What the Python suites share. $BROKERS names a new, empty broker."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence

ADDRESS = os.environ["BROKERS"]
CODECS = ["gzip", "snappy", "lz4", "zstd"]
HOUR_AGO_MS = int(time.time() * 1000) - 3_600_000
PATIENCE_S = 60


def numbered(start: int, stop: int) -> list[str]:
    """Distinct values that every codec shrinks."""
    return [f"{n}{' millrace' * 50}" for n in range(start, stop)]


def until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)


def run(command: Sequence[str], lines: Sequence[str] = ()) -> list[str]:
    """Feeds `lines` to a program that must succeed, and gives the lines that it prints."""
    text = "".join(f"{line}\n" for line in lines)
    done = subprocess.run(
        command, input=text, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_S, check=True
    )
    return done.stdout.splitlines()
