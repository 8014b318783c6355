"""Making plans while the program runs: with time that no other process wants, or while the program waits."""

import threading
from collections.abc import Callable
from dataclasses import replace

from hloenv_gym.deploy.messages import cause_of
from hloenv_gym.deploy.record import Record
from hloenv_gym.deploy.scripts.jobs import Job
from hloenv_gym.deploy.scripts.orders import Tuner
from hloenv_gym.deploy.scripts.standby import Standby
from hloenv_gym.deploy.scripts.usage import Usage
from hloenv_gym.measure import cores
from hloenv_gym.measure.machine import has_a_spare_core

_UNFINISHED = "the run ended before its plan was ready"


class Beside:
    """`job_of` gives None for a program that needs no job, and `swap` takes the store's plan into use."""

    def __init__(
        self,
        directory: str,
        standby: Standby,
        job_of: Callable[[Usage], Job | None],
        swap: Callable[[Usage], None],
    ) -> None:
        self._directory, self._job_of, self._swap = directory, job_of, swap
        self.has_a_spare_core = has_a_spare_core()
        self._waiting: list[Usage] = []
        self._at_hand: dict[Usage, Tuner] = {}
        self._finished: dict[Usage, threading.Event] = {}  # of those whose job has begun
        self._standby = standby
        self._news = threading.Condition()
        self._at_work = threading.Lock()  # in XLA or MLIR, where a thread must not be when Python exits
        self._is_closed = False
        self._thread: threading.Thread | None = None

    def head_start_for(self, usage: Usage) -> float:
        """Of the tuner that would make its plan."""
        return (self._at_hand.get(usage) or self._standby).head_start

    def begin(self, job: Job) -> bool:
        """On a job that lacks its arguments, for a wait to come. False if another process is waiting."""
        with self._at_work:
            if tuner := self._standby.start():
                tuner.give([replace(job.beside(), is_a_foretaste=True)])
        return bool(tuner)

    def offer(self, usage: Usage) -> None:
        """For the spare core. One such job runs at a time, also among the processes of a machine."""
        usage.note = _UNFINISHED
        with self._news:
            self._waiting.append(usage)
            self._news.notify()
            if not self._thread:
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()

    def hurry(self, usage: Usage) -> threading.Event:
        """For a program that waits. The result is set when its job has ended."""
        usage.note = usage.note or _UNFINISHED
        with self._news:
            if usage in self._waiting:
                self._waiting.remove(usage)
            if usage not in self._finished:
                self._finished[usage] = threading.Event()
                threading.Thread(target=self._try, args=(usage, True), daemon=True).start()
        return self._finished[usage]

    def relent(self, usage: Usage) -> None:
        """After a wait. If that was too short, the job goes on beside the program."""
        with self._at_work:
            if tuner := self._at_hand.get(usage):
                (tuner.give_way if self.has_a_spare_core else tuner.end)()
            if not self._standby.is_started:
                self._standby.end()

    def stand_down(self) -> None:
        with self._at_work:
            self._standby.end()

    def close(self, may_linger: Callable[[Usage], bool]) -> Tuner | None:
        """Every tuner ends, except one whose job may linger."""
        self._is_closed, kept = True, None
        with self._at_work, self._news:
            self._news.notify()
            self._standby.end()
            for usage, tuner in self._at_hand.items():
                if not kept and may_linger(usage) and tuner.is_alive:
                    kept = tuner
                else:
                    tuner.end()
        return kept

    def _work(self) -> None:
        while True:
            with self._news:
                self._news.wait_for(lambda: self._waiting or self._is_closed)
            with cores.lock("beside-a-run"):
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
                self._at_hand[usage] = self._tuner_for(job, is_awaited and not usage.waited)
                self._at_hand[usage].give([job.beside()])
        result: tuple[Record, str] | None = self._at_hand[usage].result() if job else None
        with self._at_work:
            if self._is_closed:
                return
            if job:
                self._at_hand.pop(usage).end()
            self._swap(usage)
            if result and not usage.built:
                usage.note = result[1] or result[0].report.reason
            if result or usage.built:  # or else its job may still be done after the run
                usage.arguments, usage.keeps_arguments = None, False

    def _tuner_for(self, job: Job, is_awaited: bool) -> Tuner:
        tuner = self._standby.take() if job.devices == 1 and (is_awaited or job.is_carried) else None
        tuner = tuner or Tuner.silent(self._directory, job.devices)
        if not is_awaited:
            tuner.give_way()
        return tuner
