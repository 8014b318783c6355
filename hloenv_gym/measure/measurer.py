"""The one interface for measuring. It works the same over a local process and a remote one."""

import contextlib
import functools
import importlib.metadata
import math
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, Self

from hloenv_gym.episode.plan import Plan
from hloenv_gym.episode.problem import Problem
from hloenv_gym.episode.profile import Profile
from hloenv_gym.errors import HloEnvError, InvalidInput, OutOfTime, WorkerCrash, WorkerTimeout, WrongReference
from hloenv_gym.fusion.emit import fused_module
from hloenv_gym.fusion.state import FusionState
from hloenv_gym.hlo.hashing import digest
from hloenv_gym.hlo.limits import check_memory
from hloenv_gym.hlo.options import Flags
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.text import print_module
from hloenv_gym.learned.cost import cost_model
from hloenv_gym.measure import check
from hloenv_gym.measure.cache import Key, MeasurementCache
from hloenv_gym.measure.captures import remembered
from hloenv_gym.measure.deadline import Deadline
from hloenv_gym.measure.machine import describe_machine, describe_threads, usable_cores
from hloenv_gym.measure.records import Measurement, Settings
from hloenv_gym.measure.worker import LocalWorker, Worker
from hloenv_gym.measure.worker.messages import READING, RUNNING_XLA, STARTING, Cutoff, Listener, NotPrepared
from hloenv_gym.package import __version__
from hloenv_gym.xla.captured import Captured
from hloenv_gym.xla.repairs import REPAIRS
from hloenv_gym.xla.settings import registered_targets

TIMING_SECONDS = 0.5
_KILLS_TOLERATED = 2  # in one call; a plan that fills the memory gets killed every time


@contextlib.contextmanager
def _reading(source: Source) -> Iterator[None]:
    """XLA's parsers answer some malformed modules by aborting."""
    try:
        yield
    except WorkerCrash as error:
        if error.signal and not error.is_from_outside and error.activity.text == READING:
            raise InvalidInput(
                f"{source.name}: it is malformed, and XLA's reader gave up: {error}"
            ) from error
        raise


