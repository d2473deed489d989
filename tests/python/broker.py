"""What the Python suites share. $BROKERS names a new, empty broker, or a cluster's."""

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


def until(
    what: str, condition: Callable[[], bool], patience_s: float = PATIENCE_S, every_s: float = 0.01
) -> None:
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(every_s)


def run(
    command: Sequence[str],
    lines: Sequence[str] = (),
    *,
    check: bool = True,
    with_errors: bool = False,
) -> list[str]:
    """Feeds `lines` to a program, which must succeed if `check`, and gives the lines it prints."""
    done = subprocess.run(
        command,
        input="".join(f"{line}\n" for line in lines),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if with_errors else None,
        text=True,
        timeout=PATIENCE_S,
        check=check,
    )
    return done.stdout.splitlines()
