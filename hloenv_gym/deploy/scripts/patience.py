"""Whether a program should wait for a plan. It may never end up much slower than under plain Python."""

import math
import time
from collections.abc import Sequence

from hloenv_gym.deploy.record import Record, Use
from hloenv_gym.deploy.scripts.constants import kept_scalars, scalars_of, with_constants
from hloenv_gym.hlo.outline import Outline
from hloenv_gym.measure.differences import Arrays

_SHARE_TO_RISK = 0.035  # of the run; watching it takes the rest of 5%
_TO_START = 2.0  # seconds, of a tuner and its worker
_TO_DEPLOY = 1.3  # times what it takes to verify a plan
_BESIDE_COMPILES, _COMPILES = 1.5, 3.0  # what that takes, where it has never been timed
_MOST_FORESEEN = 30  # times a function's time so far, since an exception can end any loop
_LEAST_OVERRUN, _MOST_OVERRUN = 2.0, 4.0  # giving up on a plan that is nearly ready loses the whole wait


class Patience:
    """The time that `run` has saved, and so may put at risk."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self.spared = 0.0  # by saved compiles
        self.waited = 0.0

    def before_a_first_call(self, donor: Record, call_seconds: float, head_start: float) -> float:
        """The longest wait for a donor's plan. That call is sure to come, and the donor's others are not."""
        wait = _usual_wait(donor.use, head_start)
        saving = _saved_of(call_seconds, donor)
        return _limit(wait, saving + self._to_risk(), saving * donor.use.calls)

    def after_calls(self, use: Use, to_come: float, donor: Record | None, head_start: float) -> float:
        """The longest wait, for a function that is sure to run for `to_come` more seconds.

        It may also run for as long again as it has. A new plan may gain nothing, and is taken to halve that.
        """
        to_come = min(to_come, max(_MOST_FORESEEN * use.seconds, donor.use.seconds if donor else 0))
        wait, likely = _usual_wait(donor.use if donor else use, head_start), max(to_come, use.seconds)
        if donor:
            return _limit(wait, _saved_of(to_come, donor) + self._to_risk(), _saved_of(likely, donor))
        to_risk = self._to_risk(to_come)
        return min(_limit(wait, to_risk, likely / 2), to_risk)

    def _to_risk(self, to_come: float = 0.0) -> float:
        run_seconds = time.monotonic() - self._started + to_come
        return max(_SHARE_TO_RISK * run_seconds + self.spared - self.waited, 0)


def is_worth_a_wait(record: Record) -> bool:
    """Whether a program would wait for this plan to be carried over, at best."""
    return _saved_of(record.use.seconds, record) > _usual_wait(record.use, head_start=_TO_START)


def expected_call_seconds(donor: Record, outline: Outline, arguments: Arrays | None = None) -> float:
    """Under XLA's plan, for a program of the donor's structure. 0 if there is no telling."""
    if not (donor.use.calls and donor.outline and donor.outline.work):
        return 0.0
    seconds = donor.use.seconds / donor.use.calls * outline.work / donor.outline.work
    if not outline.has_open_loops:
        return seconds
    # Any number may be the one that ends such a loop, as a solver's last time does.
    seconds *= _likeness(*outline.other_numbers(earlier)) if (earlier := with_constants(donor)).numbers else 0
    return seconds if arguments is None else seconds * _likeness(kept_scalars(donor), scalars_of(arguments))


def _likeness(before: Sequence[str] | None, after: Sequence[str]) -> float:
    """From 0 to 1: the ratio of the number that changed most to what it was, or the reverse."""
    if before is None or len(before) > len(after):
        return 0.0
    pairs = (sorted(abs(float(each)) for each in pair) for pair in zip(before, after) if len(set(pair)) > 1)
    return min((less / more if 0 < more < math.inf else 0.0 for less, more in pairs), default=1.0)


def _saved_of(seconds: float, record: Record) -> float:
    return seconds * (1 - 1 / record.report.speedup)


def _limit(wait: float, covered: float, likely_saving: float) -> float:
    if min(covered, likely_saving) < wait:
        return 0.0
    return min(max(covered, _LEAST_OVERRUN * wait), _MOST_OVERRUN * wait)


def _usual_wait(use: Use, head_start: float) -> float:
    verifying = use.plan_seconds or _BESIDE_COMPILES + _COMPILES * use.compile_seconds
    return max(_TO_START - head_start, 0) + _TO_DEPLOY * verifying
