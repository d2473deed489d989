"""Fetches jars from Maven Central and programs from conda-forge, the first time."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

INSTALL_DIR = Path(os.environ["INSTALL_DIR"])
POMS = Path(__file__).parent.parent / "poms"
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def once(name: str, manifest: str, command: Callable[[Path], Sequence[str]]) -> Path:
    """Has a command make the directory `name`, unless it has done so from the same manifest."""
    directory = INSTALL_DIR / name
    stamp = directory / ".installed"
    INSTALL_DIR.mkdir(parents=True, exist_ok=True)
    with (INSTALL_DIR / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != manifest:
            program, *arguments = command(directory)
            if not shutil.which(program):
                raise SystemExit(f"FAILED: {program} is needed to fetch {name}: put it on the PATH")
            print(f"installing {name} in {directory}", flush=True)
            shutil.rmtree(directory, ignore_errors=True)
            subprocess.run([program, *arguments], check=True)
            stamp.write_text(manifest)
    return directory


def jars(name: str, *, plugin: bool = False) -> Path:
    """A directory of what poms/NAME.xml depends on. A plug-in gets Kafka's jars from its worker."""
    pom = POMS / f"{name}.xml"
    maven = ["mvn", "--batch-mode", "--quiet", COPY_DEPENDENCIES, "--file", str(pom)]
    if plugin:
        maven.append("-DexcludeArtifactIds=kafka-clients,connect-api,slf4j-api")
    return once(name, pom.read_text(), lambda into: [*maven, f"-DoutputDirectory={into}"])


def programs(name: str, version: str) -> Path:
    """The `bin` directory of a package from conda-forge."""
    package = f"{name}={version}"
    create = ["micromamba", "create", "--quiet", "--yes", "--override-channels"]
    create += ["--channel", "conda-forge", package]
    return once(name, package, lambda into: [*create, "--prefix", str(into)]) / "bin"
