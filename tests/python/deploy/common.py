"""Where things are, and how programs are run."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pytest

DEPLOY = Path(__file__).resolve().parents[3] / "deploy"
DIST = Path(os.environ["DIST"])
PATIENCE_S = 60

# Only xtask's unshare makes pytest the first process, so no link or mount is ever the machine's.
needs_namespaces = pytest.mark.skipif(os.getpid() != 1, reason="it takes root")


def run(*command: str | Path, given: str = "", cwd: Path | None = None) -> str:
    """What a program prints. It must succeed."""
    done = subprocess.run(
        command, input=given, cwd=cwd, capture_output=True, text=True, timeout=2 * PATIENCE_S
    )
    assert done.returncode == 0, f"{command} gave {done.returncode}: {done.stdout}{done.stderr}"
    return done.stdout


def until(what: str, condition: Callable[[], bool]) -> None:
    give_up = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < give_up, f"gave up waiting until {what}"
        time.sleep(0.05)
