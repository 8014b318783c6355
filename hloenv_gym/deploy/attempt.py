"""One search for one program, in the worker and within the user's wait: from its text to a verified plan."""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from hloenv_gym.deploy import planning, review
from hloenv_gym.deploy.record import Key, Record, this_code
from hloenv_gym.deploy.report import Report
from hloenv_gym.deploy.request import Request
from hloenv_gym.deploy.wait import Wait
from hloenv_gym.errors import (
    Activity,
    HloEnvError,
    InvalidInput,
    OutOfTime,
    Unsupported,
    WorkerCrash,
    WorkerTimeout,
    WrongReference,
)
from hloenv_gym.hlo.hashing import fingerprint
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.text import parse_module, print_module
from hloenv_gym.hlo.trip_limit import LONG_SECONDS, limited, trips, unlimited
from hloenv_gym.measure.deadline import Deadline
from hloenv_gym.measure.differences import Arrays
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.pool import Pool
from hloenv_gym.measure.records import Measurement
from hloenv_gym.measure.worker.messages import RUNNING_THE_PLAN, RUNNING_XLA, TIMING
from hloenv_gym.xla.callbacks import alterations

_XLA_AT_WORK = ("running XLA's passes", "compiling XLA's own plan", RUNNING_XLA)
# The runs of XLA's plan and ours that a search with one plan takes, and how many of them are XLA's.
_RUNS, _XLA_S_RUNS = 30, 15
_NOT_TIMED_AFRESH = "it is the search's own timing, and no time was left for another"


class Found(NamedTuple):
    record: Record
    inputs: Arrays = ()  # on which the worker checked its plan
    first_trips: str = ""  # the plan in its final form, but with the check's limit, if that is to be its last


