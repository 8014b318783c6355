"""A compile of a script's, as the review sees it in the tuner's process."""

import functools
from dataclasses import replace

import cachetools

from hloenv_gym.deploy.review import Subject
from hloenv_gym.deploy.scripts.jobs import SPARE_RUNS, Job
from hloenv_gym.deploy.wait import SHORTEST_TIMING
from hloenv_gym.hlo.ir import Module
from hloenv_gym.hlo.options import for_code_generation
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.text import parse_module
from hloenv_gym.measure.differences import Arrays, Run
from hloenv_gym.measure.timing import Timer, Timing
from hloenv_gym.xla.finished import Finished
from hloenv_gym.xla.platforms import backend_for
from hloenv_gym.xla.rebuilt import Rebuilt


@cachetools.cached(cachetools.LRUCache(1), key=lambda job: job.untuned.key)  # for a foretaste and its job
def _rebuilt(job: Job) -> Rebuilt:
    return Rebuilt(backend_for("cpu"), job.untuned.report.name, *job.compile)


class ScriptSubject(Subject):
    spare_runs = SPARE_RUNS

    def __init__(self, job: Job) -> None:
        self.name, self.call_seconds, self._job = job.untuned.report.name, job.call_seconds, job
        self._rebuilt = _rebuilt(job)
        self.devices = self._rebuilt.devices
        # The worker has one device alone, and cannot time what stand-ins leave out.
        is_as_in_the_worker = self.devices == 1 and not self._rebuilt.has_stand_ins
        self.is_spared_long_runs = job.untuned.use.is_provisional and is_as_in_the_worker
        if job.is_beside:  # the program may be waiting, and its own calls are timed as well
            self.timing_seconds = SHORTEST_TIMING
        self.planned = functools.cache(self._rebuilt.planned)

    def source(self) -> Source:
        share, arguments = self._rebuilt.share, self._job.arguments
        return Source(
            self.name, self._rebuilt.text, share.of(arguments) if share and arguments else arguments
        )

    def whole_inputs(self, searched: Arrays) -> Arrays:
        return self._job.arguments or () if self._rebuilt.share else searched

    def warm_up(self) -> None:
        _ = self._rebuilt.stock

    def runs(self, plan: Finished) -> tuple[Module, Run, Run]:
        return parse_module(self._rebuilt.text), self._rebuilt.stock.compute, self.planned(plan)[1].compute

    def deployed(self, plan: Finished) -> Run:
        """Without the compile of XLA's own."""
        return self.planned(plan)[1].compute

    def timers(self, plan: Finished, inputs: Arrays) -> tuple[Timer, Timer]:
        return self._rebuilt.stock.timers_with(self.planned(plan)[1], inputs)

    def as_the_user_waits(self, timing: Timing) -> Timing:
        if not self._rebuilt.has_stand_ins:
            return timing
        # The script's own calls tell how long the real code takes, and no plan shortens that.
        real = max(self._job.call_seconds * 1e9 / timing.reference_ns - 1, 0)
        speedup, low, high = (
            each and (1 + real) / (1 / each + real) for each in (timing.speedup, timing.low, timing.high)
        )
        return replace(timing, speedup=speedup or 1.0, low=low, high=high)

    def drawback(self, plan: Finished, speedup: float) -> str:
        rebuilt, saved = self._rebuilt, self._job.untuned.use.seconds * (1 - 1 / speedup)
        if rebuilt.planned_seconds - rebuilt.stock_seconds < saved:
            return ""
        seconds = rebuilt.seconds_to_compile(self.planned(plan)[0], for_code_generation(plan.options))
        longer = seconds - rebuilt.stock_seconds
        return f"a plan ran at {speedup:.2f}x, but takes {longer:.2f} s longer to compile" * (longer >= saved)