class Measurer:
    """Loads modules, and compiles, checks and times their plans in a worker. Close it, or use `with`."""

    def __init__(
        self,
        settings: Settings | None = None,
        worker: Worker | None = None,
        cache: MeasurementCache | None = None,
    ) -> None:
        self.settings = settings or Settings()
        self.worker = worker or LocalWorker(self.settings)
        self.measurements = 0  # how many times it has compiled and timed something
        self._starting: threading.Thread | None = None
        self._doubted: set[str] = set()
        self._cache = cache
        self._keeps_references = False  # on disk, for `Trials`, which meets a module in many workers
        self._deadline: Deadline | None = None
        self._texts = weakref.WeakKeyDictionary[FusionState, str]()
        self._skipped: dict[str, set[str]] = defaultdict(set)  # by module: optional activities that failed
        self._faults: dict[str, HloEnvError] = {}  # by module: why XLA's own plan is no reference

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has a local worker of its own."""
        return Measurer, (self.settings, None, self._cache)

    def start(self) -> None:
        """Start the worker, and do not wait for it. A failure shows at the next call."""

        def describe() -> None:
            with contextlib.suppress(HloEnvError):
                _ = self.description

        if self._starting is None:
            self._starting = threading.Thread(target=describe, daemon=True)
            self._starting.start()

    def close(self) -> None:
        if self._starting:
            self._starting.join()
        self.worker.close()

    @contextlib.contextmanager
    def until(self, deadline: Deadline | None) -> Iterator[None]:
        """Once it has passed, a measurement has the status "timeout", and other calls raise OutOfTime."""
        outer, self._deadline = self._deadline, deadline
        try:
            yield
        finally:
            self._deadline = outer

    def listen(self, listener: Listener | None) -> None:
        """For a caller that uses the cores while a local worker is at work."""
        if isinstance(self.worker, LocalWorker):
            self.worker.listener = listener

    @property
    def waited(self) -> float:
        """The seconds spent so far waiting for a core that another process held."""
        return getattr(self.worker, "waited", 0.0)

    @functools.cached_property
    def description(self) -> tuple[str, str]:
        """The worker's machine, and its version of jaxlib."""
        return self._call("describe")

    @functools.cached_property
    def identity(self) -> tuple[str, str]:
        """As `description`, but it does not start a local worker for the CPU."""
        if (
            isinstance(self.worker, LocalWorker)
            and self.settings.platform == "cpu"
            and not self.settings.compile_only
        ):
            return describe_machine(), importlib.metadata.version("jaxlib")
        return self.description

    def load(self, source: Source) -> Problem:
        """Raises an HloEnvError that names the cause when the module cannot be used."""
        return self.problem_of(source, self.capture(source))

    def problem_of(self, source: Source, captured: Captured) -> Problem:
        cores = self.settings.cores
        pricing = functools.partial(cost_model, machine=self.identity[0])
        problem = Problem.of(
            source, captured, self.settings.platform, cores=cores, pricing=pricing, loaded_by=self
        )
        if not self.settings.compile_only:
            entry = problem.graph.module.entry
            arguments = sum(parameter.shape.bytes for parameter in entry.parameters())
            check_memory(arguments, entry.by_name()[entry.root].shape.bytes, 0, self.settings.memory_gb)
        return problem

    def capture(self, source: Source) -> Captured:
        data = source.read()
        arguments = source.name, data, source.barriers, registered_targets(data)
        with _reading(source):
            return Captured(
                **self._remembered(arguments[1:], lambda: asdict(self._call("capture", *arguments)))
            )

    def fused_by_xla(self, text: str, flags: Flags, barriers: bool) -> tuple[str, list[str]]:
        """A module after XLA's own fusion, and the bodies of the loops that it makes one kernel."""
        arguments = barriers, text, flags
        return self._remembered(arguments, lambda: self._call("capture_rewritten", *arguments))

    def simplified(self, text: str) -> str:
        """A module as XLA's simplifier leaves it."""
        return self._remembered(("simplified", text), lambda: self._call("simplified", text))

    def compile_own(self, source: Source) -> float:
        """The seconds that XLA's own plan takes to compile. The worker keeps it for the problem to come."""
        data = source.read()
        with _reading(source):
            return self._call("compile_own", source.name, data, registered_targets(data))

    def compile_and_capture(self, source: Source) -> None:
        """Has the worker do, side by side, what `compile_own` and `load` will ask of it."""
        data = source.read()
        self._call("compile_and_capture", source.name, data, registered_targets(data))

    def run_own(self, source: Source, question: str) -> Any:
        """What that method of the worker's `OwnPlan` finds, on the source's inputs."""
        data = source.read()
        return self._call("run_own", source.name, data, registered_targets(data), question, source.inputs)

    def doubt(self, problem: Problem) -> None:
        """Before its first measurement: no plan is verified until XLA's own result has been."""
        self._doubted.add(problem.key)

    def fault_in(self, problem: Problem) -> HloEnvError | None:
        """Why XLA's own plan is no reference, if that has been found."""
        return self._faults.get(problem.key)

    def _remembered(self, arguments: object, capture: Callable[[], Any]) -> Any:
        if self._cache is None:
            return capture()
        settings = self.settings
        setting = self.identity, describe_threads(), settings.platform, settings.threads, settings.jax_config
        key = {"of": digest(repr(arguments)), "setting": repr(setting), "package": __version__}
        return remembered(self._cache.root, key, capture)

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
        state = problem.replay(plan, self) if isinstance(plan, Plan) else plan
        fused = print_module(fused_module(state))
        key = self._key(problem, fused, seconds) if self._cache else {}
        if self._cache and (known := self._cache.get(key)):
            return known
        result = self._measurement(problem, "measure", fused, seconds, timeout, state)
        if self._cache:
            self._cache.put(key, result)
        return result

    def measure_text(
        self, problem: Problem, fused: str, *, seconds: float = TIMING_SECONDS, timeout: float | None = None
    ) -> Measurement:
        return self._measurement(problem, "measure", fused, seconds, timeout)

    def time_again(
        self, problem: Problem, fused: str, *, seconds: float, timeout: float | None = None
    ) -> Measurement:
        """For choosing, not for reporting: the worker may reuse its executable, and that one's luck."""
        return self._measurement(problem, "time_again", fused, seconds, timeout)

    def compare(
        self,
        problem: Problem,
        plan: FusionState,
        rival: FusionState | None = None,
        *,
        seconds: float,
        check: bool = False,
        timeout: float | None = None,
    ) -> Measurement:
        """For choosing: a finished episode's plan against another's, or XLA's. Recent compiles are reused.

        Without `check`, the status is `unverified` at best.
        """
        texts = self._tried(plan), self._tried(rival) if rival else None
        try:
            result = self.call_on(problem, "compare", texts[0], seconds, texts[1], check, timeout=timeout)
        except HloEnvError as error:
            return Measurement.failed(error)
        if self._deadline:
            self._deadline.note(texts[0], result, plan, texts[1])
        return result

    def time_in_place(
        self,
        problem: Problem,
        plans: Sequence[FusionState],
        *,
        seconds: float,
        kernels: bool = False,
        timeout: float | None = None,
    ) -> list[Profile]:
        """Where the time of each plan goes, from runs that take turns. Outputs are not checked.

        Each result is a `hloenv_gym.episode.profile.Profile`. With `kernels`, XLA's are timed too, by its
        profiler. Raises an HloEnvError if a plan cannot run.
        """
        texts = list(map(self._tried, plans))
        counted = self.call_on(problem, "time_in_place", texts, seconds, kernels, timeout=timeout)
        return [Profile.of(problem, *each) for each in zip(plans, counted)]

    def _tried(self, state: FusionState) -> str:
        """A plan's module. It counts as one measurement, however often it is timed."""
        if state not in self._texts:
            self.measurements += 1
            self._texts[state] = print_module(fused_module(state))
        return self._texts[state]

    def measure_own(self, problem: Problem) -> Measurement:
        """XLA's own executable against itself: its memory, and whether its outputs prove anything."""
        return self._measurement(problem, "measure_flags", None, 0, None)

    def measure_flags(
        self, problem: Problem, flags: Flags, *, seconds: float = TIMING_SECONDS
    ) -> Measurement:
        """XLA's own pipeline under some of its flags, against the same without them."""
        return self._measurement(problem, "measure_flags", dict(flags), seconds, None)

    def time_kernels(self, fused: str, *, seconds: float, timeout: float | None = None) -> dict[str, float]:
        self.measurements += 1
        return self._call("time_kernels", fused, seconds, timeout=timeout)

    def time_variants(self, text: str, others: list[str], *, seconds: float, timeout: float) -> list[float]:
        self.measurements += len(others)
        return self._call("time_variants", text, others, seconds, timeout=timeout)

    def repair(self, problem: Problem | Source, *, xla_runs: bool = True) -> str | None:
        """The name of the first of `REPAIRS` under which XLA gives the right values."""
        data = problem.read() if isinstance(problem, Source) else problem.text.encode()
        for name in REPAIRS:
            with contextlib.suppress(HloEnvError):
                if self._call("is_repaired", data, problem.inputs, name, xla_runs):
                    return name
        return None

    def call_on(self, problem: Problem, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Call a method of the service on a module, which travels only if the worker does not hold it."""
        skipped, preparations = self._skipped[problem.key], 0
        while True:
            try:
                return self._call(method, problem.key, *arguments, timeout=timeout)
            except NotPrepared:
                if (preparations := preparations + 1) > len(skipped) + _KILLS_TOLERATED + 1:
                    raise
            except WrongReference as error:
                self._faults[problem.key] = error
                raise
            except (WorkerCrash, WorkerTimeout) as error:
                if error.activity.text.startswith(RUNNING_XLA):
                    error.fault = error.fault or "reference"
                if timeout or not self._skips(problem, error):
                    raise
            self._prepare(problem)

    def _prepare(self, problem: Problem) -> None:
        while problem.key not in self._faults:
            try:
                folder = self._cache.root if self._cache and self._keeps_references else None
                how = self._skipped[problem.key], problem.key in self._doubted, folder
                return self._call("prepare", problem.key, problem.text, problem.inputs, *how)
            except OutOfTime:
                raise
            except HloEnvError as error:
                error.fault = error.fault or "reference"
                if isinstance(error, WrongReference):
                    self._faults[problem.key] = error
                elif not self._skips(problem, error):
                    raise
        raise self._faults[problem.key]

    def _skips(self, problem: Problem, error: HloEnvError) -> bool:
        """Whether the failed activity is one that can be left out from now on."""
        activity, skipped = error.activity, self._skipped[problem.key]
        if not activity.is_optional or activity.text in skipped or error.fault == "machine":
            return False
        skipped.add(activity.text)
        return True

    def _call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Again if something outside kills or stalls the worker."""
        kills = 0
        while True:
            try:
                return self.worker.call(method, *arguments, timeout=self._within_the_deadline(timeout))
            except OutOfTime as error:
                if self._deadline:
                    self._deadline.missed = self._deadline.missed or error
                raise
            except (WorkerCrash, WorkerTimeout) as error:
                kills += 1
                is_outside = error.is_from_outside if isinstance(error, WorkerCrash) else error.is_stall
                if is_outside or error.activity.text == STARTING:
                    error.fault = "machine"
                if not is_outside or kills == _KILLS_TOLERATED:
                    if self._deadline and error.fault == "machine" and not isinstance(error, NotPrepared):
                        self._deadline.mishap = error
                    raise

    def _within_the_deadline(self, timeout: float | None) -> float | None:
        if not self._deadline or (left := self._deadline.seconds_left()) == math.inf:
            return timeout
        if left <= 0:
            raise OutOfTime("the time ran out")
        cutoff = Cutoff(left)
        cutoff.for_a_stage = timeout
        return cutoff

    def _measurement(
        self,
        problem: Problem,
        method: str,
        what: object,
        seconds: float,
        timeout: float | None,
        state: FusionState | None = None,
    ) -> Measurement:
        self.measurements += 1
        machine = ""
        try:
            machine = self.description[0]
            result = self.call_on(problem, method, what, seconds, timeout=timeout)
        except HloEnvError as error:
            return Measurement.failed(error, machine)
        if self._deadline and isinstance(what, str):
            self._deadline.note(what, result, state)
        return result

    def _key(self, problem: Problem, fused: str, seconds: float) -> Key:
        machine, jaxlib = self.description
        settings = self.settings
        return {
            "module": problem.key,
            "plan": digest(fused),
            "package": __version__,
            "check": check.VERSION,
            "cores": f"{usable_cores()}, {describe_threads()}",
            "machine": machine,
            "jaxlib": jaxlib,
            "platform": settings.platform,
            "threads": settings.threads,
            "seed": settings.seed,
            "seconds": seconds,
        }
