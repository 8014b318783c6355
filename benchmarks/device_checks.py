"""Checks on a real GPU, in under 8 minutes: XLA's replay, noise, random plans, a leaderboard."""

import argparse
import contextlib
import math
import signal
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.common import RESULTS, benchmark_parser, report
from benchmarks.soundness import differences_from_xla, random_state
from hloenv_gym.agent.names import load_agent
from hloenv_gym.agent.runner import run_agent
from hloenv_gym.commands.exits import guarded
from hloenv_gym.episode.problem import Problem
from hloenv_gym.errors import HloEnvError, InvalidInput
from hloenv_gym.fusion.emit import fused_module
from hloenv_gym.fusion.policies import as_xla
from hloenv_gym.hlo.source import Source, find_sources
from hloenv_gym.hlo.text import print_module
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.records import PLATFORMS, Measurement, Settings

AGENTS = ("no_fusion", "pick_first", "random", "greedy", "search")
_SHARE_FOR_CHECKS = 0.6  # of the time; the leaderboard gets the rest
_SHARE_FOR_ONE_SEARCH = 0.04
_SECONDS_FOR_A_STAGE = 90.0
_RANDOM_PLANS = 2


class _OutOfTime(BaseException):
    """Passes through the agents, which turn ordinary errors into statuses."""


@contextlib.contextmanager
def _at_most(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _OutOfTime

    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        with contextlib.suppress(_OutOfTime, KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _mixed(sources: list[Source]) -> list[Source]:
    """One from each folder in turn, so that a run which is cut short still covers every family."""
    folders = defaultdict(list)
    for source in sources:
        folders[Path(source.name).parent].append(source)
    return [source for turn in zip_longest(*folders.values()) for source in turn if source]


class Checks:
    def __init__(self, measurer: Measurer) -> None:
        self._measurer = measurer
        self.rows: list[dict[str, Any]] = []
        self.loaded: list[Source] = []

    def check(self, source: Source) -> None:
        measurer = self._measurer
        try:
            problem = measurer.load(source)
            differences = differences_from_xla(measurer, problem)
        except HloEnvError as error:
            self._add("replay", source, Measurement.failed(error))
            return
        self.loaded.append(source)
        self._add("replay", source, Measurement("mismatch" if differences else "ok", "; ".join(differences)))
        self._add("noise", source, measurer.measure(problem, problem.play(as_xla)))
        self._add("kernel times", source, self._kernel_times(problem))
        for seed in range(_RANDOM_PLANS):
            self._add(
                "random plans", source, measurer.measure(problem, random_state(problem, seed), seconds=0)
            )

    def race(self, source: Source, agents: list[str], budget: float) -> None:
        for name in agents:
            result = run_agent(load_agent(name), self._measurer, source, budget=budget)
            self._add(f"agent {name}", source, result.measurement)

    def figures(self) -> dict[str, Any]:
        statuses = Counter(f"{row['check']}: {row['status']}" for row in self.rows)
        figures: dict[str, Any] = dict(sorted(statuses.items()))
        noise = [row for row in self.rows if row["check"] == "noise" and row.get("speedup")]
        if strays := [math.expm1(abs(math.log(row["speedup"]))) for row in noise]:
            figures["noise, median"], figures["noise, largest"] = statistics.median(strays), max(strays)
            figures["noise, intervals that miss 1"] = sum(
                not row["speedup_low"] <= 1 <= row["speedup_high"] for row in noise
            )
        speedups: dict[str, dict[str, float]] = defaultdict(dict)
        for row in self.rows:
            if row["check"].startswith("agent ") and row["status"] == "ok":
                speedups[row["check"]][row["module"]] = row["speedup"]
        # Agents are compared on the modules that all of them finished.
        if speedups and (common := set.intersection(*map(set, speedups.values()))):
            figures["leaderboard modules"] = len(common)
            for agent, found in speedups.items():
                figures[f"{agent}, speed-up"] = geometric_mean([found[module] for module in common])
        figures["passed"] = "leaderboard modules" in figures and all(r["status"] == "ok" for r in self.rows)
        return figures

    def _kernel_times(self, problem: Problem) -> Measurement:
        """The search depends on the profiler naming the plan's kernels."""
        module = fused_module(problem.start().play(as_xla))
        fusions = {each.name for each in module.entry.instructions if each.attrs.get("kind") == "kLoop"}
        try:
            timed = self._measurer.time_kernels(print_module(module), seconds=0.01)
        except HloEnvError as error:
            return Measurement.failed(error)
        if missing := sorted(fusions - timed.keys()):
            return Measurement("mismatch", f"no time for {missing[:5]}; the profiler has {sorted(timed)[:5]}")
        return Measurement("ok")

    def _add(self, check: str, source: Source, result: Measurement) -> None:
        module = Path(source.name).stem
        known = {key: value for key, value in result.to_dict().items() if value and key != "machine"}
        self.rows.append({"check": check, "module": module, **known})
        speedup = f"{result.speedup:.3f}x" if result.speedup else ""
        print(f"{module:32} {check:18} {result.status:11} {speedup} {result.message}".rstrip(), flush=True)


def run(options: argparse.Namespace) -> int:
    if not options.seconds > 0:
        raise InvalidInput(f"--seconds must be more than 0, not {options.seconds}")
    for name in options.agents:
        load_agent(name)
    sources = _mixed(find_sources(options.paths))
    started = time.monotonic()
    with Measurer(Settings(options.platform, timeout=_SECONDS_FOR_A_STAGE)) as measurer:
        print(*measurer.description, sep=", jaxlib ", flush=True)
        checks, memory = Checks(measurer), {}
        with _at_most(max(options.seconds - (time.monotonic() - started), 0.001)):
            for source in sources:
                checks.check(source)
                memory = measurer.worker.call("device_memory")
                if time.monotonic() - started > _SHARE_FOR_CHECKS * options.seconds:
                    break
            for source in checks.loaded:
                checks.race(source, options.agents, _SHARE_FOR_ONE_SEARCH * options.seconds)
        figures = {"platform": options.platform, "seconds": time.monotonic() - started, **memory}
        figures |= checks.figures()
        report(
            options.out or RESULTS / f"device_checks_{options.platform}.json", measurer, figures, checks.rows
        )
    return int(not figures["passed"])


def main(argv: list[str] | None = None) -> int:
    parser = benchmark_parser(__doc__)
    add = parser.add_argument
    parser.set_defaults(paths=["all"])  # as many are checked as time allows
    add("--out", type=Path, metavar="FILE", help="default: benchmarks/results/device_checks_gpu.json")
    add("--seconds", type=float, default=440, help="stop and report after this long (default: %(default)g)")
    add("--agents", nargs="+", default=list(AGENTS), metavar="NAME", help="those of the leaderboard")
    add("--platform", choices=PLATFORMS, default="gpu")
    options = parser.parse_args(argv)
    return guarded(lambda: run(options))


if __name__ == "__main__":
    sys.exit(main())
