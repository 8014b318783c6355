"""The user's wait for one search: its limit, and what of it must be kept for deploying a plan."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Iterator

from tqdm import tqdm

from hloenv_gym.deploy.request import Request
from hloenv_gym.hlo.trip_limit import LONG_SECONDS
from hloenv_gym.measure.deadline import Deadline, extra_seconds
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.wording import printable

_GRACE_SHARE, _GRACE_SECONDS = 0.1, 2.0
_COMPILES, _BESIDE_COMPILES = 3, 5.0  # the time that a first plan always gets
_UNCOUNTED_SECONDS = 0.5  # importing this package before, and storing the result after
_TIMING_SECONDS, SHORTEST_TIMING = 1.0, 0.25
COLD_SECONDS = 3.0  # a shorter run is not timed by the first, which builds the library's kernels
_RUNS_FOR_SIX_PAIRS = 16


def limit_for(budget: float) -> float:
    return (1 + _GRACE_SHARE) * budget + _GRACE_SECONDS + extra_seconds()


def longest_wait(budget: float, compile_seconds: float) -> float:
    """What `tune` promises, for a function that XLA compiles in so many seconds."""
    return _first_limit(compile_seconds) if _is_for_one_plan(budget, compile_seconds) else limit_for(budget)


def _first_limit(compile_seconds: float) -> float:
    return _COMPILES * compile_seconds + _BESIDE_COMPILES + extra_seconds()


def _is_for_one_plan(budget: float, compile_seconds: float) -> bool:
    return not budget or _COMPILES * compile_seconds > limit_for(budget)


class Wait:
    """Its owner fills in the costs as they are measured. Until the compile's is known, there is no limit."""

    def __init__(self, request: Request, measurer: Measurer, *, is_limited: bool = True) -> None:
        self._request, self._measurer, self._is_limited = request, measurer, is_limited
        self._waited_before = measurer.waited
        self.compile_seconds = math.inf  # of the function by XLA, with its tracing
        self.passes_seconds = 0.0  # of XLA's passes alone, which deploying a plan runs again
        self.run_seconds = 0.0  # of XLA's plan, at full length
        self.spare_runs = 0  # of those, that the agent should leave time for
        self.is_abandoned = False
        self.deadline = Deadline(lambda: self.seconds_left - self._to_deploy())

    @property
    def spent(self) -> float:
        """Waiting for a core that another process holds does not count."""
        return time.monotonic() - self._request.started - (self._measurer.waited - self._waited_before)

    @property
    def _for_a_first_plan(self) -> float:
        least = _first_limit(self.compile_seconds)
        return max(least, limit_for(self._request.budget)) if self._is_limited else math.inf

    @property
    def is_for_one_plan(self) -> bool:
        """Whether the budget leaves no time for a search, so that the compiles set the limit."""
        return _is_for_one_plan(self._request.budget, self.compile_seconds)

    @property
    def seconds_left(self) -> float:
        """No budget gives up on its first plan sooner than a budget of 0 does."""
        is_for_the_first = self.is_for_one_plan or not self.deadline.measurements
        limit = self._for_a_first_plan if is_for_the_first else limit_for(self._request.budget)
        return 0.0 if self.is_abandoned else limit - _UNCOUNTED_SECONDS - self.spent

    @property
    def is_over(self) -> bool:
        """Whether even a plan that is nearly ready has to be given up."""
        return self.spent > self._for_a_first_plan

    @property
    def review_seconds(self) -> float:
        """Of the runs that the last check and timing need at least."""
        long_runs = 4 if self.run_seconds < COLD_SECONDS else 2
        return self.run_seconds * (long_runs if self.run_seconds > LONG_SECONDS else _RUNS_FOR_SIX_PAIRS)

    @property
    def not_the_agent_s(self) -> float:
        """The seconds of the budget that are gone, or that a usual plan takes to deploy."""
        return (
            self.spent
            + self.passes_seconds
            + self.compile_seconds / 2
            + self.review_seconds
            + self.spare_runs * self.run_seconds
            + _TIMING_SECONDS
        )

    def _to_deploy(self) -> float:
        compiles = [each.compile_seconds for each in self.deadline.measurements.values()]
        plan_s_compile = min(max(compiles, default=0.0), self.compile_seconds)
        return self.passes_seconds + plan_s_compile + self.review_seconds + SHORTEST_TIMING

    def compiled(self, name: str, seconds: float) -> None:
        self.compile_seconds = seconds
        if self._is_limited and self._request.budget and self.is_for_one_plan and not self._request.quiet:
            told = f"tuning {name}: three compiles take longer than the budget"
            tqdm.write(printable(f"{told}, so it may take {self._for_a_first_plan:.0f} s"), sys.stderr)

    @contextlib.contextmanager
    def shown(self, name: str) -> Iterator[None]:
        """A progress bar. It follows the clock, so it works with any agent."""
        layout, budget = "{desc}: {bar} {n:.0f}/{total:.0f} s{postfix}", self._request.budget
        is_off = self._request.quiet or not self._is_limited
        done, already = threading.Event(), self._measurer.measurements

        def follow() -> None:
            while not done.wait(0.25):
                if self.is_for_one_plan and self.compile_seconds < math.inf:
                    bar.total = self._for_a_first_plan
                bar.n = min(self.spent, bar.total)
                bar.set_postfix_str(f"{self._measurer.measurements - already} measurements")

        title, total = printable(f"tuning {name}"), budget or _BESIDE_COMPILES
        with tqdm(desc=title, total=total, bar_format=layout, leave=False, disable=is_off or None) as bar:
            follower = threading.Thread(target=follow, daemon=True)
            follower.start()
            try:
                yield
            finally:
                done.set()
                follower.join()