class Attempt:
    """With `stored`, its decisions take the agent's place, and there is no limit on the time.

    With no `subject`, as for an HLO file, the worker has the last word.
    """

    def __init__(
        self,
        measurer: Measurer,
        key: Key,
        source: Source,
        subject: review.Subject | None,
        request: Request,
        stored: Record | None,
    ) -> None:
        self._measurer, self._key, self._source, self._subject = measurer, key, source, subject
        self._request, self._stored, self._plan = request, stored, stored and stored.plan
        self._is_short = self._is_planning = False
        self._has_survived: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._is_warm = threading.Event()
        self.wait = Wait(request, measurer, is_limited=stored is None)

    def run(self, stopping: threading.Event) -> Found:
        """Raises an HloEnvError when the program cannot be measured. Ctrl-C sets `stopping`."""
        pool = Pool([self._measurer])  # for its handling of Ctrl-C: one ends the search, and a second raises
        pool.stopping, warm_up = stopping, functools.partial(self._warm_up, stopping)
        try:
            found = list(pool.map(lambda *_: self._job(stopping), [None], meanwhile=warm_up))
        except KeyboardInterrupt:
            self.wait.is_abandoned = True  # or the job's thread would go on with a new worker
            self._measurer.close()
            raise
        if not found:  # stopped before the job began
            raise KeyboardInterrupt
        return found[0]

    def _warm_up(self, stopping: threading.Event) -> None:
        """Not before XLA has shown in the worker that it does not end the process."""
        try:
            if stopping.is_set() or not (self._has_survived.get() and self._subject):
                return
            if not (self._is_short and self._subject.is_spared_long_runs):
                with contextlib.suppress(Exception):  # the review meets it again, when the job has ended
                    self._subject.warm_up()
        except KeyboardInterrupt:
            stopping.set()
        finally:
            self._is_warm.set()

    def _hear(self, activity: Activity, arguments: tuple[Any, ...]) -> None:
        """Work here goes beside the worker's check, and never beside its timing."""
        if activity.text == TIMING:
            self._is_warm.wait()
        elif activity.text.startswith(RUNNING_THE_PLAN) and self._subject and self.wait.is_for_one_plan:
            from hloenv_gym.xla.regions import (
                register_regions,  # the worker has just left their code in the cache
            )

            for text in (each for each in arguments if isinstance(each, str)):
                with contextlib.suppress(HloEnvError):  # the review meets it again
                    register_regions(text)

    def _job(self, stopping: threading.Event) -> Found:
        try:
            with self._measurer.until(self.wait.deadline):
                return self._found(stopping)
        except OutOfTime as error:
            reason = str(error) + "; a larger budget may find a plan" * (not stopping.is_set())
            return Found(
                Record(self._key, Report(self._source.name, False, reason, Measurement.failed(error)))
            )
        except (WrongReference, WorkerCrash, WorkerTimeout) as error:
            return Found(self._repaired(error))
        finally:
            self._measurer.listen(None)
            self._has_survived.put(False)

    def _found(self, stopping: threading.Event) -> Found:
        measurer, inputs = self._measurer, self._source.inputs
        with _blaming(bool(self._subject)):
            searched = self._tried_out()
        # The caller's own compile now has a core to itself, since most of what follows takes just one.
        measurer.listen(self._hear)
        self._has_survived.put(True)
        started = time.monotonic()
        problem = load(measurer, searched, is_a_framework_s=bool(self._subject))
        self.wait.passes_seconds = time.monotonic() - started
        measurer.doubt(problem)
        measurer.call_on(problem, "hold")
        if self._subject and inputs is None:
            inputs = measurer.call_on(problem, "inputs")[: -1 if self._is_short else None]
        self._is_planning = True
        made = (
            planning.replayed(measurer, problem, self._plan)
            if self._plan
            else planning.searched(measurer, problem, self._request, self.wait, stopping)
        )
        if stopping.is_set() and not (made.changes or self._stored or self.wait.deadline.measurements):
            raise OutOfTime("the search was stopped before a plan was verified")
        record, first_trips = self._confirmed(problem, made), ""
        is_spared = self._is_short and self._subject and self._subject.is_spared_long_runs
        if record.fused and is_spared and searched.inputs:
            first_trips = print_module(unlimited(parse_module(made.fused), int(searched.inputs[-1])))
        return Found(record, inputs or (), first_trips)

    def _tried_out(self) -> Source:
        """What to search, once XLA's own plan for it has compiled and run. Both tell what the rest costs."""
        source, subject, wait = self._source, self._subject, self.wait
        seconds = subject.call_seconds if subject else 0.0
        is_long = self._stored.is_shortened if self._stored and self._plan else seconds > LONG_SECONDS
        short = shortened(source) if is_long else None
        traced = subject.trace_seconds if subject else 0.0
        wait.compiled(source.name, traced + self._measurer.compile_own(short or source))
        if source.inputs is None or not subject:
            self._is_short = bool(short)
            return short or source
        if not short:
            seconds = seconds if is_long else self._measurer.run_own(source, "run_seconds")
            is_too_long = seconds > LONG_SECONDS and _RUNS * seconds > wait.seconds_left
            if is_too_long and self._key.platform == "cpu" and (short := shortened(source)):
                self._measurer.compile_own(short)
        seconds = 0.0 if short and subject.is_spared_long_runs else seconds
        self._is_short, wait.run_seconds, wait.spare_runs = bool(short), seconds, subject.spare_runs
        least, usual = (wait.review_seconds,) * 2 if short else (_XLA_S_RUNS * seconds, _RUNS * seconds)
        if seconds > LONG_SECONDS and least > wait.seconds_left:
            needed = wait.spent + 3 * wait.compile_seconds + usual
            raise OutOfTime(f"one call takes {seconds:.1f} s, so checking a plan takes about {needed:.0f} s")
        if not short:
            return source
        count = self._measurer.run_own(replace(short, inputs=source.inputs), "fewest_trips")
        return replace(short, inputs=(*source.inputs, trips(count)))

    def _confirmed(self, problem: planning.Problem, made: planning.Made) -> Record:
        stored, request = self._stored, replace(self._request, budget=made.budget)
        fused = whole(made.fused, self._is_short)
        is_same = bool(stored and stored.fingerprint == fingerprint(fused))
        measured = self._verdict(problem, made, is_timed=not is_same)
        if fault := self._measurer.fault_in(problem):
            raise fault
        if stored and is_same and measured.status == "ok":
            return replace(stored, fused=fused, code=this_code())
        is_adopted, reason = review.judge(measured, request, is_changed=bool(made.changes))
        if self._subject and made.changes and (measured.verified_speedup or 0) > review.CLEAR_WIN:
            is_adopted = True  # for the review to decide
        if not (is_adopted and self._subject):
            measured = replace(measured, outputs_hash="")
        reason = "; ".join(filter(None, [reason, *(() if self._subject else problem.notes)]))
        if not is_adopted:
            report = Report(problem.name, False, reason, measured)
            return Record(self._key, report, request, planning.xla_s_plan(problem))
        report = Report(problem.name, True, reason, measured, made.changes, native_share=made.native_share)
        return Record(self._key, report, request, made.plan, fingerprint(fused), self._is_short, fused=fused)

    def _verdict(self, problem: planning.Problem, made: planning.Made, *, is_timed: bool) -> Measurement:
        """The best of a search's own timings is partly luck, so only a review may do without a new one."""
        measurer, deadline = self._measurer, self.wait.deadline
        if not (made.changes or self._request.force or self._stored):
            return self._of_xla_s_plan(problem)
        known = deadline.measurement_of(made.fused)
        is_clear = known and (known.speedup_low or 0) > review.CLEAR_WIN
        is_the_only = self.wait.is_for_one_plan and len(deadline.measurements) == 1  # so no luck chose it
        if (
            known
            and self._subject
            and (deadline.missed or (is_clear and (is_the_only or not self._is_short)))
        ):
            return known
        if deadline.missed and not known:
            raise deadline.missed
        measure, share = (measurer.time_again, 1 / 3) if self._subject else (measurer.measure_text, 1)
        with measurer.until(deadline if self._subject else Deadline(lambda: self.wait.seconds_left)):
            measured = measure(problem, made.fused, seconds=is_timed * share * review.CONFIRMATION_SECONDS)
        if not (known and measured.status == "timeout"):
            return measured
        return known if self._subject else replace(known, disturbance=_NOT_TIMED_AFRESH)

    def _of_xla_s_plan(self, problem: planning.Problem) -> Measurement:
        """A lack of time or of calm stays on the record, which is then not kept as the last word."""
        deadline = self.wait.deadline
        if failure := self._measurer.fault_in(problem) or deadline.missed or deadline.mishap:
            raise failure
        if not (tried := list(deadline.measurements.values())):
            with self._measurer.until(Deadline(lambda: self.wait.seconds_left)):
                return self._measurer.measure_own(problem)
        best = max(tried, key=lambda each: each.speedup or 0)
        return replace(best, plan_temp_bytes=best.reference_temp_bytes)

    def _repaired(self, error: HloEnvError) -> Record:
        """For a program that XLA gets wrong, or crashes or hangs on. Any other failure is raised again."""
        is_broken = not self._is_planning and (  # a plan's module may crash XLA's passes too
            error.activity.text == RUNNING_XLA
            if isinstance(error, WorkerTimeout)
            else bool(getattr(error, "signal", "")) and error.activity.text in _XLA_AT_WORK
        )
        if error.fault == "machine" or not (is_broken or isinstance(error, WrongReference)):
            raise error
        error.fault = "reference"
        repair = self._measurer.repair(self._source, xla_runs=not is_broken)
        if repair is None and isinstance(error, WorkerTimeout):  # it may just be long
            raise error
        cause = str(error) if isinstance(error, WrongReference) else f"XLA's own plan is at fault: {error}"
        report = Report(self._source.name, False, cause, Measurement.failed(error))
        return Record(self._key, report, repair=repair)


