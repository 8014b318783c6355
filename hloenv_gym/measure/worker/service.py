"""What the worker can be asked to do. Everything here runs in the worker's process."""

import functools
import math
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cachetools
import jax
import jaxlib
import numpy as np

from hloenv_gym.episode.profile import Counted
from hloenv_gym.errors import Unsupported
from hloenv_gym.hlo.ir import Module
from hloenv_gym.hlo.options import Flags
from hloenv_gym.hlo.text import parse_module
from hloenv_gym.measure.check import OutputCheck
from hloenv_gym.measure.differences import Arrays, is_finite
from hloenv_gym.measure.hot_spots import shares_by_stamp
from hloenv_gym.measure.machine import describe_machine
from hloenv_gym.measure.records import Measurement, Settings
from hloenv_gym.measure.timing import Timing, time_batches, time_pairs
from hloenv_gym.measure.worker.compile_only import CompiledReference
from hloenv_gym.measure.worker.in_place import count_in_place
from hloenv_gym.measure.worker.messages import READING, RUNNING_THE_PLAN, TIMING, Announce, NotPrepared
from hloenv_gym.measure.worker.opinion import Opinion
from hloenv_gym.measure.worker.own_plan import OwnPlan
from hloenv_gym.measure.worker.reference import Reference
from hloenv_gym.xla import custom_calls, gpu_clock, profiler
from hloenv_gym.xla.captured import Captured
from hloenv_gym.xla.convert import print_xla_module
from hloenv_gym.xla.executable import Executable
from hloenv_gym.xla.ingest import normalise
from hloenv_gym.xla.inputs import InputMaker, fitted_inputs
from hloenv_gym.xla.platforms import backend_for
from hloenv_gym.xla.repairs import REPAIRS
from hloenv_gym.xla.settings import BARRIER_REMOVAL, PASSES_OFF
from hloenv_gym.xla.simplified import simplified

# Rewrites rely on barriers to keep new work from being repeated.
_FUSES_ACROSS_BARRIERS = jaxlib.__version__.startswith("0.10.")
_MOST_CASES = 128
_MOST_RECENT = 4
_SHARE_OF_MEMORY_FOR_CASES = 0.08
_MOST_BYTES_ON_A_GPU = 2 * 2**30


