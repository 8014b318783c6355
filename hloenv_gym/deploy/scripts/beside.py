"""Making plans while the program runs: with time that no other process wants, or while the program waits."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace

from hloenv_gym.deploy.messages import cause_of
from hloenv_gym.deploy.record import Record
from hloenv_gym.deploy.scripts.jobs import Job, silent_tuner
from hloenv_gym.deploy.scripts.orders import IDLE_LOCK, Tuner
from hloenv_gym.deploy.scripts.usage import Usage
from hloenv_gym.measure import cores
from hloenv_gym.measure.machine import describe_machine, describe_threads, most_workers

_UNFINISHED = "the run ended before its plan was ready"


def has_a_spare_core() -> bool:
    return most_workers() > 1


class Beside:
    """`job_of` gives None for a program that needs no job, and `swap` takes the store's plan into use."""

    def __init__(
        self, directory: str, job_of: Callable[[Usage], Job | None], swap: Callable[[Usage], None]
    ) -> None:
        self._directory, self._job_of, self._swap = directory, job_of, swap
        self.has_a_spare_core = has_a_spare_core()
        self._waiting: list[Usage] = []
        self._at_hand: dict[Usage, Tuner] = {}
        self._finished: dict[Usage, threading.Event] = {}  # of those whose job has begun
        self._ready: tuple[Tuner, object] | None = None  # with no job yet, and the machine as it knows it
        self._right_of_way = contextlib.ExitStack()
        self._news = threading.Condition()
        self._at_work = threading.Lock()  # in XLA or MLIR, where a thread must not be when Python exits
        self._is_closed = False
        self._thread: threading.Thread | None = None

    @property
    def is_started(self) -> bool:
        """Whether a tuner is ready for the next wait."""
        return bool(self._ready and self._ready[0].is_alive and self._ready[1] == _machine())

    def is_making(self, usage: Usage) -> bool:
        return usage in self._at_hand

    def stand_by(self, job: Job | None = None) -> bool:
        """Start a tuner for a wait to come, and let it begin on a job that lacks its arguments.

        It competes for the cores, so a machine has one at a time. False if another process has it.
        """
        with self._at_work:
            if not self.is_started:
                self._stand_down()
                if not self._right_of_way.enter_context(cores.lock("ahead-of-a-run", wait=False)):
                    return False
                self._ready = silent_tuner(self._directory), _machine()
            if job and self._ready:
                self._ready[0].give([replace(job.beside(), is_a_foretaste=True)])
        return True

    def offer(self, usage: Usage) -> None:
        """For the spare core. One such job runs at a time, also among the processes of a machine."""
        usage.note = _UNFINISHED
        with self._news:
            self._waiting.append(usage)
            self._news.notify()
            if not self._thread:
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()

    def wait_for(self, usage: Usage, seconds: float) -> None:
        """If that is too short, the job goes on beside the program."""
        usage.note = usage.note or _UNFINISHED
        with self._news:
            if usage in self._waiting:
                self._waiting.remove(usage)
            if usage not in self._finished:
                self._finished[usage] = threading.Event()
                threading.Thread(target=self._try, args=(usage, True), daemon=True).start()
        try:
            self._finished[usage].wait(seconds)
        finally:
            with self._at_work:
                if tuner := self._at_hand.get(usage):
                    (tuner.give_way if self.has_a_spare_core else tuner.end)()
                if not self._ready:
                    self._right_of_way.close()

    def close(self, may_linger: Callable[[Usage], bool]) -> Tuner | None:
        """Every tuner ends, except one whose job may linger."""
        self._is_closed, kept = True, None
        with self._at_work, self._news:
            self._news.notify()
            self._stand_down()
            for usage, tuner in self._at_hand.items():
                if not kept and may_linger(usage) and tuner.is_alive:
                    kept = tuner
                else:
                    tuner.end()
        return kept

    def _stand_down(self) -> None:
        if self._ready:
            self._ready[0].end()
        self._ready = None
        self._right_of_way.close()

    def _work(self) -> None:
        while True:
            with self._news:
                self._news.wait_for(lambda: self._waiting or self._is_closed)
            with cores.lock(IDLE_LOCK):
                with self._news:
                    if self._is_closed:
                        return
                    if not self._waiting:
                        continue
                    usage = max(self._waiting, key=lambda each: each.seconds)
                    self._waiting.remove(usage)
                    self._finished[usage] = threading.Event()
                self._try(usage, False)

    def _try(self, usage: Usage, is_awaited: bool) -> None:
        try:
            self._plan(usage, is_awaited)
        except Exception as error:
            usage.note = f"making its plan failed: {cause_of(error)}"
        finally:
            self._finished[usage].set()

    def _plan(self, usage: Usage, is_awaited: bool) -> None:
        with self._at_work:
            if self._is_closed:
                return
            if job := self._job_of(usage):
                self._at_hand[usage] = self._tuner_for(job, is_awaited)
                self._at_hand[usage].give([job.beside()])
        result: tuple[Record, str] | None = self._at_hand[usage].result() if job else None
        with self._at_work:
            if self._is_closed:
                return
            if job:
                self._at_hand.pop(usage).end()
            self._swap(usage)
            if not usage.built:
                usage.note = (result[1] or result[0].report.reason) if result else "no plan was made in time"
            usage.arguments, usage.keeps_arguments = None, False

    def _tuner_for(self, job: Job, is_awaited: bool) -> Tuner:
        if self._ready and self.is_started and job.devices == 1 and (is_awaited or job.is_carried):
            (tuner, _), self._ready = self._ready, None
        else:
            tuner = silent_tuner(self._directory, job.devices)
        if not is_awaited:
            tuner.give_way()
            if not self._ready:
                self._right_of_way.close()
        return tuner


def _machine() -> object:
    """A program may set XLA's flags after a tuner has started."""
    return describe_machine(), describe_threads()
