"""The worker's side of HloEnv's interface: run a module on its own, or compare two."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.hlo.text import parse_module
from hloenv_gym.measure.check import OutputCheck
from hloenv_gym.measure.differences import Arrays
from hloenv_gym.measure.records import Settings
from hloenv_gym.xla.backend import Backend, first_line
from hloenv_gym.xla.convert import proto_to_text, to_proto
from hloenv_gym.xla.executable import Executable
from hloenv_gym.xla.inputs import STYLES, InputMaker

# A module's text, and whether it is a plan to compile exactly, as opposed to input for XLA's pipeline.
Program = tuple[str, bool]


def evaluate_in_worker(
    backend: Backend, settings: Settings, announce: Callable[[str], None], request: str, *arguments: Any
) -> Any:
    """`request` names a public method of `_Evaluator`."""
    return getattr(_Evaluator(backend, settings.seed, announce), request)(*arguments)


@functools.lru_cache(maxsize=4)
def _compiled(backend: Backend, text: str, is_plan: bool) -> Executable:
    return backend.compile_plan(parse_module(text)) if is_plan else backend.compile_stock(text)


class _Evaluator:
    def __init__(self, backend: Backend, seed: int, announce: Callable[[str], None]) -> None:
        self._backend, self._seed, self._announce = backend, seed, announce

    def reprint(self, name: str, text: str) -> str:
        """An exported plan as XLA prints it, with its fusions and layouts untouched."""
        try:
            return proto_to_text(to_proto(text), metadata=True)
        except jax.errors.JaxRuntimeError as error:
            raise InvalidInput(f"{name}: {first_line(error)}") from error

    def compile(self, program: Program) -> None:
        self._executable(program)

    def cost(self, program: Program) -> dict[str, float]:
        try:
            return dict(self._executable(program).loaded.cost_analysis())
        except jax.errors.JaxRuntimeError as error:
            raise Unsupported(f"XLA has no cost analysis of the module: {first_line(error)}") from error

    def time(
        self, program: Program, written: str, inputs: Arrays | None, times: int
    ) -> tuple[list[int], list[int], list[np.ndarray]]:
        """Nanoseconds of each run, the same with all that surrounds a run, and the outputs.

        Inputs are made for the module as `written`, so that all of its plans get the same.
        """
        executable = self._executable(program)
        if inputs is None:
            inputs = InputMaker(parse_module(written)).make(self._seed, STYLES[0])
        self._announce("running the module")
        arguments = executable.put(inputs)
        outputs = executable.run(arguments)  # untimed, since a first run builds the library's kernels
        durations, full_durations, announced = [], [], time.perf_counter_ns()
        for _ in range(times):
            start = time.perf_counter_ns()
            durations.append(round(executable.time_ns(arguments)))
            full_durations.append(time.perf_counter_ns() - start)
            if start - announced > 1e9:  # runs that end are progress, and restart the time limit
                self._announce("running the module")
                announced = start
        return durations, full_durations, outputs

    def compare(
        self, first: Program, second: Program, written: str, inputs: Arrays | None, times: int
    ) -> tuple[str, str]:
        """A verdict's status and message, over `times` sets of inputs."""
        modules = [parse_module(text) for text, _ in (first, second)]
        one, other = ([(p.shape.dtype, p.shape.dims) for p in each.entry.parameters()] for each in modules)
        if one != other:
            return "mismatch", "the modules take different parameters"
        module, run_first, run_second = parse_module(written), self._runner(first), self._runner(second)
        status, message = "unverified", ""
        for attempt in range(times):
            check = OutputCheck(module, run_first, None if attempt else inputs, self._seed + attempt)
            verdict = check.verdict(run_second)
            if verdict.status == "mismatch" or status != "ok":
                status, message = verdict.status, verdict.message
            if status == "mismatch":
                break
        return status, message

    def _runner(self, program: Program) -> Callable[[Arrays], Arrays]:
        executable = self._executable(program)

        def run(inputs: Arrays) -> Arrays:
            self._announce("running the module")
            return executable.compute(inputs)

        return run

    def _executable(self, program: Program) -> Executable:
        self._announce("compiling the module")
        return _compiled(self._backend, *program)
