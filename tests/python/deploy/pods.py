"""The pods of the rendered chart, started as the kubelet would start them."""

import http.client
import json
import os
import re
import ssl
from pathlib import Path
from typing import Any

import yaml

from deploy.common import DEPLOY, run, until
from deploy.lab import GID, UID, Container, Lab, Spec

NAMESPACE = "queues"
# What systemd gives a container runtime by default.
MEMLOCK_BYTES = 8 << 20
CPU_PERIOD_US = 100_000


def render(*flags: str, release: str = "millrace") -> dict[tuple[str, str], Any]:
    """Each object, by its kind and its name."""
    command = ["helm", "template", release, "millrace", f"--namespace={NAMESPACE}", *flags]
    objects = yaml.safe_load_all(run(*command, cwd=DEPLOY / "helm"))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects if each}


def expand(argument: str, env: dict[str, str]) -> str:
    """As Kubernetes does: $(NAME) is a variable, and $$ is a $."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env[m[1]] if m[1] else "$", argument)


class Pods:
    def __init__(self, lab: Lab, secrets: dict[str, Path], *flags: str) -> None:
        self._lab, self._secrets = lab, secrets
        self._set = render(*flags)["StatefulSet", "millrace"]["spec"]
        self._pod = self._set["template"]["spec"]
        (self._container,) = self._pod["containers"]
        self.running: dict[int, Container] = {}

    def host(self, index: int) -> str:
        return f"millrace-{index}.{self._set['serviceName']}.{NAMESPACE}.svc.cluster.local"

    def start(self, index: int) -> None:
        """Its name is not published yet, or still has its old address."""
        name, user = f"millrace-{index}", self._pod["securityContext"]
        assert (user["runAsUser"], user["runAsGroup"], user["fsGroup"]) == (UID, GID, GID)
        fields = {
            "metadata.name": name,
            "metadata.labels['apps.kubernetes.io/pod-index']": str(index),
        }
        env: dict[str, str] = {}
        for each in self._container["env"]:
            if "value" in each:
                env[each["name"]] = expand(each["value"], env)
            else:
                env[each["name"]] = fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        args = [expand(argument, env) for argument in self._container["args"]]
        mounts = {
            mount["mountPath"]: self._volume(mount["name"], name)
            for mount in self._container["volumeMounts"]
        }
        limits = self._container["resources"]["limits"]
        resources = {
            "memory": {"limit": int(limits["memory"].removesuffix("Gi")) << 30},
            "cpu": {"quota": limits["cpu"] * CPU_PERIOD_US, "period": CPU_PERIOD_US},
        }
        spec = Spec(name, args, env, mounts, strict_profile(), MEMLOCK_BYTES, resources)
        self.running[index] = self._lab.start(spec)
        until(f"{name} is live", lambda: self.probe(index, "startupProbe") == 200)

    def publish(self) -> None:
        """DNS catches up, and then every pod must become ready."""
        self._lab.name({self.host(index): pod.address for index, pod in self.running.items()})
        until("all are ready", lambda: {self.probe(i) for i in self.running} == {200})

    def probe(self, index: int, kind: str = "readinessProbe") -> int | None:
        """The kubelet dials the pod's address, and does not check its certificate."""
        pod, request = self.running[index], self._container[kind]["httpGet"]
        assert pod.is_running()
        ports = {port["name"]: port["containerPort"] for port in self._container["ports"]}
        address = f"{pod.address}:{ports[request['port']]}"
        connection = http.client.HTTPConnection(address, timeout=5)
        if request["scheme"] == "HTTPS":
            trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
            connection = http.client.HTTPSConnection(address, timeout=5, context=trusting)
        try:
            connection.request("GET", request["path"])
            return connection.getresponse().status
        except OSError:
            return None
        finally:
            connection.close()

    def _volume(self, name: str, pod: str) -> Path:
        if name in [claim["metadata"]["name"] for claim in self._set["volumeClaimTemplates"]]:
            return self._lab.volume(f"{name}-{pod}")
        (secret,) = [each["secret"] for each in self._pod["volumes"] if each["name"] == name]
        source = self._secrets[secret["secretName"]]
        for file in source.iterdir():
            os.chown(file, 0, GID)
            file.chmod(secret["defaultMode"])
        return source


def strict_profile() -> dict[str, Any]:
    """The profile, but a call that it lacks kills the node, and so cannot go unnoticed."""
    rules = json.loads((DEPLOY / "container/seccomp.json").read_text())["syscalls"]
    # The C library tries these first, and does without.
    refused = {"action": "SCMP_ACT_ERRNO", "errnoRet": 38}
    netlink = {"index": 0, "op": "SCMP_CMP_EQ", "value": 16}
    tried = [refused | {"names": ["clone3"]}, refused | {"names": ["socket"], "args": [netlink]}]
    return {"defaultAction": "SCMP_ACT_KILL_PROCESS", "syscalls": rules + tried}
