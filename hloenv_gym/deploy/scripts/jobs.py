"""Handing a run's functions to a process of their own.

There no crash, signal handler or setting of ours can touch the program, nor one of its own the search.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hloenv_gym.deploy.messages import warn_of
from hloenv_gym.deploy.record import Record
from hloenv_gym.deploy.request import Request
from hloenv_gym.deploy.scripts.orders import FOR_ONE_PLAN, Tuner
from hloenv_gym.errors import WorkerCrash
from hloenv_gym.hlo.trip_limit import LONG_SECONDS

_COMPILES, _BESIDE_COMPILES, _LONG_CALLS = 3.0, 2.0, 2  # what one plan takes, with a worker that has started
SPARE_RUNS = 4  # a sampler's or an adaptive solver's outputs differ, and so many runs may show why
_MOST_CALLS = 40  # that the check and timing of one plan take
_WORTH_LINGERING = 1.0  # seconds of a function
_UNASKED_SECONDS, _ASKED_SECONDS = 120, 600  # of lingering
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Job:
    untuned: Record  # the result if nothing is found
    stored: Record | None
    path: Path  # in the store
    compile: tuple[Any, ...]  # what `Rebuilt` takes
    arguments: tuple[np.ndarray, ...] | None
    call_seconds: float
    settings: tuple[tuple[str, Any], ...]  # those of JAX's that change a compile
    donor: Record | None  # of a program of the same structure
    request: Request | None = None  # of the whole run. With none, the stored record is only made again
    follows: bool = False  # an earlier job of its structure is searched, and its plan carried over
    weight: float = 0.0  # the seconds of all programs that its search serves
    is_beside: bool = False  # a run that is not tuned, so that it may get little of the cores
    is_a_foretaste: bool = False  # of a job to come, which will have the arguments. It has no result

    @property
    def devices(self) -> int:
        return self.compile[1].num_partitions

    @property
    def is_carried(self) -> bool:
        return bool(self.donor and self.donor.report.tuned)

    @property
    def run_seconds(self) -> float:
        """Of a run in its last check."""
        is_spared = self.untuned.use.is_provisional and self.devices == 1
        return min(self.call_seconds, LONG_SECONDS) if is_spared else self.call_seconds

    @property
    def least_seconds(self) -> float:
        return least_seconds(self.untuned.use.compile_seconds, self.run_seconds)

    def may_linger(self, is_asked: bool | None) -> bool:
        """Unless the user has said, only where the next run has much to gain, or has lost a plan."""
        is_worth_it = self.is_carried or self.untuned.use.seconds >= _WORTH_LINGERING
        fits = 2 * self.least_seconds < lingering_seconds(is_asked)  # or every run would try in vain
        return is_worth_it and fits if is_asked is None else is_asked

    def provisional(self) -> "Job":
        """A long call is then checked and timed on the first trips of its loops alone."""
        use = replace(self.untuned.use, is_provisional=True)
        return replace(self, untuned=replace(self.untuned, use=use))

    def beside(self) -> "Job":
        """For one plan, in a run that is not tuned."""
        return replace(self.provisional(), request=Request(0, quiet=True), is_beside=True)


def least_seconds(compile_seconds: float, call_seconds: float) -> float:
    return _COMPILES * compile_seconds + _BESIDE_COMPILES + _LONG_CALLS * call_seconds


def lingering_seconds(is_asked: bool | None) -> int:
    return _ASKED_SECONDS if is_asked else _UNASKED_SECONDS


def done(
    jobs: Sequence[Job], directory: str, end: float = math.inf, show: Callable[[int], None] = lambda _: None
) -> list[Record]:
    """A record for each, by the time that the clock reaches `end`. `show` often gets the job at hand."""
    if not jobs:
        return []
    is_for_one_plan = jobs[0].request and not jobs[0].request.budget  # also where calls are long
    extra = FOR_ONE_PLAN + _MOST_CALLS * max(job.call_seconds for job in jobs) if is_for_one_plan else 0
    tuner, records = Tuner(directory, max(job.devices for job in jobs), extra_seconds=extra), list[Record]()
    interruptions, has_ended = 0, False
    try:
        tuner.give(jobs)
        while len(records) < len(jobs) and interruptions < 2 and not has_ended and time.monotonic() < end:
            try:
                show(len(records))
                if not tuner.has_news(_POLL_SECONDS):
                    continue
                result = tuner.result()
            except KeyboardInterrupt:  # a terminal sends it to both, and the tuner keeps what it has found
                interruptions += 1
                continue
            has_ended = result is None
            if result:
                records.append(result[0])
                if result[1]:
                    warn_of(f"tuning {result[0].title} failed", WorkerCrash(result[1]))
    finally:
        status = tuner.end()
    if has_ended and not interruptions:
        warn_of("tuning ended early", WorkerCrash(f"its process exited with {status}"))
    if interruptions and jobs[0].arguments is None:  # the program itself is waiting, and was meant
        raise KeyboardInterrupt
    is_late = not (has_ended or interruptions)
    return records + [too_late(job) if is_late else job.untuned for job in jobs[len(records) :]]


def too_late(job: Job) -> Record:
    return job.untuned.rejected("no time was left for it; give it a larger budget, or --tune 0 for one plan")
