"""Timing two programs in interleaved pairs."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

Timer = Callable[[int], float]  # the mean nanoseconds of that many runs

_SHORTEST_SAMPLE_NS = 200_000
_FEWEST_PAIRS = 6  # the fewest whose extremes make a 95% interval
_MOST_PAIRS = 400
_FAR_SLOWER = 3.0
_HOPELESS, _HOPELESS_NS = 30.0, 0.3e9  # so slow, and for so long, that one pair settles it
# Two compiles of one program differ by where code and buffers land, which no number of pairs averages out.
_PLACEMENT_NOISE = 0.015


@dataclass(frozen=True)
class Timing:
    speedup: float
    low: float
    high: float
    reference_ns: float
    plan_ns: float
    pairs: int


def time_pairs(reference: Timer, plan: Timer, seconds: float) -> Timing:
    """The median of the pairs' ratios. Both programs must have run before."""
    if not seconds:
        return summarise([(reference(1), plan(1))])
    deadline = time.perf_counter() + seconds
    repeats = max(1, min(100, round(_SHORTEST_SAMPLE_NS / max(reference(1), 1))))
    pairs: list[tuple[float, float]] = []
    while len(pairs) < _FEWEST_PAIRS or (len(pairs) < _MOST_PAIRS and time.perf_counter() < deadline):
        # Whichever runs second finds other data in the caches, so the order alternates.
        pairs.append((reference(repeats), plan(repeats)))
        if pairs[0][1] > max(_HOPELESS * pairs[0][0], _HOPELESS_NS):
            break
        second = plan(repeats)
        pairs.append((reference(repeats), second))
        if min(slow for _, slow in pairs) > _FAR_SLOWER * max(fast for fast, _ in pairs):
            break
    return summarise(pairs)


def summarise(pairs: list[tuple[float, float]]) -> Timing:
    ratios = sorted(math.log(max(first, 1) / max(second, 1)) for first, second in pairs)
    middle = statistics.median(ratios)
    # The sign test's interval, which assumes nothing about the shape of the noise.
    outer = max(0, math.floor((len(ratios) - 1.96 * math.sqrt(len(ratios)) - 1) / 2))
    below = math.hypot(middle - ratios[outer], _PLACEMENT_NOISE)
    above = math.hypot(ratios[-1 - outer] - middle, _PLACEMENT_NOISE)
    if len(ratios) < _FEWEST_PAIRS:  # stopped early: too few pairs to claim more than the rough size
        below, above = below + 0.25, above + 0.25
    reference_ns, plan_ns = map(statistics.median, zip(*pairs))
    low, high = math.exp(middle - below), math.exp(middle + above)
    return Timing(math.exp(middle), low, high, reference_ns, plan_ns, len(pairs))
