"""Whether a program should wait for a plan. It may never end up much slower than under plain Python."""

import time

from hloenv_gym.deploy.record import Record, Use
from hloenv_gym.deploy.scripts.constants import with_constants
from hloenv_gym.hlo.outline import Outline
from hloenv_gym.hlo.trip_limit import LONG_SECONDS

_SHARE_TO_RISK = 0.03  # of the run so far; watching it takes the rest of 5%
_TO_START, _BESIDE_COMPILES, _COMPILES = 1.5, 1.2, 1.6  # what carrying a plan over takes
_NEW_PLAN = 1.5  # times as long, since none of its code is cached
_RUNS_OF_A_CHECK = 30
_LEAST_OVERRUN, _MOST_OVERRUN = 2.0, 4.0  # giving up on a plan that is nearly ready loses the whole wait


class Patience:
    """The time that `run` has saved, and so may put at risk."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self.spared = 0.0  # by saved compiles
        self.waited = 0.0

    @property
    def _to_risk(self) -> float:
        return _SHARE_TO_RISK * (time.monotonic() - self._started) + self.spared - self.waited

    @property
    def may_risk_a_wait(self) -> bool:
        return self._to_risk > _TO_START + _BESIDE_COMPILES

    def for_carrying(self, donor: Record, call_seconds: float, is_started: bool) -> float:
        """The longest wait before a first call. That call is sure to come, and the donor's others are not."""
        saving, compile_seconds = call_seconds * (1 - 1 / donor.report.speedup), donor.use.compile_seconds
        wait = _usual_wait(compile_seconds, 0 if donor.is_shortened else call_seconds, is_started)
        covered = saving + max(self._to_risk, 0)
        if min(covered, saving * donor.use.calls) < wait:
            return 0.0
        return min(max(covered, _LEAST_OVERRUN * wait), _MOST_OVERRUN * wait)

    def for_a_new_plan(self, use: Use) -> float:
        """For a function that may go on for as long again as it has run, and then twice as fast."""
        run_seconds = min(use.seconds / use.calls, LONG_SECONDS)
        wait = _NEW_PLAN * _usual_wait(use.compile_seconds, run_seconds, is_started=False)
        worth = min(use.seconds / 2, self._to_risk)
        return min(worth, _MOST_OVERRUN * wait) if worth >= wait else 0.0


def is_worth_a_wait(record: Record) -> bool:
    """Whether a program would wait for this plan to be carried over, at best."""
    return record.use.seconds * (1 - 1 / record.report.speedup) > _BESIDE_COMPILES


def expected_call_seconds(donor: Record, outline: Outline) -> float:
    """Under XLA's plan, for a program of the donor's structure. 0 if there is no telling."""
    if not (donor.use.calls and donor.outline and donor.outline.work):
        return 0.0
    seconds = donor.use.seconds / donor.use.calls * outline.work / donor.outline.work
    # Any number may be the one that ends such a loop, as a solver's last time does.
    return seconds * outline.likeness_to(with_constants(donor)) if outline.has_open_loops else seconds


def _usual_wait(compile_seconds: float, run_seconds: float, is_started: bool) -> float:
    building = _BESIDE_COMPILES + _COMPILES * compile_seconds
    return _TO_START * (not is_started) + building + _RUNS_OF_A_CHECK * run_seconds
