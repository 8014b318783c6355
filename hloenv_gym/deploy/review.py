"""The last word on a plan: it is checked and timed against the user's own compile, and judged by one rule."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from hloenv_gym.deploy.device import Device
from hloenv_gym.deploy.record import FIRST_TRIPS, Record
from hloenv_gym.deploy.report import Report, describe_speed
from hloenv_gym.deploy.request import Request
from hloenv_gym.deploy.wait import COLD_SECONDS, SHORTEST_TIMING, Wait
from hloenv_gym.errors import OutOfTime
from hloenv_gym.hlo.ir import ALIASING, Module
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.trip_limit import LONG_SECONDS
from hloenv_gym.measure import cores
from hloenv_gym.measure.check import confirm
from hloenv_gym.measure.compare import Verdict
from hloenv_gym.measure.differences import Arrays, Run, outputs_hash
from hloenv_gym.measure.machine import usable_cores
from hloenv_gym.measure.records import Measurement
from hloenv_gym.measure.timing import Timer, Timing, summarise, time_pairs
from hloenv_gym.wording import size

if TYPE_CHECKING:
    from hloenv_gym.xla.finished import Finished

CONFIRMATION_SECONDS = 1.0
_PAIRS_OF_A_TIMING = 8  # six, and the runs that prepare them
CLEAR_WIN = 1.02  # the next process compiles the plan again, and its code and buffers land elsewhere
_BEYOND_DISTURBANCE = 1.5  # busy cores hold XLA's threads up more than ours
CLEAR_SAVING = 0.95  # a smaller saving of memory is no reason to accept a slower plan


class Subject(ABC):
    """A function and one call of it, as the user runs it."""

    name: str
    baseline = "XLA"
    call_seconds = 0.0  # if the user's own calls have shown it
    trace_seconds = 0.0  # that making its module took
    compiles_when_run = False  # so that its first run is no timing, however long it is
    devices = 1  # that run it at once. The worker gets the share of one
    timing_seconds = CONFIRMATION_SECONDS
    spare_runs = 0  # that its last check should have time for, in case its outputs differ by rounding
    is_spared_long_runs = False  # the first trips of its loops are its last check, as one call is a step's

    @abstractmethod
    def source(self) -> Source:
        """With the call's arrays, if they are known."""

    def whole_inputs(self, searched: Arrays) -> Arrays:
        """What `runs` and `timers` take, given the arrays that the worker had."""
        return searched

    def warm_up(self) -> None:  # noqa: B027 - most have nothing to do
        """Compile the original, without running it."""

    @abstractmethod
    def runs(self, plan: Finished) -> tuple[Module, Run, Run]:
        """The program, and what computes it: the original, and the plan as it will be deployed."""

    def deployed(self, plan: Finished) -> Run:
        return self.runs(plan)[2]

    @abstractmethod
    def timers(self, plan: Finished, inputs: Arrays) -> tuple[Timer, Timer]:
        """Of the same two."""

    def as_the_user_waits(self, timing: Timing) -> Timing:
        """For a subject whose runs here leave something out."""
        return timing

    def drawback(self, plan: Finished, speedup: float) -> str:
        """Why a faster plan would not save the user time, if so."""
        return ""


class _Watched:
    """One side of the last check. It is timed, and runs that explain a difference end with the wait."""

    def __init__(self, run: Run, wait: Wait) -> None:
        self._run, self._wait = run, wait
        self.times: list[float] = []

    def __call__(self, inputs: Arrays) -> Arrays:
        if len(self.times) > 1 and self._wait.is_over:
            raise OutOfTime("the time ran out before rounding was shown to explain how the outputs differ")
        with cores.all_cores(usable_cores()):
            start = time.perf_counter_ns()
            outputs = self._run(inputs)
            self.times.append(time.perf_counter_ns() - start)
        return outputs


