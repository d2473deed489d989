"""A steady flow of input, which goes on while an example kills things."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Self


class Feed:
    """Calls `write` with 0, 1, 2 and so on, in the background, until its `with` block ends."""

    def __init__(self, write: Callable[[int], object], per_second: int = 100) -> None:
        self.write, self.pause_s = write, 1 / per_second
        # The calls that have returned.
        self.count = 0
        self.ended = Event()
        self.thread = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        self.outcome = self.thread.submit(self.flow)
        return self

    def __exit__(self, *_: object) -> None:
        self.ended.set()
        self.thread.shutdown()
        self.outcome.result()

    def flow(self) -> None:
        while not self.ended.wait(self.pause_s):
            self.write(self.count)
            self.count += 1