class Service:
    def __init__(self, settings: Settings, announce: Announce) -> None:
        jax.config.update("jax_enable_x64", True)  # or 64-bit inputs would be narrowed on their way in
        jax.config.update("jax_platforms", "cuda,cpu" if settings.needs_gpu else "cpu")
        if settings.threads == 1:
            jax.config.update("jax_cpu_enable_async_dispatch", False)
        for name, value in settings.jax_config:
            jax.config.update(name, value)
        self._settings = settings
        self._announce = announce
        self._backend = backend_for(settings.platform, compile_only=settings.compile_only)
        self._backend.stands_in = True
        room = _SHARE_OF_MEMORY_FOR_CASES * settings.memory_gb * 2**30
        room = min(room, _MOST_BYTES_ON_A_GPU) if settings.needs_gpu else room
        self._cases = cachetools.LRUCache[str, Reference | CompiledReference](
            _MOST_CASES, lambda case: min(max(math.ceil(_MOST_CASES * case.bytes / room), 1), _MOST_CASES)
        )
        # Both by module and plan: the last few that passed the check, and the last few that were tried.
        self._recent = cachetools.LRUCache[tuple[str, str], tuple[Executable, Measurement]](_MOST_RECENT)
        self._tried = cachetools.LRUCache[tuple[str, str], Executable](_MOST_RECENT)
        self._own: OwnPlan | None = None  # the last that was compiled
        self._captured: dict[tuple[str, bool], tuple[str, list[str]]] = {}
        self._normalised = functools.lru_cache(1)(normalise)

    def describe(self) -> tuple[str, str]:
        """The machine, and the version of jaxlib."""
        host, device = describe_machine(), self._backend.device_name
        if self._settings.compile_only:
            return f"compiled for {device or host}", jaxlib.__version__
        return f"{device} on {host}" if device else host, jaxlib.__version__

    def device_memory(self) -> dict[str, int]:
        """The most bytes that the worker has reserved on its GPU, and the most it could. Empty on a CPU."""
        stats = jax.local_devices()[0].memory_stats() or {}
        return {key: stats[key] for key in ("peak_pool_bytes", "bytes_limit") if key in stats}

    def capture(self, name: str, data: bytes, barriers: bool, targets: Collection[str] = ()) -> Captured:
        text, notes = self._read(name, data, targets)
        self._announce("running XLA's passes")
        captured = self._captured.pop((text, barriers), None) or self._backend.capture(
            text, barriers=barriers
        )
        return Captured(text, *captured, notes, jaxlib.__version__)

    def compile_own(self, name: str, data: bytes, targets: Collection[str]) -> float:
        text, _ = self._read(name, data, targets)
        if self._settings.compile_only:
            return 0.0
        own = self._own_plan(text)
        if self._settings.cores > 1 and not self._backend.has_device_clock:
            own.open_meanwhile()
        return own.compile_seconds

    def compile_and_capture(self, name: str, data: bytes, targets: Collection[str]) -> None:
        """Both at once, for the calls of `compile_own` and of `capture`, with barriers, that will follow."""
        text, _ = self._read(name, data, targets)
        if self._own and self._own.text == text:
            return
        custom_calls.stand_in_for_unknown(text)  # or both threads would
        with ThreadPoolExecutor(1) as thread:
            capturing = thread.submit(self._backend.capture, text, barriers=True)
            self.compile_own(name, data, targets)
        self._captured = {(text, True): capturing.result()}

    def run_own(self, name: str, data: bytes, targets: Collection[str], question: str, inputs: Arrays) -> Any:
        return getattr(self._own_plan(self._read(name, data, targets)[0]), question)(inputs)

    def _read(self, name: str, data: bytes, targets: Collection[str]) -> tuple[str, list[str]]:
        self._announce(READING)
        return self._normalised(name, data, self._settings.platform, tuple(targets))

    def _own_plan(self, text: str, folder: Path | None = None) -> OwnPlan:
        if self._own is None or self._own.text != text:
            self._own = OwnPlan(self._backend, text, self._settings, self._announce, folder)
        return self._own

    def capture_rewritten(self, barriers: bool, text: str, flags: Flags) -> tuple[str, list[str]]:
        self._announce("running XLA's passes")
        return self._backend.capture(text, barriers=barriers or _FUSES_ACROSS_BARRIERS, flags=flags)

    def simplified(self, text: str) -> str:
        self._announce("running XLA's passes")
        return simplified(text)

    def prepare(
        self,
        key: str,
        text: str,
        inputs: Arrays | None,
        skipped: Collection[str],
        is_doubted: bool = False,
        folder: Path | None = None,
    ) -> None:
        self._cases.pop(key, None)
        if self._settings.compile_only:
            self._cases[key] = CompiledReference(self._backend, text, self._announce)
        else:
            how = self._settings, self._announce, skipped, is_doubted
            self._cases[key] = Reference(self._backend, self._own_plan(text, folder), inputs, *how)

    def inputs(self, key: str) -> Sequence[np.ndarray] | None:
        """Those on which plans are timed."""
        case = self._case(key)
        return case.check.first.inputs if isinstance(case, Reference) else None

    def hold(self, key: str) -> float:
        """The seconds that XLA's own compile took. Raises NotPrepared unless it holds the module."""
        return getattr(self._case(key), "compile_seconds", 0.0)

    def question(self, key: str) -> None:
        """Raises WrongReference if XLA's own result is wrong."""
        if isinstance(case := self._case(key), Reference):
            case.question()

    def is_repaired(self, data: bytes, inputs: Arrays | None, name: str, xla_runs: bool) -> bool:
        """Whether, under that repair, the references have no objection and XLA's numbers stay numbers."""
        self._announce(f"running XLA without {name}")
        text, _ = normalise(name, data, self._settings.platform)
        module, repaired = parse_module(text), self._backend.compile_stock(*REPAIRS[name].applied_to(text))
        inputs = None if inputs is None else fitted_inputs(module, inputs)
        check = OutputCheck(module, repaired.compute, inputs, self._settings.seed)
        if xla_runs:
            theirs = self._backend.compile_stock(text).compute(check.first.inputs)
            pairs = zip(theirs, check.first.outputs) if check.first.is_like(theirs) else ()
            if any((is_finite(before) & ~is_finite(after)).any() for before, after in pairs):
                return False
        return not Opinion(self._backend, text).objection(check.first)

    def measure(self, key: str, plan: str, seconds: float) -> Measurement:
        module, case = parse_module(plan), self._case(key)
        return self._measure(case, lambda: self._backend.compile_plan(module), seconds, module, (key, plan))

    def time_again(self, key: str, plan: str, seconds: float) -> Measurement:
        """As `measure`, but with no new compile or check for one of the last few plans."""
        case, known = self._case(key), self._recent.get((key, plan))
        if known is None or isinstance(case, CompiledReference):
            return self.measure(key, plan, seconds)
        self._announce(TIMING)
        return self._time(case, known[0], seconds).added_to(replace(known[1], compile_seconds=0.0))

    def compare(self, key: str, plan: str, seconds: float, rival: str | None, check: bool) -> Measurement:
        """A plan against another, or against XLA's. Neither is compiled again if it was tried lately."""
        case = self._running(key, "a trial")
        other = self._built(key, rival)[0] if rival else case.reference
        executable, compile_seconds = self._built(key, plan)
        result = Measurement("unverified", "its outputs were not checked")
        if check:
            verdict = case.verdict(executable, parse_module(plan))
            result = Measurement(**asdict(verdict))
        result = replace(
            result,
            reference_temp_bytes=other.memory()["temp"],
            plan_temp_bytes=executable.memory()["temp"],
            compile_seconds=compile_seconds,
            machine=self.describe()[0],
        )
        if result.status == "mismatch":
            return result
        if result.status == "ok":
            temp_bytes = case.reference.memory()["temp"]
            self._recent[key, plan] = executable, replace(result, reference_temp_bytes=temp_bytes)
        self._announce(TIMING)
        return self._time(case, executable, seconds, other).added_to(result)

    def forget_plans(self, kept: str | None) -> None:
        """So that the next agent finds no other compiled."""
        for known in (self._recent, self._tried):
            for name in [each for each in known if each[1] != kept]:
                del known[name]

    def time_in_place(self, key: str, plans: Sequence[str], seconds: float, kernels: bool) -> list[Counted]:
        case = self._running(key, "timing in place")
        executables = [self._built(key, plan)[0] for plan in plans]
        self._announce(TIMING)
        kernels = kernels and not self._backend.has_device_clock  # a CUDA graph hides its kernels
        return count_in_place(plans, executables, case.arguments, seconds, with_kernels=kernels)

    def _built(self, key: str, plan: str) -> tuple[Executable, float]:
        """One that has run, and the seconds that it took to compile just now."""
        if known := self._recent.get((key, plan), [None])[0] or self._tried.get((key, plan)):
            return known, 0.0
        case = self._running(key, "a trial")
        self._announce("compiling the plan")
        started = time.perf_counter()
        executable = self._backend.compile_plan(parse_module(plan))
        seconds = time.perf_counter() - started
        self._announce(f"{RUNNING_THE_PLAN}{case.loop_warning}")
        executable.time_ns(case.arguments)
        self._tried[key, plan] = executable
        return executable, seconds

    def measure_flags(self, key: str, flags: Flags | None, seconds: float) -> Measurement:
        """With None, the reference is measured as it stands."""
        case = self._case(key)
        if flags is None:
            return self._measure(case, lambda: case.reference, seconds, None)
        return self._measure(case, lambda: self._backend.compile_stock(case.text, flags), seconds, None)

    def hot_spots(self, key: str) -> dict[int, float]:
        """By stamp, the shares of a run of XLA's own plan."""
        case = self._running(key, "a profile")
        self._announce("profiling")
        compiled = parse_module(print_xla_module(case.reference.loaded.hlo_modules()[0], metadata=True))
        return shares_by_stamp(compiled, case.launches)

    def _running(self, key: str, purpose: str) -> Reference:
        case = self._case(key)
        if isinstance(case, CompiledReference):
            raise _needs_a_run(purpose)
        return case

    def differences_from_xla(self, key: str, plan: str) -> list[str]:
        """Empty when a plan compiles to XLA's own kernels and copies, and gives XLA's output bits."""
        case = self._case(key)
        self._announce("compiling the plan")
        executables = self._backend.compile_plan(parse_module(plan)), case.reference
        ours, theirs = (self._backend.census(each.module) for each in executables)
        differences = [f"extra {kind}" for kind in ours - theirs] + [f"no {kind}" for kind in theirs - ours]
        if isinstance(case, CompiledReference):
            return differences
        self._announce(RUNNING_THE_PLAN)
        found = executables[0].run(case.arguments)

        def gives_the_same_bits(other: Executable) -> bool:
            return [each.tobytes() for each in found] == [
                each.tobytes() for each in other.run(case.arguments)
            ]

        if gives_the_same_bits(case.reference):
            return differences
        if self._backend.has_device_clock and _may_race(case.reference):
            return differences + ["other outputs"] * (case.check.first.compare(found)[0].status == "mismatch")
        # In a loop that is one kernel, the order decides which products LLVM fuses with their sums.
        if gives_the_same_bits(self._backend.compile_reloaded(case.text)):
            return differences
        return [*differences, "other output bits"]

    def time_kernels(self, text: str, seconds: float) -> dict[str, float]:
        """The fewest nanoseconds that each instruction of a fused module took, on generated inputs."""
        if self._settings.compile_only:
            raise _needs_a_run("timing kernels")
        module = parse_module(text)
        self._announce("compiling kernels")
        with self._backend.profiling():
            executable = self._backend.compile_plan(module)
        self._announce("timing kernels")
        arguments = executable.put(InputMaker(module).quick(self._settings.seed))
        runs = max(2, min(int(seconds * 1e9 / executable.time_ns(arguments)), 7))
        xspace = profiler.record(executable, arguments, runs)
        if self._backend.has_device_clock:
            durations = gpu_clock.kernel_durations(xspace, runs, on_host=gpu_clock.is_on_host(executable))
        else:
            durations = profiler.kernel_durations(xspace)
        return {name: min(values) for name, values in durations.items()}

    def time_variants(self, text: str, others: Sequence[str], seconds: float) -> list[float]:
        """The speed-up of XLA's own plan for each of the other texts, unchecked and on generated inputs."""
        self._announce("compiling a region")
        flags = {PASSES_OFF: ",".join(BARRIER_REMOVAL)} if _FUSES_ACROSS_BARRIERS else {}
        first, *rest = (self._backend.compile_stock(each, flags) for each in (text, *others))
        arguments = first.put(InputMaker(parse_module(text)).quick(self._settings.seed))
        self._announce("timing a region")
        timers = [functools.partial(each.time_ns, arguments) for each in (first, *rest)]
        return [time_pairs(timers[0], timer, seconds).speedup for timer in timers[1:]]

    def profile(self, key: str, *arguments: Any) -> Any:
        from hloenv_gym.measure.worker.profiling import profile_in_worker

        case = self._running(key, "a profile")
        with self._backend.profiling():
            return profile_in_worker(self._backend, case, self._announce, *arguments)

    def evaluate(self, *arguments: Any) -> Any:
        from hloenv_gym.measure.worker.evaluation import evaluate_in_worker

        if self._settings.compile_only:
            raise _needs_a_run("evaluating a module")
        return evaluate_in_worker(self._backend, self._settings, self._announce, *arguments)

    def _case(self, key: str) -> Reference | CompiledReference:
        if key not in self._cases:
            raise NotPrepared(key)
        return self._cases[key]

    def _measure(
        self,
        case: Reference | CompiledReference,
        compile_plan: Callable[[], Executable],
        seconds: float,
        module: Module | None,
        name: tuple[str, str] | None = None,
    ) -> Measurement:
        self._announce("compiling the plan")
        started = time.perf_counter()
        plan = compile_plan()
        compile_seconds = time.perf_counter() - started
        if isinstance(case, CompiledReference):
            return replace(case.report(plan), compile_seconds=compile_seconds, machine=self.describe()[0])
        verdict = case.verdict(plan, module)
        result = Measurement(
            **asdict(verdict),
            reference_temp_bytes=case.reference.memory()["temp"],
            plan_temp_bytes=plan.memory()["temp"],
            compile_seconds=compile_seconds,
            machine=self.describe()[0],
        )
        if verdict.status == "mismatch":
            return result
        self._announce(TIMING)
        started = time.perf_counter()
        result = self._time(case, plan, seconds).added_to(result)
        if name and result.status == "ok":
            self._recent[name] = plan, result
        return replace(result, timing_seconds=time.perf_counter() - started)

    def _time(
        self, case: Reference, plan: Executable, seconds: float, rival: Executable | None = None
    ) -> Timing:
        first = rival or case.reference
        if not self._backend.has_device_clock:
            return time_pairs(self._timer(first, case), self._timer(plan, case), seconds)

        def timer(sides: Sequence[int]) -> list[float | None]:
            self._announce(TIMING)
            return gpu_clock.time_runs([(first, plan)[side] for side in sides], case.arguments)

        return time_batches(timer, seconds)

    def _timer(self, executable: Executable, case: Reference) -> Callable[[int], float]:
        def timer(repeats: int) -> float:
            nanoseconds = executable.time_ns(case.arguments, repeats)
            if nanoseconds > 1e9:  # a long run that ended is progress, and restarts the time limit
                self._announce(TIMING)
            return nanoseconds

        return timer


def _needs_a_run(what: str) -> Unsupported:
    return Unsupported(f"{what} needs to run code, which --compile-only rules out")


def _may_race(executable: Executable) -> bool:
    """On a GPU, scatters and library calls may add in another order on every run."""
    return any(each.opcode in ("scatter", "custom-call") for each in executable.module.instructions())