@dataclass(frozen=True)
class Review:
    subject: Subject
    device: Device

    def verdict(self, fused: str, inputs: Arrays | None) -> Verdict:
        """For a plan that no worker has checked in this process, so on variations of the inputs too."""
        return self._told(confirm(*self.subject.runs(self.device.executable(fused)), inputs, widely=True))

    def _told(self, verdict: Verdict) -> Verdict:
        return replace(verdict, message=f"against your own {self.subject.baseline} run, {verdict.message}")

    def _checked(self, record: Record, module: Module, sides: Sequence[_Watched], inputs: Arrays) -> Verdict:
        assert (searched := record.report.measurement)
        # Where both give the very bits that the worker has compared, comparing them again could add nothing.
        is_the_same = not record.is_shortened and self.subject.devices == 1
        if is_the_same and searched.outputs_hash == "".join(outputs_hash(side(inputs)) for side in sides):
            return Verdict("ok", "", searched.largest_difference or 0.0, "", searched.relative_difference)
        try:
            return self._told(confirm(module, sides[0], sides[1], inputs, widely=False))
        except OutOfTime as error:
            return self._told(Verdict("unverified", str(error)))

    def _timing(self, plan: Finished, sides: Sequence[_Watched], inputs: Arrays, wait: Wait) -> Timing:
        """The runs that checked a long function also time it, unless there is time for six pairs."""
        needed = _PAIRS_OF_A_TIMING * sum(min(side.times) for side in sides) / 1e9
        is_too_long = wait.run_seconds > LONG_SECONDS and needed > wait.seconds_left
        if is_too_long or self.subject.call_seconds > LONG_SECONDS:
            for side in sides:
                if len(side.times) == 1 and (
                    wait.run_seconds < COLD_SECONDS or self.subject.compiles_when_run
                ):
                    side(inputs)
            return summarise([(min(sides[0].times), min(sides[1].times))])
        timers = self.subject.timers(plan, inputs)
        with cores.all_cores(usable_cores()):
            # The interval of six pairs reaches their extremes, so one stray run would hide a win.
            seconds = min(self.subject.timing_seconds, max(wait.seconds_left, SHORTEST_TIMING, 2 * needed))
            timing = time_pairs(*timers, seconds)
            if _is_unclear(timing) and wait.seconds_left > max(needed, CONFIRMATION_SECONDS):
                return time_pairs(*timers, min(2 * CONFIRMATION_SECONDS, wait.seconds_left))
        return timing

    def of(self, record: Record, inputs: Arrays, wait: Wait, *, is_timed: bool) -> Record:
        """For a plan that the worker has passed. Unless `is_timed`, the record's own timing stands."""
        assert record.fused and (searched := record.report.measurement)
        plan, inputs = self.device.executable(record.fused), self.subject.whole_inputs(inputs)
        module, *runs = self.subject.runs(plan)
        sides = [_Watched(run, wait) for run in runs]
        verdict = self._checked(record, module, sides, inputs)
        measured, is_hurried = Measurement(verdict.status, verdict.message), False
        if verdict.status == "ok":
            if not is_timed:
                return record
            measured = replace(searched, largest_difference=verdict.largest_difference, outputs_hash="")
            measured = replace(measured, relative_difference=verdict.relative_difference)
            timing = self._timing(plan, sides, inputs, wait)
            is_hurried = _is_unclear(timing) and wait.seconds_left < CONFIRMATION_SECONDS
            measured = self.subject.as_the_user_waits(timing).added_to(measured)
        # One pair of long runs has no interval. It has to bear out the one that the worker found.
        lowest = min(measured.speedup or 0, searched.speedup_low or 0) if measured.pairs == 1 else None
        judged = replace(measured, speedup_low=measured.speedup_low or lowest)
        is_adopted, reason = judge(judged, record.request, baseline=self.subject.baseline)
        if is_hurried and not is_adopted:  # so the verdict is not kept
            measured = replace(measured, status=OutOfTime.status, message="too little time was left to tell")
            reason += f"; {measured.message}, and a larger budget may"
        if is_adopted and not reason:
            reason = self.subject.drawback(plan, measured.speedup or 1)
            is_adopted = not reason
        facts = {"measurement": measured, "baseline": self.subject.baseline}
        if not is_adopted:
            return record.rejected(reason, **facts)
        if ALIASING[0] in record.fused.partition("\n")[0] and ALIASING[0] not in plan.module.attrs:
            reason += (
                "; " * bool(reason)
                + f"jaxlib {record.key.jaxlib} cannot donate to a plan, so the arguments stay alive"
            )
        return replace(record, report=replace(record.report, reason=reason, **facts))  # type: ignore[arg-type]

    def by_first_trips(self, record: Record, first_trips: str, inputs: Arrays) -> Record | None:
        """The worker's verdict stands if the plan, as it is deployed, gives the very bits that it saw."""
        assert (searched := record.report.measurement)
        outputs = self.subject.deployed(self.device.executable(first_trips))(inputs)
        if not searched.outputs_hash.endswith(outputs_hash(outputs)):
            return None
        measured = replace(searched, outputs_hash="")
        is_adopted, reason = judge(measured, record.request)
        is_doubtful = measured.disturbance and (measured.speedup_low or 0) < _BEYOND_DISTURBANCE
        if is_adopted and not reason and is_doubtful:
            is_adopted, reason = False, f"no clear win: the plan ran at {describe_speed(measured)}"
        if not is_adopted:
            return record.rejected(reason, measurement=measured)
        reason = "; ".join(filter(None, [reason, FIRST_TRIPS]))
        return replace(record, report=replace(record.report, reason=reason, measurement=measured))


def _is_unclear(timing: Timing) -> bool:
    return bool(timing.disturbance) or (timing.low or 0) <= CLEAR_WIN < timing.speedup


def judge(
    measured: Measurement, request: Request, *, is_changed: bool = True, baseline: str = "XLA"
) -> tuple[bool, str]:
    """Whether to adopt a plan, and what to tell the user. One that wins by its speed needs no words."""
    if measured.status != "ok":
        return False, f"the agent's plan could not be confirmed ({measured.status}: {measured.message})"
    before, after = measured.reference_temp_bytes or 0, measured.plan_temp_bytes or 0
    cap = math.inf if request.memory_cap is None else request.memory_cap
    if after > cap:
        return (
            False,
            f"the memory cap is {size(cap)}, and the agent's needs {size(after)} and XLA's {size(before)}",
        )
    if before > cap:
        return True, "chosen to meet the memory cap"
    if request.objective == "memory" and after < CLEAR_SAVING * before:
        return True, "chosen for its memory"
    is_faster = is_changed and (measured.speedup_low or 0) > CLEAR_WIN
    if request.force:
        return True, "" if is_faster else "adopted whatever its speed, as force=True asks"
    if request.objective == "memory" and after > before:
        return False, f"the agent's plan needs {size(after)} of temporary memory, and XLA's {size(before)}"
    if not is_changed:
        return False, "the agent found no better one"
    return (
        is_faster,
        "" if is_faster else f"no clear win: the agent's plan ran at {describe_speed(measured, baseline)}",
    )


def needs_warning(report: Report, request: Request) -> bool:
    """Whether something failed, a speed-up is in doubt, or the result passes the memory cap."""
    is_over = request.memory_cap is not None and (report.temp_bytes_after or 0) > request.memory_cap
    measured = report.measurement
    return is_over or not measured or measured.status != "ok" or bool(measured.disturbance and report.tuned)
