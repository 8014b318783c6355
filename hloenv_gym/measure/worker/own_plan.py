"""XLA's own plan for a module, compiled in the worker."""

import functools
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from hloenv_gym.hlo.limits import check_memory_to_measure
from hloenv_gym.hlo.stamps import stamped
from hloenv_gym.hlo.text import parse_module, print_module
from hloenv_gym.hlo.trip_limit import LONG_SECONDS, trips
from hloenv_gym.measure.differences import Arrays
from hloenv_gym.measure.machine import describe_machine, describe_threads
from hloenv_gym.measure.records import Settings
from hloenv_gym.measure.worker.branches import hides_branches
from hloenv_gym.measure.worker.messages import RUNNING_XLA, Announce
from hloenv_gym.rewrites.xla_heuristics import NEVER, WholeLoops
from hloenv_gym.xla.backend import Backend
from hloenv_gym.xla.effort import NEVER_TIMED
from hloenv_gym.xla.executable import Executable
from hloenv_gym.xla.inputs import fitted_inputs
from hloenv_gym.xla.kept import kept_stock

_MOST_WARM_UP_SECONDS = 0.5  # a first run builds the library's kernels, and touches its memory
_SHORTENED_SECONDS = 0.01
_LOOPS_OVER_THE_REST = 5  # so that it is still the loops that count


class OwnPlan:
    """With a `folder`, what it compiles is kept there."""

    def __init__(
        self, backend: Backend, text: str, settings: Settings, announce: Announce, folder: Path | None = None
    ) -> None:
        setting = repr((describe_machine(), describe_threads(), settings.threads, settings.jax_config))
        self._compile = (
            functools.partial(kept_stock, backend, folder, setting) if folder else backend.compile_stock
        )
        self.text, self.module, self._announce = text, parse_module(text), announce
        self._opening: Future[Executable] | None = None
        announce("compiling XLA's own plan")
        written = print_module(stamped(self.module))
        started = time.perf_counter()
        self.executable = self._compile(written)
        self.compile_seconds = time.perf_counter() - started
        sizes = self.executable.memory()
        check_memory_to_measure(sizes["argument"], sizes["output"], sizes["temp"], settings.memory_gb)

    def open_meanwhile(self) -> None:
        """Begin `opened` on another core if the check needs it. A second time could overlap a timing."""
        if not self._opening and hides_branches(self.executable.module):
            self._opening = ThreadPoolExecutor(1).submit(self._opened)

    def opened(self) -> Executable:
        """With no loop as one kernel. It only shows which branches run."""
        return self._opening.result() if self._opening else self._opened()

    def _opened(self) -> Executable:
        flags = {**WholeLoops().options(NEVER), "xla_backend_optimization_level": NEVER_TIMED}
        return self._compile(self.text, flags)

    def loop_warning(self, *, has_own_inputs: bool) -> str:
        for each in self.executable.module.instructions():
            if each.opcode == "while" and "known_trip_count" not in each.attrs.get("backend_config", ""):
                remedy = (
                    "check the inputs or raise --timeout" if has_own_inputs else "try your own (--inputs)"
                )
                return f"; the module has a loop whose length depends on its inputs, so {remedy}"
        return ""

    def run_seconds(self, inputs: Arrays) -> float:
        arguments, least = self.executable.put(fitted_inputs(self.module, inputs)), math.inf
        for _ in range(2):
            self._announce(RUNNING_XLA + self.loop_warning(has_own_inputs=True))
            least = min(least, self.executable.time_ns(arguments) / 1e9)
            if least > _MOST_WARM_UP_SECONDS:
                break
        return least

    def fewest_trips(self, inputs: Arrays) -> int:
        """For a module with a limit on its outer loops: a limit under which they can stand for the whole."""

        def seconds(count: int) -> float:
            return self.run_seconds([*inputs, trips(count)])

        enough = max(_SHORTENED_SECONDS, min(_LOOPS_OVER_THE_REST * seconds(0), LONG_SECONDS))
        return next((2**power for power in range(1, 31) if seconds(2**power) >= enough), 2**31)
