"""One module inside the worker: XLA's executable, and the check that plans must pass."""

import contextlib
import functools
import time
from collections.abc import Callable, Collection

from hloenv_gym.errors import Unsupported, WrongReference
from hloenv_gym.fusion.kinds.library import keeps_signed_zeros
from hloenv_gym.hlo.ir import Module
from hloenv_gym.hlo.plain_windows import crops
from hloenv_gym.measure.check import OutputCheck
from hloenv_gym.measure.compare import Arrays, Verdict
from hloenv_gym.measure.deadline import extra_seconds
from hloenv_gym.measure.records import Settings
from hloenv_gym.measure.worker.branches import Branches
from hloenv_gym.measure.worker.messages import RUNNING_THE_PLAN, RUNNING_XLA, Announce
from hloenv_gym.measure.worker.opinion import Opinion, is_plain
from hloenv_gym.measure.worker.own_plan import OwnPlan
from hloenv_gym.xla import profiler
from hloenv_gym.xla.backend import Backend
from hloenv_gym.xla.executable import Executable

_LEAST_PATIENCE = 1.0  # seconds for a run on inputs that may keep a loop from ending
_MOST_EXTRA = 4.0  # seconds more on a slow machine
_VARIED_BYTES_A_SECOND = 2e7
_PATIENCE = 50  # times the run on valid inputs
_PROFILED_SECONDS, _PROFILED_RUNS = 0.5, 4  # of the processor's time
_OPINION = "asking for a third opinion"


class Reference:
    """`skipped` names the optional activities that brought an earlier worker down.

    If it `is_doubted`, no plan passes until XLA's own result has been compared with a plainer compile's.
    """

    def __init__(
        self,
        backend: Backend,
        own: OwnPlan,
        inputs: Arrays | None,
        settings: Settings,
        announce: Announce,
        skipped: Collection[str] = (),
        is_doubted: bool = False,
    ) -> None:
        self.text, self.reference, self._announce, self._skipped = own.text, own.executable, announce, skipped
        self._backend, self._timeout, self._is_doubted = backend, settings.timeout, is_doubted
        self.loop_warning = own.loop_warning(has_own_inputs=inputs is not None)
        self.compile_seconds, self._longest_run = own.compile_seconds, 0.0
        self._is_announced, self._is_borne_out, self._objection = False, False, ""
        self.check = OutputCheck(own.module, self._run_reference, inputs, settings.seed)
        self.arguments = self.reference.put(self.check.first.inputs)
        self._has_opinion = not backend.has_device_clock and _OPINION not in skipped
        if crops(self.text):
            self.question()
        seconds = _LEAST_PATIENCE + _PATIENCE * self._longest_run + min(extra_seconds(), _MOST_EXTRA)
        seconds += self.check.bytes / _VARIED_BYTES_A_SECOND
        self._patience = min(seconds, settings.timeout) if self.loop_warning else None
        self.check.widen(self._may_vary, self._run_opinion if self._has_opinion else None)
        announce("finding the branches that XLA's own plan runs")
        self.branches = Branches(backend, self.reference, self._launched, own.opened, settings.seed)
        self.bytes = self.check.bytes + sum(array.nbytes for array in self.check.first.inputs)

    @functools.cached_property
    def launches(self) -> dict[str, list[float]]:
        """The nanoseconds of each launch of each of XLA's kernels, in one run."""
        return profiler.launches(self.reference, self.arguments)

    def question(self) -> None:
        """Raises WrongReference if XLA's own result is wrong. It costs a compile, so it waits for a cause."""
        self._objection = self._considered_objection
        self._stand_by_objection()

    def verdict(self, plan: Executable, module: Module | None) -> Verdict:
        """`module` is the plan as it was written, unless XLA made it."""

        def run(inputs: Arrays) -> Arrays:
            self._announce(f"{RUNNING_THE_PLAN}{self.loop_warning}")
            return plan.run(self.arguments) if inputs is self.check.first.inputs else plan.compute(inputs)

        self._stand_by_objection()
        verdict = self.check.verdict(
            run, signed_zeros=keeps_signed_zeros(plan.module), is_hashed=self._is_doubted
        )
        if self._is_doubted and not self._is_borne_out and verdict.status == "ok" and module:
            self._is_borne_out = is_plain(plan.module, self.text)
        is_open = self._is_doubted and not self._is_borne_out
        if is_open or verdict.status == "mismatch" or (verdict.status != "ok" and "_opinion" in vars(self)):
            self.question()
        if verdict.status != "ok" or module is None:
            return verdict
        apart = self.branches.verdict(
            module,
            self.check.first.inputs,
            lambda name, may_not_end: self._may(f"checking {name}", self._patience if may_not_end else None),
        )
        return (
            verdict
            if apart.status == "ok"
            else Verdict(apart.status, apart.message, verdict.largest_difference)
        )

    def _stand_by_objection(self) -> None:
        if self._objection:
            raise WrongReference(f"XLA's own result is at fault: {self._objection}")

    @functools.cached_property
    def _opinion(self) -> Opinion | None:
        try:
            is_wanted = self._has_opinion and self._may(_OPINION, self._timeout)
            return Opinion(self._backend, self.text) if is_wanted else None
        except Unsupported:
            return None

    @functools.cached_property
    def _considered_objection(self) -> str:
        if self._opinion and self._may(_OPINION, self._timeout):
            with contextlib.suppress(Unsupported):
                return self._opinion.objection(self.check.first)
        return ""

    def _run_opinion(self, inputs: Arrays) -> Arrays:
        return self._opinion.run(inputs) if self._opinion and self._may(_OPINION, self._timeout) else ()

    def _launched(self, executable: Executable, is_enough: Callable[[set[str]], bool]) -> Collection[str]:
        """A loop of tiny kernels is far slower under the profiler. A branch that comes too late is idle."""
        return profiler.launched(
            executable, self.arguments, _PROFILED_SECONDS + _PROFILED_RUNS * self._longest_run, is_enough
        )

    def _may_vary(self, name: str) -> bool:
        self._is_announced = self._may(f"{RUNNING_XLA} on {name}", self._patience)
        return self._is_announced

    def _may(self, activity: str, seconds: float | None = None) -> bool:
        if activity not in self._skipped:
            self._announce(activity, seconds, is_optional=True)
        return activity not in self._skipped

    def _run_reference(self, inputs: Arrays) -> Arrays:
        was_announced, self._is_announced = self._is_announced, False
        if not was_announced:
            self._announce(f"{RUNNING_XLA}{self.loop_warning}", self._timeout)
        started = time.perf_counter()
        outputs = self.reference.compute(inputs)
        self._longest_run = max(self._longest_run, time.perf_counter() - started)
        return outputs
