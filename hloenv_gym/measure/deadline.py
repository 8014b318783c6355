"""A hard end for a measurer's work, and what was verified before it."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from hloenv_gym.errors import HloEnvError, InvalidInput, OutOfTime
from hloenv_gym.fusion.state import FusionState
from hloenv_gym.hlo.hashing import digest
from hloenv_gym.measure.records import Measurement

EXTRA_SECONDS = "HLOENV_GYM_EXTRA_SECONDS"
_SPEEDUPS = ("speedup", "speedup_low", "speedup_high")


def extra_seconds() -> float:
    """By how much the user has put off every deadline, as for a slow or busy machine."""
    text = os.environ.get(EXTRA_SECONDS) or "0"
    if not text.replace(".", "", 1).isdecimal():
        raise InvalidInput(f"{EXTRA_SECONDS} must be a number of seconds, not {text!r}")
    return float(text)


class Verified(NamedTuple):
    state: FusionState
    speedup: float
    temp_bytes: int

    def outdoes(self, other: "Verified") -> bool:
        return self.speedup >= other.speedup and self.temp_bytes <= other.temp_bytes


class Deadline:
    """Under `Measurer.until`, a call that is still at work when `seconds_left` reaches 0 is cut off."""

    def __init__(self, seconds_left: Callable[[], float] = lambda: math.inf) -> None:
        self.seconds_left = seconds_left
        self.missed: OutOfTime | None = None  # the first call that it cut off or refused
        self.mishap: HloEnvError | None = None  # a call's failure that lay with the machine
        self.measurements: dict[str, Measurement] = {}  # of each verified module, by its digest
        self.first_verified: float | None = None  # by `time.monotonic`
        self.front: list[Verified] = []  # the plans that no other outdoes in both time and memory
        self._intervals: dict[str, dict[str, Any]] = {}  # each module's last timing that had one

    def measurement_of(self, fused: str) -> Measurement | None:
        return self.measurements.get(digest(fused))

    def note(
        self, fused: str, measured: Measurement, state: FusionState | None, rival: str | None = None
    ) -> None:
        """`rival` is the module that it was timed against, unless that was XLA's."""
        if rival:
            if not (known := self.measurement_of(rival)):
                return
            measured = _chained(measured, known)
        key = digest(fused)
        if measured.speedup_low:
            self._intervals[key] = {name: getattr(measured, name) for name in (*_SPEEDUPS, "pairs")}
        if measured.status != "ok":
            return
        self.first_verified = self.first_verified or time.monotonic()
        # A long plan's check is timed by one pair, which says less than the trial that it won.
        self.measurements[key] = measured = replace(measured, **self._intervals.get(key, {}))
        if state is not None:
            new = Verified(state, measured.speedup or 0, measured.plan_temp_bytes or 0)
            others = [each for each in self.front if each.state is not state and not new.outdoes(each)]
            self.front = others + [new] * (not any(each.outdoes(new) for each in others))


def _chained(over_rival: Measurement, rival: Measurement) -> Measurement:
    """Over XLA's plan."""
    factors = {name: (getattr(over_rival, name), getattr(rival, name)) for name in _SPEEDUPS}
    speedups = {name: first and second and first * second for name, (first, second) in factors.items()}
    return replace(
        over_rival,
        **speedups,
        reference_ns=rival.reference_ns,
        reference_temp_bytes=rival.reference_temp_bytes,
    )
