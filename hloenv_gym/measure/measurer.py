"""The one interface for measuring. It works the same over a local process and a remote one."""

import functools
import re
from collections.abc import Mapping
from typing import Any, Self

from hloenv_gym.errors import HloEnvError, InvalidInput, WorkerCrash
from hloenv_gym.fusion.emit import fused_module
from hloenv_gym.fusion.plan import Plan
from hloenv_gym.fusion.state import FusionState
from hloenv_gym.hlo.limits import check_memory
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.text import print_module
from hloenv_gym.measure.cache import Key, MeasurementCache
from hloenv_gym.measure.messages import Captured, NotPrepared
from hloenv_gym.measure.problem import Problem
from hloenv_gym.measure.records import Measurement, Settings
from hloenv_gym.measure.worker import LocalWorker, Worker

TIMING_SECONDS = 0.5


class Measurer:
    def __init__(
        self,
        settings: Settings | None = None,
        worker: Worker | None = None,
        cache: MeasurementCache | None = None,
    ) -> None:
        self.settings = settings or Settings()
        self.worker = worker or LocalWorker(self.settings)
        self.measurements = 0  # how many times it has compiled and timed something
        self._cache = cache

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.worker.close()

    @functools.cached_property
    def description(self) -> tuple[str, str]:
        """The worker's machine, and its version of jaxlib."""
        return self.worker.call("describe")

    def load(self, source: Source) -> Problem:
        """Raises an HloEnvError that names the cause when the module cannot be used."""
        problem = Problem.of(source, self._capture(source), self.settings.platform)
        if not self.settings.compile_only:
            entry = problem.graph.module.entry
            arguments = sum(parameter.shape.bytes for parameter in entry.parameters())
            check_memory(arguments, entry.by_name()[entry.root].shape.bytes, 0, self.settings.memory_gb)
        return problem

    def _capture(self, source: Source) -> Captured:
        try:
            return self.worker.call("capture", source.name, source.read(), source.barriers)
        except WorkerCrash as error:
            # XLA's parsers answer some malformed modules by aborting.
            if re.match(r"the worker died \(SIG(ABRT|SEGV|FPE|ILL)\) while reading the module", str(error)):
                raise InvalidInput(
                    f"{source.name}: it is malformed, and XLA's reader gave up: {error}"
                ) from error
            raise

    def measure(
        self,
        problem: Problem,
        plan: Plan | FusionState,
        *,
        seconds: float = TIMING_SECONDS,
        timeout: float | None = None,
    ) -> Measurement:
        """Compile a plan, check its outputs, and time it against XLA's for about `seconds`.

        A failure comes back as a status. Only a plan that does not fit the problem raises.
        """
        state = problem.replay(plan) if isinstance(plan, Plan) else plan
        key = self._key(problem, problem.plan_of(state), seconds) if self._cache else {}
        if self._cache and (known := self._cache.get(key)):
            return known
        result = self.measure_text(
            problem, print_module(fused_module(state)), seconds=seconds, timeout=timeout
        )
        if self._cache:
            self._cache.put(key, result)
        return result

    def measure_text(
        self, problem: Problem, fused: str, *, seconds: float = TIMING_SECONDS, timeout: float | None = None
    ) -> Measurement:
        return self._measurement(problem, "measure", fused, seconds, timeout)

    def measure_flags(
        self, problem: Problem, flags: Mapping[str, str], *, seconds: float = TIMING_SECONDS
    ) -> Measurement:
        """XLA's own pipeline under some of its flags, against the same without them."""
        return self._measurement(problem, "measure_flags", dict(flags), seconds, None)

    def time_kernels(self, fused: str, *, seconds: float, timeout: float | None = None) -> dict[str, float]:
        self.measurements += 1
        return self.worker.call("time_kernels", fused, seconds, timeout=timeout)

    def call_on(self, problem: Problem, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Call a method of the service on a module, which travels only if the worker does not hold it."""
        for _ in range(2):  # the worker may be renewed between the two calls
            try:
                return self.worker.call(method, problem.key, *arguments, timeout=timeout)
            except NotPrepared:
                self.worker.call("prepare", problem.key, problem.text, problem.inputs)
        return self.worker.call(method, problem.key, *arguments, timeout=timeout)

    def _measurement(
        self, problem: Problem, method: str, what: object, seconds: float, timeout: float | None
    ) -> Measurement:
        self.measurements += 1
        machine = ""
        try:
            machine = self.description[0]
            return self.call_on(problem, method, what, seconds, timeout=timeout)
        except HloEnvError as error:
            return Measurement.failed(error, machine)

    def _key(self, problem: Problem, plan: Plan, seconds: float) -> Key:
        machine, jaxlib = self.description
        settings = self.settings
        return {
            "module": problem.key,
            "plan": plan.hash,
            "machine": machine,
            "jaxlib": jaxlib,
            "platform": settings.platform,
            "threads": settings.threads,
            "seed": settings.seed,
            "seconds": seconds,
        }
