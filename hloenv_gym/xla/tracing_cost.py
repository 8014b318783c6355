"""What XLA's profiler adds to the recorded time of a kernel on the CPU: about a microsecond."""

import statistics

import numpy as np

from hloenv_gym.hlo.text import parse_module
from hloenv_gym.xla import profiler
from hloenv_gym.xla.backend import Backend

_TRIPS = 200
_ROUNDS = 9
_COUNT_DOWN = """HloModule count_down
less_one {
  n = s32[] parameter(0)
  one = s32[] constant(1)
  ROOT less = s32[] subtract(n, one)
}
is_positive {
  n = s32[] parameter(0)
  zero = s32[] constant(0)
  ROOT positive = pred[] compare(n, zero), direction=GT
}
body {
  left = s32[] parameter(0)
  ROOT step = s32[] fusion(left), kind=kLoop, calls=less_one
}
condition {
  left = s32[] parameter(0)
  ROOT test = pred[] fusion(left), kind=kLoop, calls=is_positive
}
ENTRY main {
  trips = s32[] parameter(0)
  ROOT loop = s32[] while(trips), condition=condition, body=body
}"""


def tracing_cost_ns(backend: Backend) -> float:
    """For kernels that do next to nothing, their recorded time less their share of an untraced run."""
    if backend.has_device_clock:
        return 0.0
    loop = backend.compile_plan(parse_module(_COUNT_DOWN))
    no_trips, trips = (loop.put([np.array(count, np.int32)]) for count in (0, _TRIPS))
    loop.time_ns(trips)
    costs = []
    for _ in range(_ROUNDS):
        untraced = (loop.time_ns(trips, 3) - loop.time_ns(no_trips, 3)) / (2 * _TRIPS)
        recorded = profiler.kernel_durations(profiler.record(loop, trips, 1))
        costs.append(statistics.fmean(recorded["step"] + recorded["test"]) - untraced)
    return max(statistics.median(costs), 0.0)
