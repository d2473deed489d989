"""An S3 server on loopback: SeaweedFS, with one bucket and one pair of keys."""

import json
import os
import socket
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from examples.harness import install
from examples.harness.stage import HOST, Stage

VERSION = "4.18"
BUCKET = "millrace"
REGION = "us-east-1"
ACCESS_KEY, SECRET_KEY = "example-access-key", "example-secret-key"
IDENTITY = {
    "name": "example",
    "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
    "actions": ["Admin", "Read", "List", "Tagging", "Write"],
}
# For clients, so that none looks for keys or a region in a file or at a metadata address.
CLIENT_ENV = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}
SERVERS = ["master", "volume", "filer", "s3"]
# The bit of a file mode that says so in Go.
DIRECTORY_MODE = 1 << 31
# Above the stage's ports and below the ephemeral ones.
PORTS = range(30000, 32768)


def point_clients_at(endpoint: str) -> None:
    """For the programs that start from now on, in place of any account or proxy of the user's."""
    for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
        del os.environ[name]
    os.environ.update(CLIENT_ENV, AWS_ENDPOINT_URL=endpoint)


def free_ports() -> Iterator[int]:
    """HOST does not keep two runs apart here. SeaweedFS also takes its ports on 127.0.0.1, and
    talks to itself through Unix sockets in /tmp that are named after them."""
    first = os.getpid() * 2 * len(SERVERS) % len(PORTS)
    for port in [*PORTS[first:], *PORTS[:first]]:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        yield port


class SeaweedFs:
    """It serves BUCKET at `endpoint`, by path. Its ports and its data last through a restart."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        ports = free_ports()
        self.ports = {server: next(ports) for server in SERVERS}
        self.grpc_ports = {server: next(ports) for server in SERVERS}
        self.endpoint = f"http://{HOST}:{self.ports['s3']}"
        data, identities = stage.path("seaweedfs"), stage.path("seaweedfs.json")
        data.mkdir()
        identities.write_text(json.dumps({"identities": [IDENTITY]}))
        command = [
            str(install.programs("seaweedfs", VERSION) / "weed"),
            *("server", "-s3", f"-dir={data}", f"-ip={HOST}", f"-s3.config={identities}"),
            *(f"-{server}.port={port}" for server, port in self.ports.items()),
            *(f"-{server}.port.grpc={port}" for server, port in self.grpc_ports.items()),
            *("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.iam=false"),
            *("-master.peers=none", "-master.electionTimeout=500ms"),
            # A bucket takes seven volumes at a time, which are 30 GB each by default.
            *("-master.volumeSizeLimitMB=1024", "-volume.max=64"),
        ]
        stage.cleanup.callback(self.remove_sockets)
        self.program = stage.start("seaweedfs", command, {"TMPDIR": str(data)})
        self.wait_until_ready()
        made = self.ask("filer", "POST", f"/buckets/{BUCKET}/")
        # Writes that race to make a bucket's first volume can fail with status 500.
        grown = self.ask("master", "GET", f"/dir/assign?collection={BUCKET}")
        assert None not in (made, grown), f"SeaweedFS made no bucket; see {self.program.log}"

    def stop(self) -> None:
        """With `kill -9`, as SIGTERM takes it 30 s. It has written whatever it acknowledged."""
        self.program.kill()

    def start(self) -> None:
        """It serves reads on return, but holds back writes until it has run for 15 s."""
        self.program.start()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            # Until the master knows of the volume server, no object can be written or read.
            status = self.ask("master", "GET", "/dir/status")
            room = status and status["Topology"]["Max"]
            return bool(room) and self.ask("s3", "GET", "/healthz") is not None

        self.stage.until("SeaweedFS is ready", ready)

    def remove_sockets(self) -> None:
        for port in [*self.ports.values(), *self.grpc_ports.values()]:
            for file in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                file.unlink()

    def ask(self, server: str, method: str, path: str) -> Any:  # noqa: ANN401
        """The reply's JSON, or None after any failure."""
        connection = HTTPConnection(HOST, self.ports[server], timeout=5)
        try:
            connection.request(method, path, headers={"Accept": "application/json"})
            reply = connection.getresponse()
            return json.loads(reply.read() or "{}") if reply.status < 300 else None
        except (OSError, HTTPException):
            return None
        finally:
            connection.close()

    def objects(self, folder: str) -> list[str]:
        """The names of all that is under a folder of the bucket."""
        listed = self.ask("filer", "GET", f"/buckets/{BUCKET}/{folder}/?limit=10000") or {}
        names: list[str] = []
        for entry in listed.get("Entries") or []:
            name = entry["FullPath"].removeprefix(f"/buckets/{BUCKET}/")
            names += self.objects(name) if entry["Mode"] & DIRECTORY_MODE else [name]
        return names
