"""Timing two programs in interleaved pairs, where one recording has to hold many runs."""

import time
from collections.abc import Callable, Sequence

from hloenv_gym.errors import Unsupported
from hloenv_gym.measure.timing import Timing, summarise

# Runs the sides in the given order, 0 for XLA's plan and 1 for the other. None for a run that was lost.
BatchTimer = Callable[[Sequence[int]], Sequence[float | None]]

_ROUND = (0, 1, 1, 0)  # whichever runs second finds other data in the caches, so the order alternates
_FEWEST_PAIRS = 6
_MOST_PAIRS = 400
_MOST_ROUNDS_IN_A_BATCH = 25
_MOST_SHORT_BATCHES = 4


def time_batches(timer: BatchTimer, seconds: float) -> Timing:
    """The median of the pairs' ratios. Both programs must have run before."""
    deadline = time.perf_counter() + seconds
    pairs: list[tuple[float, float]] = []
    rounds, batches = _FEWEST_PAIRS // 2, 0
    while len(pairs) < _FEWEST_PAIRS or (len(pairs) < _MOST_PAIRS and time.perf_counter() < deadline):
        if batches >= _MOST_SHORT_BATCHES and len(pairs) < _FEWEST_PAIRS:
            raise Unsupported("the profiler keeps losing the GPU's kernels, so the plan cannot be timed")
        started = time.perf_counter()
        # The first launches of a recording are slow, so its first pair does not count.
        times = timer((0, 1) + _ROUND * rounds)[2:]
        for at in range(0, len(times), len(_ROUND)):
            reference, plan, second_plan, second_reference = times[at : at + len(_ROUND)]
            if reference and plan and second_plan and second_reference:
                pairs += [(reference, plan), (second_reference, second_plan)]
        now, batches = time.perf_counter(), batches + 1
        affordable = int(rounds * (deadline - now) / (now - started))
        rounds = max(_FEWEST_PAIRS // 2, min(affordable, _MOST_ROUNDS_IN_A_BATCH))
    return summarise(pairs)
