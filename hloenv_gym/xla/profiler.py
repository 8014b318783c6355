"""Each kernel's time, from XLA's own profiler."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
from jaxlib import _profiler

from hloenv_gym.xla.executable import Executable


def record(executable: Executable, arguments: Sequence[Any], runs: int) -> bytes:
    """A serialised XSpace of `runs` runs."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    options.enable_hlo_proto = False
    session = _profiler.ProfilerSession(options)
    try:
        executable.time_ns(arguments, runs)
    finally:
        xspace = session.stop()
    return xspace


def kernel_durations(xspace: bytes) -> dict[str, list[float]]:
    """Nanoseconds of every execution of each instruction, by its name."""
    durations = defaultdict(list)
    for plane in jax.profiler.ProfileData.from_serialized_xspace(xspace).planes:
        for line in plane.lines:
            for event in line.events:
                name = next((value for key, value in event.stats if key == "hlo_op"), None)
                if name is not None:
                    durations[name].append(event.duration_ns)
    return dict(durations)
