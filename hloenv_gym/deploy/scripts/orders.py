"""The tuner's process: how a program starts it and gives it orders, and how it takes them."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hloenv_gym.package import FOLDER

if TYPE_CHECKING:
    from hloenv_gym.deploy.record import Record
    from hloenv_gym.deploy.scripts.jobs import Job

FOR_ONE_PLAN = 600  # seconds beyond a search's usual limits
_JOBS, _GIVE_WAY, _LINGER = b"jobs", b"give way", b"linger "
_POLL_SECONDS = 0.2
_WITHOUT_ORDERS = 60  # seconds, after which it gives its memory back


class Tuner:
    """It ends with this process, unless it is told to linger.

    If it `is_silent`, it holds none of this one's files, and Ctrl-C does not reach it.
    """

    def __init__(
        self, directory: str, devices: int = 1, *, extra_seconds: float = 0, is_silent: bool = False
    ) -> None:
        from multiprocessing.connection import Pipe  # which would delay the start of every program

        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(FOLDER.parent)]))
        # Of JAX's settings, those that change a compile travel with the jobs. The rest are the program's.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
        environment |= {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
        environment["JAX_NUM_CPU_DEVICES"] = str(devices)
        arguments = str(os.getpid()), str(extra_seconds)
        self.devices, self._started, self._gave_way = devices, time.monotonic(), math.inf
        self._orders, their_orders = socket.socketpair(type=socket.SOCK_DGRAM)
        self._results, their_results = Pipe(duplex=False)
        with their_orders, their_results:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hloenv_gym.deploy.scripts.tuner", *arguments],
                stdin=their_orders.fileno(),
                stdout=their_results.fileno(),
                stderr=subprocess.DEVNULL if is_silent else None,
                env=environment,
                cwd=directory,
                start_new_session=is_silent,
            )

    @classmethod
    def silent(cls, directory: str, devices: int = 1) -> Tuner:
        """For jobs beside a run."""
        return cls(directory, devices, extra_seconds=FOR_ONE_PLAN, is_silent=True)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def head_start(self) -> float:
        """The seconds for which it has competed for the cores."""
        return min(time.monotonic(), self._gave_way) - self._started

    def give(self, jobs: Sequence[Job]) -> None:
        """In a file, so that nobody waits for them to be read."""
        with tempfile.TemporaryFile() as file:
            pickle.dump(list(jobs), file, pickle.HIGHEST_PROTOCOL)
            file.seek(0)
            self._order(_JOBS, file.fileno())

    def give_way(self) -> None:
        """To every other process, for good."""
        self._gave_way = min(self._gave_way, time.monotonic())
        give_way(self.pid)
        self._order(_GIVE_WAY)

    def linger(self, seconds: int, lock: int | None) -> None:
        """It ends when its jobs are done, or after so long, and holds the lock until then."""
        self.give_way()
        self._order(b"%b%f" % (_LINGER, time.monotonic() + seconds), *([] if lock is None else [lock]))
        self._orders.close()
        self._process.returncode = 0  # or Python would warn that it is still running

    def has_news(self, seconds: float) -> bool:
        return self._results.poll(seconds)

    def result(self) -> tuple[Record, str] | None:
        """The next job's record and why it failed, if so. None once the process has ended."""
        try:
            return self._results.recv()
        except (EOFError, OSError):
            return None

    def end(self) -> int:
        """Its exit status. Its worker ends with it."""
        self._process.kill()
        self._orders.close()
        return self._process.wait()

    def _order(self, order: bytes, *files: int) -> None:
        with contextlib.suppress(OSError):  # that it has ended shows in its results
            socket.send_fds(self._orders, [order], files)


class Orders:
    """In the tuner. A thread follows them, and ends the process with `parent`. `worker` gives an id."""

    def __init__(self, parent: int, worker: Callable[[], int | None]) -> None:
        self._parent, self._worker = parent, worker
        self._batches: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._end, self._gives_way = math.inf, False
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def are_over(self) -> bool:
        """Whether it has been left to linger."""
        return self._end < math.inf

    def __iter__(self) -> Iterator[list[Job]]:
        with contextlib.suppress(queue.Empty):
            while (descriptor := self._batches.get(timeout=_WITHOUT_ORDERS)) is not None:
                with open(descriptor, "rb") as file:
                    jobs = pickle.load(file)
                yield jobs

    def _follow(self) -> None:
        orders, lowered = socket.socket(fileno=0), None
        orders.settimeout(_POLL_SECONDS)
        while time.monotonic() < self._end:
            is_orphan = os.getppid() != self._parent  # before the last orders are read, so none is missed
            try:
                self._take(*socket.recv_fds(orders, 64, 1)[:2])
            except OSError:
                if is_orphan and not self.are_over:
                    break
            if self._gives_way and (worker := self._worker()) and worker != lowered:
                give_way(lowered := worker)
        os._exit(1)

    def _take(self, order: bytes, files: list[int]) -> None:
        self._gives_way |= order == _GIVE_WAY
        if order == _JOBS:
            self._batches.put(files[0])
        elif order.startswith(_LINGER):
            self._end = float(order.removeprefix(_LINGER))  # the clock is the same in every process
            self._batches.put(None)


def give_way(pid: int) -> None:
    """Its later threads and children inherit this."""
    with contextlib.suppress(OSError):  # where Linux shares the cores among sessions first
        if os.getsid(pid) == pid:
            Path(f"/proc/{pid}/autogroup").write_text("19")
    for thread in {pid, *(int(each.name) for each in Path(f"/proc/{pid}/task").glob("*"))}:
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, thread, 19)
        with contextlib.suppress(OSError, AttributeError):
            os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
