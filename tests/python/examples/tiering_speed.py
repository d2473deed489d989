"""What tiering costs live traffic, and how fast a consumer replays from the store.

One node, SeaweedFS, the load and the replaying consumer share the machine. In production the store
and the consumer would not, so they run at the lowest priority. docs/tiering.md has the method.
"""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from statistics import median
from threading import Event, Thread, Timer
from urllib.request import ProxyHandler, build_opener

from examples.harness.seaweedfs import (
    ACCESS_KEY,
    BUCKET,
    REGION,
    SECRET_KEY,
    SeaweedFs,
    point_clients_at,
)
from examples.harness.stage import Program, Stage, listens
from nodes import BINARY, HTTP, KAFKA, Nodes, address

MIB = 1 << 20
TOPIC, PREFIX, PARTITIONS = "history", "speed", 4
HISTORY_MIB, RECORD_BYTES, MEMORY_MIB = 2048, 16 << 10, 512
ROUNDS, TURN_S = 5, 3
BROKERS = ["--brokers", address(1, KAFKA)]
NO_LINE_ENDS = bytes.maketrans(b"\r\n", b"..")
LAST = ["chrt", "--idle", "0"]


def millrace(*words: str) -> str:
    return subprocess.check_output([BINARY, *words, *BROKERS], text=True)


def metric(name: str) -> float:
    with build_opener(ProxyHandler({})).open(f"http://{address(1, HTTP)}/metrics") as page:
        lines = page.read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def configure(*settings: str) -> None:
    millrace("topic", "config", "set", TOPIC, *settings)


def fill() -> None:
    settings = ["remote.storage.enable=true", "remote.log.copy.disable=true"]
    flags = [f"--set={each}" for each in [*settings, f"segment.bytes={32 * MIB}"]]
    millrace("topic", "create", TOPIC, f"--partitions={PARTITIONS}", *flags)
    for partition in range(PARTITIONS):
        command = [BINARY, "topic", "produce", TOPIC, f"--partition={partition}", *BROKERS]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as producer:
            assert producer.stdin
            for _ in range(HISTORY_MIB * MIB // RECORD_BYTES // PARTITIONS):
                producer.stdin.write(os.urandom(RECORD_BYTES).translate(NO_LINE_ENDS) + b"\n")
        assert producer.returncode == 0


def p99_ms(workload: str) -> float:
    os.sync()
    flags = [f"--duration={TURN_S}s", "--warm-up=500ms", "--format=json"]
    result = json.loads(millrace("bench", workload, *flags))
    return float(result["turns"][0]["end_to_end"]["p99_us"]) / 1000


def spread(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def compare(
    workload: str, what: str, beside: Callable[[], AbstractContextManager[None]], counter: str
) -> None:
    quiet, busy, rates = [], [], []
    for _ in range(ROUNDS):
        quiet.append(p99_ms(workload))
        with beside():
            began, before = time.monotonic(), metric(counter)
            busy.append(p99_ms(workload))
            rates.append((metric(counter) - before) / MIB / (time.monotonic() - began))
    ratios = [one / other for one, other in zip(busy, quiet, strict=True)]
    print(f"ok: {workload}'s p99 is {spread(quiet)} ms alone, and {spread(busy)} ms {what}")
    print(f"    ratio {spread(ratios)}, while {counter} grew by {spread(rates)} MiB/s", flush=True)


@contextmanager
def uploading() -> Iterator[None]:
    """It starts once the load has, as an idle node would upload the whole history at full speed."""
    start = Timer(0.3, configure, ["remote.log.copy.disable=false"])
    start.start()
    yield
    start.join()
    configure("remote.log.copy.disable=true")
    assert metric("millrace_topic_remote_bytes") < HISTORY_MIB * MIB * 0.9, "it ran out of work"
    time.sleep(1)


@contextmanager
def repeating(command: list[str]) -> Iterator[None]:
    ended = Event()

    def repeat() -> None:
        while not ended.is_set():
            with subprocess.Popen([*LAST, *command], stdout=subprocess.DEVNULL) as process:
                while process.poll() is None and not ended.wait(0.1):
                    pass
                process.kill()

    thread = Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def mib_per_second(command: list[str]) -> float:
    began = time.monotonic()
    subprocess.run([*LAST, *command], stdout=subprocess.DEVNULL, check=True)
    return HISTORY_MIB / (time.monotonic() - began)


def race(placement: str, own: list[str], replay: list[str]) -> None:
    os.sync()
    mib_per_second(own)
    speeds = [(mib_per_second(own), mib_per_second(replay)) for _ in range(ROUNDS)]
    print(f"ok: {placement}, curl reads the store at {spread([one for one, _ in speeds])} MiB/s,")
    print(f"    and a consumer replays at {spread([other for _, other in speeds])} MiB/s:")
    print(f"    ratio {spread([other / one for one, other in speeds])}", flush=True)


def threads(program: Program) -> list[int]:
    assert program.process
    return [int(thread.name) for thread in Path(f"/proc/{program.process.pid}/task").iterdir()]


def until_listening(stage: Stage) -> None:
    stage.until("the node listens", lambda: listens(int(address(1, KAFKA).rpartition(":")[2])))


def stop_within_memory(stage: Stage, node: Program) -> None:
    assert node.process
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    peak_mib = int(status.partition("VmHWM:")[2].split()[0]) >> 10
    stage.check(
        f"the node's peak of {peak_mib} MiB is within --memory", peak_mib <= MEMORY_MIB, True
    )
    node.stop()


def measure(stage: Stage) -> None:
    store = SeaweedFs(stage)
    for thread in threads(store.program):
        os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
    start = [BINARY, "start", f"--data-dir={stage.path('node')}", f"--memory={MEMORY_MIB}MiB"]
    start += [f"--listen={address(1, KAFKA)}", f"--http={address(1, HTTP)}"]
    start += [f"--remote-store=s3://{BUCKET}/{PREFIX}"]
    start += [
        "--set=log.retention.check.interval.ms=1000",
        "--set=remote.log.manager.task.interval.ms=100",
    ]
    point_clients_at(store.endpoint)
    node = stage.start("node", start)
    until_listening(stage)
    fill()
    p99_ms("steady")
    compare("steady", "while it uploads", uploading, "millrace_remote_sent_bytes_total")

    configure("remote.log.copy.disable=false", "local.retention.bytes=0")
    stage.until("the disk has none of it", lambda: metric("millrace_topic_size_bytes") < MIB)
    parts = [name for name in store.objects(PREFIX) if name.endswith(".log")]
    own = ["curl", "--no-progress-meter", "--fail", "--noproxy", "*"]
    own += ["--parallel", "--parallel-max", "8"]
    own += ["--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
    own += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    own += [f"{store.endpoint}/{BUCKET}/{name}" for name in parts]
    replay = [BINARY, "topic", "consume", TOPIC, *BROKERS]
    race("on the same CPUs", own, replay)
    received = "millrace_remote_received_bytes_total"
    for workload in ["steady", "light"]:
        compare(workload, "during a replay", lambda: repeating(replay), received)
        compare(workload, "while curl reads the store", lambda: repeating(own), received)
    stop_within_memory(stage, node)

    first, *_, last = sorted(os.sched_getaffinity(0))
    for thread in threads(store.program):
        os.sched_setaffinity(thread, [last])
    os.sched_setaffinity(0, [first])
    node.start()
    until_listening(stage)
    race("on a CPU apart from the store's", own, replay)
    stop_within_memory(stage, node)


if __name__ == "__main__":
    with ExitStack() as cleanup:
        measure(Stage("tiering-speed", Nodes("tiering-speed", {}), cleanup))