def compile_ahead(measurer: Measurer, subject: review.Subject) -> None:
    """The first steps of an attempt, which need no arguments. The attempt meets any failure again."""
    source = subject.source()
    with contextlib.suppress(HloEnvError):
        measurer.compile_and_capture((subject.call_seconds > LONG_SECONDS and shortened(source)) or source)


def load(measurer: Measurer, source: Source, *, is_a_framework_s: bool) -> planning.Problem:
    with _blaming(is_a_framework_s):
        problem = measurer.load(replace(source, barriers=True))
    if is_a_framework_s and (changes := alterations(problem.notes)):  # such as random numbers made fixed
        raise Unsupported(f"the worker could measure only an altered program ({'; '.join(changes)})")
    return problem


@contextlib.contextmanager
def _blaming(is_a_framework_s: bool) -> Iterator[None]:
    """A module that a framework wrote is no mistake of the user's."""
    try:
        yield
    except InvalidInput as error:
        if is_a_framework_s:
            raise Unsupported(str(error)) from error
        raise


def shortened(source: Source) -> Source | None:
    """With no inputs, and a limit on its outer loops as one more parameter. None if it has no such loop."""
    module = limited(parse_module(source.text or ""))
    return Source(source.name, print_module(module)) if module else None


def whole(fused: str, is_shortened: bool) -> str:
    return print_module(unlimited(parse_module(fused))) if is_shortened else fused
