from collections.abc import Iterator
from pathlib import Path

import pytest

from deploy.common import DIST, run
from deploy.lab import Lab


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The top directory of the tarball."""
    place = tmp_path_factory.mktemp("tarball")
    (tarball,) = DIST.glob("*.tar.gz")
    run("tar", "-C", place, "-xzf", tarball)
    (top,) = place.iterdir()
    return top


@pytest.fixture
def lab(tmp_path: Path, unpacked: Path) -> Iterator[Lab]:
    lab = Lab(tmp_path, unpacked / "bin/millrace")
    yield lab
    lab.close()
