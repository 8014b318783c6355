"""Several measurers at once. Work is spread as whole jobs, so a module stays with one worker."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

from hloenv_gym.errors import InvalidInput
from hloenv_gym.measure.machine import usable_cores
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.records import Settings

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Pool:
    def __init__(self, measurers: Sequence[Measurer]) -> None:
        self.measurers = list(measurers)
        self.stopping = threading.Event()  # set on Ctrl-C: jobs under way should wrap up

    @classmethod
    def local(cls, settings: Settings, jobs: int = 1) -> "Pool":
        most = 1 if settings.threads == "all" else len(usable_cores())
        if not 1 <= jobs <= most:
            raise InvalidInput(f"jobs must be from 1 to {most}: each worker needs its cores to itself")
        return cls([Measurer(settings) for _ in range(jobs)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stopping.set()
        for measurer in self.measurers:
            measurer.close()

    def map(self, job: Callable[[Measurer, _Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Results as they finish. A first Ctrl-C starts no more jobs and sets `stopping`; a second raises."""
        waiting: queue.SimpleQueue[_Item] = queue.SimpleQueue()
        finished: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        for item in items:
            waiting.put(item)

        def work(measurer: Measurer) -> None:
            try:
                while not self.stopping.is_set():
                    finished.put(("result", job(measurer, waiting.get_nowait())))
            except queue.Empty:
                pass
            except BaseException as error:  # raised again in the caller's thread
                finished.put(("error", error))
            finished.put(("done", None))

        for measurer in self.measurers:
            threading.Thread(target=work, args=(measurer,), daemon=True).start()
        running = len(self.measurers)
        while running:
            try:
                outcome, value = finished.get()
            except KeyboardInterrupt:
                if self.stopping.is_set():
                    raise
                self.stopping.set()
                continue
            running -= outcome == "done"
            if outcome == "error":
                raise value
            if outcome == "result":
                yield value
