"""Containers with no engine: runc, which Docker and containerd use too, on a bridge of our own.

The machine's /usr stands in for the image's files, and the Dockerfile gives the rest of the image.
A shared /etc/hosts stands in for DNS, so a name resolves only when a test says so.
"""

import json
import os
import re
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deploy.common import DEPLOY, PATIENCE_S, run

SUBNET = "10.99.0"
DOCKERFILE = (DEPLOY / "container/Dockerfile").read_text()


def image(instruction: str) -> str:
    found: list[str] = re.findall(rf"^{instruction} (.*)$", DOCKERFILE, re.MULTILINE)
    (value,) = found
    return value


UID, GID = map(int, image("USER").split(":"))


@dataclass
class Spec:
    """What an engine would be asked for. The root is read-only, and there is no capability."""

    name: str
    args: list[str]
    env: dict[str, str]
    # The directory of the machine for each path in the container.
    mounts: dict[str, Path]
    seccomp: dict[str, Any]
    memlock_bytes: int
    resources: dict[str, Any] = field(default_factory=dict)


class Container:
    def __init__(self, runc: list[str], bundle: Path, address: str) -> None:
        self.address = address
        self.id = bundle.name
        self._runc = runc
        self._log = bundle / "log"
        with self._log.open("w") as log:
            command = [*runc, "run", "--bundle", str(bundle), self.id]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def log(self) -> str:
        return self._log.read_text()

    def is_running(self) -> bool:
        return self._process.poll() is None

    def exec(self, *command: str, given: str = "") -> str:
        return run(*self._runc, "exec", self.id, *command, given=given)

    def passes(self, *command: str) -> bool:
        assert self.is_running()
        done = subprocess.run([*self._runc, "exec", self.id, *command], capture_output=True)
        return done.returncode == 0

    def wait(self) -> int:
        return self._process.wait(PATIENCE_S)

    def stop(self, how: signal.Signals) -> int:
        run(*self._runc, "kill", self.id, str(how.value))
        return self.wait()

    def remove(self) -> None:
        subprocess.run([*self._runc, "delete", "--force", self.id], capture_output=True)
        self.wait()


class Lab:
    def __init__(self, place: Path, binary: Path) -> None:
        assert os.getpid() == 1, "these must be the suite's own namespaces"
        self._place, self._binary = place, binary
        self._containers: list[Container] = []
        self._names: dict[str, str] = {}
        root = place / "root"
        (root / "etc").mkdir(parents=True)
        for link in ["bin", "lib", "lib64"]:
            (root / link).symlink_to(f"usr/{link}")
        # Nothing listens there, so an unknown name fails at once.
        (root / "etc/resolv.conf").write_text("nameserver 127.0.0.1\n")
        self.name({})
        run("mount", "-t", "tmpfs", "tmpfs", "/run")
        run("ip", "link", "set", "lo", "up")
        run("ip", "link", "add", "lab", "up", "type", "bridge")
        run("ip", "address", "add", f"{SUBNET}.1/24", "dev", "lab")

    def name(self, addresses: dict[str, str]) -> None:
        """From now on, these names have these addresses."""
        self._names |= addresses
        lines = [f"{address} {name}\n" for name, address in self._names.items()]
        (self._place / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        (self._place / "hosts").rename(self._place / "root/etc/hosts")

    def volume(self, name: str) -> Path:
        """The same directory each time. Like a new file system, it has a lost+found."""
        path = self._place / "volumes" / name
        (path / "lost+found").mkdir(0o700, parents=True, exist_ok=True)
        os.chown(path, UID, GID)
        return path

    def start(self, spec: Spec) -> Container:
        """Each container gets an address that none has had."""
        number = len(self._containers) + 2
        space, address = f"c{number}", f"{SUBNET}.{number}"
        run("ip", "netns", "add", space)
        pair = f"link add {space} up master lab type veth peer name eth0 netns {space}"
        run("ip", *pair.split())
        inside = f"link set lo up\nlink set eth0 up\naddress add {address}/24 dev eth0\n"
        run("ip", "-netns", space, "-batch", "-", given=inside)

        bundle = self._place / f"{spec.name}-{os.urandom(4).hex()}"
        bundle.mkdir()
        (bundle / "config.json").write_text(json.dumps(self._config(spec, space)))
        runc = ["runc", "--root", str(self._place / "runc")]
        self._containers.append(Container(runc, bundle, address))
        return self._containers[-1]

    def close(self) -> None:
        for number, container in enumerate(self._containers, 2):
            container.remove()
            run("ip", "link", "delete", f"c{number}")
            print(f"--- {container.id} at {container.address}\n{container.log()}")
        run("ip", "link", "delete", "lab")
        run("umount", "--lazy", "/run")

    def _config(self, spec: Spec, space: str) -> dict[str, Any]:
        def bind(source: Path | str, path: str, mode: str) -> dict[str, Any]:
            return {"destination": path, "source": str(source), "options": ["rbind", mode]}

        def system(kind: str, path: str, *options: str) -> dict[str, Any]:
            return {"destination": path, "type": kind, "source": kind, "options": options}

        name, value = image("ENV").split("=")
        env = {"PATH": "/opt/bin:/usr/bin", name: value} | spec.env
        memlock = spec.memlock_bytes
        return {
            "ociVersion": "1.0.2",
            "hostname": spec.name,
            "root": {"path": str(self._place / "root"), "readonly": True},
            "process": {
                "args": [*json.loads(image("ENTRYPOINT")), *spec.args],
                "env": [f"{name}={value}" for name, value in env.items()],
                "cwd": "/",
                "user": {"uid": UID, "gid": GID},
                "capabilities": {},
                "noNewPrivileges": True,
                "rlimits": [{"type": "RLIMIT_MEMLOCK", "soft": memlock, "hard": memlock}],
            },
            "mounts": [
                system("proc", "/proc"),
                system("tmpfs", "/dev"),
                system("sysfs", "/sys", "ro"),
                system("cgroup", "/sys/fs/cgroup", "ro"),
                bind("/usr", "/usr", "ro"),
                bind(self._binary.parent, "/opt/bin", "ro"),
                *(bind(source, path, "rw") for path, source in spec.mounts.items()),
            ],
            "linux": {
                "namespaces": [
                    *({"type": kind} for kind in ["pid", "ipc", "uts", "mount", "cgroup"]),
                    {"type": "network", "path": f"/run/netns/{space}"},
                ],
                "resources": spec.resources,
                "seccomp": spec.seccomp,
            },
        }
