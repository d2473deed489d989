"""Tiered storage on a real S3 server: an upload cut short, an outage, wrong keys and a restore."""

import json
import os
import shutil
import subprocess
from typing import Any

from examples.harness.gate import Gate
from examples.harness.seaweedfs import BUCKET, SECRET_KEY, SeaweedFs, point_clients_at
from examples.harness.stage import HOST, Stage, run
from nodes import BINARY, DATA, HTTP, IDS, address, settle

TOPIC, PREFIX = "history", "cluster/one"
TIERED = {
    "remote.storage.enable": "true",
    "segment.bytes": str(2 << 20),
    "local.retention.bytes": str(2 << 20),
}
RECORD_BYTES = 50_000
# More than two segments.
RECORDS_A_STEP = 100
LOCAL_BYTES = 7 << 20


def millrace(*words: str, node: int) -> Any:  # noqa: ANN401
    command = [BINARY, *words, "--format", "json", "--admin", address(node, HTTP)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def problems(node: int) -> str:
    found = millrace("cluster", "health", node=node)["problems"]
    return "\n".join(f"{each['kind']}: {each['message']}" for each in found)


def local_bytes(node: int) -> int:
    try:
        return sum(file.stat().st_size for file in DATA.glob(f"{node}/partitions/*/*.segment"))
    except FileNotFoundError:
        return local_bytes(node)


def restart_all(stage: Stage, *, wiped: bool = False) -> None:
    """They take up the variables as they are now."""
    stage.nodes.kill(*IDS)
    for node in IDS:
        if wiped:
            shutil.rmtree(DATA / str(node))
        stage.nodes.start(node)
    settle()


def example(stage: Stage) -> None:
    store, client = SeaweedFs(stage), stage.millrace
    gate = Gate(stage, store.ports["s3"])
    point_clients_at(f"http://{HOST}:{gate.port}")
    os.environ["MILLRACE_REMOTE_STORE"] = f"s3://{BUCKET}/{PREFIX}"
    restart_all(stage)
    client.create_topic(TOPIC, 1, TIERED)
    written: list[str] = []

    def write() -> None:
        with client.producer() as producer:
            for _ in range(RECORDS_A_STEP):
                written.append(f"{len(written)} ".ljust(RECORD_BYTES, "."))
                producer.produce(TOPIC, written[-1].encode())

    def segments() -> dict[str, bool]:
        """Each folder of a segment, and whether its upload came to an end."""
        names = store.objects(PREFIX)
        parts = [name.rpartition("/")[0] for name in names if name.endswith(".log")]
        return {folder: f"{folder}/index" in names for folder in parts}

    def is_tiered() -> bool:
        is_small = all(local_bytes(node) < LOCAL_BYTES for node in IDS)
        return is_small and all(segments().values()) and not any(map(problems, IDS))

    def check_all(when: str) -> None:
        stage.until("the disks have only the newest records, and all is well", is_tiered)
        stage.check(f"every record is read {when}", client.values(TOPIC) == written, True)

    write()
    write()
    check_all("from the store and the disk")

    gate.barred = b"/index "
    write()
    stage.until("an upload has sent its parts, and not its index", gate.has_barred.is_set)
    [cut_short] = [folder for folder, is_whole in segments().items() if not is_whole]
    with stage.node_down(client.leaders(TOPIC)[0], "was uploading"):
        gate.barred = None
        stage.until("the next leader has collected it", lambda: cut_short not in segments())
        write()
    check_all("after that")

    store.stop()
    write()
    write()
    stage.until("health says why", lambda: "remote_stalled" in "".join(map(problems, IDS)))
    stage.say("\n".join(map(problems, IDS)).strip())
    kept = min(map(local_bytes, IDS))
    stage.check("the disks keep it all", kept > 2 * RECORDS_A_STEP * RECORD_BYTES, True)
    store.start()
    check_all("after the outage")

    os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
    restart_all(stage)
    write()
    stage.until("health names the keys", lambda: "SignatureDoesNotMatch" in problems(1))
    stage.say(problems(1))
    os.environ["AWS_SECRET_ACCESS_KEY"] = SECRET_KEY
    restart_all(stage)
    check_all("with the right keys again")

    restart_all(stage, wiped=True)
    [restored] = millrace("topic", "restore", TOPIC, "--yes", node=2)["partitions"]
    lost = len(written) - restored["end_offset"]
    stage.check("only the newest records are not restored", lost * RECORD_BYTES < LOCAL_BYTES, True)
    del written[restored["end_offset"] :]
    write()
    check_all("in a new cluster, which goes on from there")

    client.delete_topics(TOPIC)
    stage.until("the bucket has nothing of it", lambda: not store.objects(f"{PREFIX}/{TOPIC}"))


if __name__ == "__main__":
    run("tiering", example, {"remote.log.manager.task.interval.ms": "200"})
