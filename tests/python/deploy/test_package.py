"""What `cargo xtask dist` makes. The package goes into a throwaway overlay of this machine."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from deploy.common import DEPLOY, DIST, PATIENCE_S, needs_namespaces, run

UNIT = "deploy/systemd/millrace.service"


def directive(unit: Path, name: str) -> list[str]:
    """The words of every line that sets it."""
    return " ".join(re.findall(rf"^{name}=(.*)$", unit.read_text(), re.MULTILINE)).split()


def test_the_checksums_cover_both_archives() -> None:
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=DIST).splitlines()
    archives = [file for file in DIST.iterdir() if file.suffix in {".gz", ".deb"}]
    assert sorted(checked) == sorted(f"{file.name}: OK" for file in archives)
    assert len(archives) == 2


def test_the_tarball_and_the_chart_are_of_the_binarys_version(unpacked: Path) -> None:
    version = run(unpacked / "bin/millrace", "--version").split()[1]
    assert unpacked.name.startswith(f"millrace-{version}-linux-")
    assert f"\nappVersion: {version}\n" in (DEPLOY / "helm/millrace/Chart.yaml").read_text()
    assert directive(unpacked / UNIT, "ExecStart")[0] == "/usr/local/bin/millrace"


def test_the_unit_allows_every_call_that_the_containers_need() -> None:
    def members(name: str) -> set[str]:
        if not name.startswith("@"):
            return {name}
        lines = run("systemd-analyze", "syscall-filter", name).splitlines()[1:]
        words = [line.strip() for line in lines if line.strip() and "#" not in line]
        return {call for word in words for call in members(word)}

    listed = ["@default", *directive(DEPLOY.parent / UNIT, "SystemCallFilter")]
    allowed = {call for name in listed for call in members(name)}
    rules = json.loads((DEPLOY / "container/seccomp.json").read_text())["syscalls"]
    needed = {call for rule in rules if rule["comment"][:5] == "node:" for call in rule["names"]}
    assert "io_uring_setup" in needed
    assert needed - allowed == set()


@pytest.fixture
def root(tmp_path: Path) -> Iterator[Path]:
    root, upper, work = (tmp_path / name for name in ["root", "upper", "work"])
    for place in [root, upper, work]:
        place.mkdir()
    layers = f"lowerdir=/,upperdir={upper},workdir={work}"
    run("mount", "-t", "overlay", "-o", layers, "overlay", root)
    for name in ["dev", "proc", "sys"]:
        run("mount", "--rbind", f"/{name}", root / name)
    # So that the package's scripts find no systemd to talk to.
    run("mount", "-t", "tmpfs", "tmpfs", root / "run")
    run("ip", "link", "set", "lo", "up")
    yield root
    run("umount", "--lazy", root)


def as_user(root: Path, user: str) -> list[str]:
    ids = [f"--reuid={user}", f"--regid={run('chroot', root, 'id', '-g', user).strip()}"]
    return ["chroot", str(root), "setpriv", *ids, "--clear-groups", "--reset-env"]


@contextmanager
def service(root: Path) -> Iterator[None]:
    """The installed unit's command, as the unit's user."""
    unit = root / "usr/lib/systemd/system/millrace.service"
    command = [*as_user(root, *directive(unit, "User")), *directive(unit, "ExecStart")]
    node = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        assert node.stderr
        first = next(line for line in node.stderr if " ready " in line or "error" in line)
        assert " ready " in first
        yield
    finally:
        node.terminate()
        node.communicate(timeout=PATIENCE_S)
    assert node.returncode == 0


@needs_namespaces
def test_the_package_serves_users_and_keeps_its_data_through_upgrade_and_purge(root: Path) -> None:
    (package,) = DIST.glob("*.deb")
    (root / "new.deb").write_bytes(package.read_bytes())
    dpkg = ["chroot", str(root), "dpkg", "--no-triggers"]
    config = root / "etc/millrace/millrace.toml"

    def millrace(*words: str, given: str = "") -> str:
        return run(*as_user(root, "nobody"), "millrace", *words, given=given)

    assert "is not started" in run(*dpkg, "--install", "/new.deb")
    assert (root / "var/lib/millrace").stat().st_mode & 0o777 == 0o700
    completions = (root / "usr/share/bash-completion/completions/millrace").read_text()
    assert completions == millrace("completions", "bash")
    config.write_text(edited := config.read_text() + "num.partitions = 2\n")
    with service(root):
        millrace("topic", "produce", "t", "--partition=1", given="kept\n")
        assert "one node at a time" in run(*dpkg, "--install", "/new.deb")
        assert millrace("topic", "consume", "t") == "kept\n"
    assert config.read_text() == edited

    assert "data stays" in run(*dpkg, "--purge", "millrace")
    assert not config.exists()
    assert not (root / "usr/bin/millrace").exists()
    run(*dpkg, "--install", "/new.deb")
    with service(root):
        assert millrace("topic", "consume", "t") == "kept\n"
