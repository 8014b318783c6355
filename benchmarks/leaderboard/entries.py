"""Running one entry of the leaderboard on one module."""

import time
from typing import Any

from hloenv_gym.errors import HloEnvError, InvalidInput
from hloenv_gym.fusion.plan import Plan
from hloenv_gym.hlo.source import Source
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.records import Measurement
from hloenv_gym.tuning.task import Result, load_agent, run_agent

XLA_FLAGS = "xla_flags"
BUILT_IN = ("xla", "no_fusion", XLA_FLAGS, "pick_first", "random", "ppo", "greedy", "search")

_LIBRARY = "xla_cpu_experimental_ynn_fusion_type"
FLAG_SETTINGS: dict[str, dict[str, str]] = {
    "default": {},
    "no library": {_LIBRARY: ""},
    "library for dots only": {_LIBRARY: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"},
    "no library, no splits": {_LIBRARY: "", "xla_disable_hlo_passes": "tree_reduction_rewriter"},
}


def run_entry(entry: str, measurer: Measurer, source: Source, **task_settings: Any) -> dict[str, Any]:
    if entry == XLA_FLAGS:
        return _best_flags(measurer, source)
    agent = load_agent(entry)

    def contained(task: Any) -> Plan:
        try:
            return agent(task)
        except HloEnvError:
            raise
        except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InvalidInput(f"the agent raised {type(error).__name__}: {error}") from error

    return run_agent(contained, measurer, source, **task_settings).to_dict()


def _best_flags(measurer: Measurer, source: Source) -> dict[str, Any]:
    """Chosen by one measurement of each setting, and then measured afresh."""
    try:
        problem = measurer.load(source)
    except HloEnvError as error:
        return Result(source.name, Measurement.failed(error)).to_dict()
    started = time.monotonic()
    speedups = {
        name: measurer.measure_flags(problem, flags, seconds=0.15).verified_speedup or 0 if flags else 1.0
        for name, flags in FLAG_SETTINGS.items()
    }
    best, seconds = max(speedups, key=speedups.__getitem__), time.monotonic() - started
    measured = measurer.measure_flags(problem, FLAG_SETTINGS[best])
    result = Result(
        source.name, measured, problem, agent_seconds=seconds, agent_measurements=len(speedups) - 1
    )
    return {**result.to_dict(), "flags": best}


def measure_again(record: dict[str, Any], measurer: Measurer, source: Source) -> Measurement:
    """Replay what a result says was measured."""
    try:
        problem = measurer.load(source)
        if record.get("flags") in FLAG_SETTINGS:
            return measurer.measure_flags(problem, FLAG_SETTINGS[record["flags"]])
        return measurer.measure(problem, Plan.from_dict(record.get("plan")))
    except HloEnvError as error:
        return Measurement.failed(error)
