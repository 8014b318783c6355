"""Timing runs on the device's own clock, through XLA's profiler."""

import bisect
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from hloenv_gym.errors import Unsupported
from hloenv_gym.xla import profiler
from hloenv_gym.xla.executable import Executable

_RUN = "hloenv-gym timed run"
# The device stands idle for this long around each run, so that a small skew between its clock and the
# host's cannot move work from one run to another.
_QUIET_NS = 150_000

Span = tuple[float, float]  # start and end


def time_runs(executables: Sequence[Executable], arguments: Sequence[Any]) -> list[float | None]:
    """Run each in turn. Its nanoseconds from the first kernel's start to the last one's end.

    None stands for a run that the profiler did not record whole.
    """
    with profiler.session() as recorded:
        for executable in executables:
            spendable = executable._spendable(arguments)
            _stay_quiet()
            with jax.profiler.TraceAnnotation(_RUN):
                _stay_quiet()
                outputs = jax.block_until_ready(executable.loaded.execute(spendable))
                _stay_quiet()
            del outputs
            _stay_quiet()
    programs = [id(each) for each in executables]
    return run_durations(recorded.xspace, programs, on_host=is_on_host(executables[0]))


def is_on_host(executable: Executable) -> bool:
    return executable.loaded.client.platform == "cpu"


def run_durations(xspace: bytes, programs: Sequence[int], *, on_host: bool = False) -> list[float | None]:
    """`programs` is equal for runs of one executable, which must all have as many kernels."""
    data = jax.profiler.ProfileData.from_serialized_xspace(xspace)
    windows = sorted(_span(event) for _, _, event in _events(data) if event.name == _RUN)
    work = [_span(event) for event in _work(data, on_host=on_host)]
    if not work or len(windows) != len(programs):
        raise Unsupported(
            "the profiler recorded nothing on the GPU, so there is no time on its clock. It needs CUPTI, "
            'from the "gpu" extra, and no other profiler running'
        )
    runs: list[list[Span]] = [[] for _ in windows]
    for start, end in work:
        number = bisect.bisect(windows, (start,)) - 1
        if number >= 0 and end <= windows[number][1]:
            runs[number].append((start, end))
    counts = defaultdict(list)
    for program, run in zip(programs, runs):
        counts[program].append(len(run))
    usual = {program: max(statistics.multimode(found)) for program, found in counts.items()}
    return [
        max(end for _, end in run) - min(run)[0] if run and len(run) == usual[program] else None
        for program, run in zip(programs, runs)
    ]


def kernel_durations(xspace: bytes, runs: int, *, on_host: bool = False) -> dict[str, list[float]]:
    """For each instruction, its nanoseconds in each run. One instruction may launch several kernels."""
    spans = defaultdict(list)
    for event in _work(jax.profiler.ProfileData.from_serialized_xspace(xspace), on_host=on_host):
        if name := dict(event.stats).get("hlo_op"):
            spans[name].append(_span(event))
    durations = {}
    for name, found in spans.items():
        launches, lost = divmod(len(found), runs)
        if not lost:
            lengths = [end - start for start, end in sorted(found)]
            durations[name] = [sum(lengths[at : at + launches]) for at in range(0, len(found), launches)]
    return durations


def _events(data: Any) -> Iterator[tuple[str, str, Any]]:
    for plane in data.planes:
        for line in plane.lines:
            for event in line.events:
                yield plane.name, line.name, event


def _work(data: Any, *, on_host: bool) -> Iterator[Any]:
    """Kernels, copies and CUDA graphs. A GPU's other lines only sum these up."""
    for plane, line, event in _events(data):
        if on_host:
            if "hlo_op" in dict(event.stats):
                yield event
        elif plane.startswith("/device:GPU:") and line.startswith("Stream"):
            yield event


def _span(event: Any) -> Span:
    return event.start_ns, event.start_ns + event.duration_ns


def _stay_quiet() -> None:
    """A sleep would let the core drop into a state that it is slow to launch kernels from."""
    until = time.perf_counter_ns() + _QUIET_NS
    while time.perf_counter_ns() < until:
        pass
