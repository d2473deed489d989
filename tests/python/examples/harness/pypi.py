"""Fetches Python packages that are too large to be among those of the suites and the linters."""

import sys
from pathlib import Path

from examples.harness.install import once

PINS = Path(__file__).parent.parent / "requirements"


def packages(name: str) -> Path:
    """A directory, for Python's path, of what requirements/NAME.txt lists."""
    pins = PINS / f"{name}.txt"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pip += ["--no-deps", "--requirement", str(pins)]
    return once(name, pins.read_text(), lambda into: [*pip, "--target", str(into)])
