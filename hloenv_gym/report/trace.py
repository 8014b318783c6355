"""The runs in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

from hloenv_gym.report.result import VERSION, Profile
from hloenv_gym.report.text import LABELS, fuses, verdict

# Each side is shown as a process. Its first thread holds the phases; the profiler's threads follow.
_PROCESSES = {None: 1, "xla": 2, "plan": 3}
_THREADS_IN_A_PROCESS = 10_000  # Perfetto wants thread ids that no other process has

Event = dict[str, Any]


def chrome_trace(profile: Profile) -> str:
    events = [*_phases(profile), *(event for name in profile.sides for event in _kernels(profile, name))]
    about = {"format": "hloenv-gym trace", "version": VERSION, "result": verdict(profile.measurement)}
    trace = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": about}
    return json.dumps(trace, separators=(",", ":")) + "\n"


def _phases(profile: Profile) -> Iterator[Event]:
    for side in _PROCESSES:
        yield _label("process_name", _track(side), LABELS[side] or "set-up")
        yield _label("thread_name", _track(side), "phases")
    for phase in profile.phases:
        if phase.start_ns is not None:
            details = {"tensor": phase.tensor, "bytes": phase.bytes} if phase.tensor else {}
            end = phase.start_ns + phase.duration_ns
            yield _slice(phase.name, "phase", _track(phase.side), phase.start_ns, end) | {"args": details}


def _kernels(profile: Profile, name: str) -> Iterator[Event]:
    side = profile.sides[name]
    roles = {step.name: step.role.value for step in side.steps}
    details = {step.name: {"kind": step.kind, "fuses": fuses(step)} for step in side.kernels}
    for thread in side.execution.threads:
        yield _label("thread_name", _track(name, thread), profile.thread_names[thread])
    spans = (span for run in side.execution.runs for span in run.spans)
    for number, span in enumerate(spans):
        track = _track(name, span.thread)
        if span.name is None:
            yield _slice("thread pool task", "thread pool", track, span.start_ns, span.end_ns)
            continue
        event = _slice(span.name, roles.get(span.name, "other"), track, span.start_ns, span.end_ns)
        yield event | {"args": details.get(span.name, {})}
        if span.done_ns > span.end_ns:  # slices on one thread must nest, so this goes on a track of its own
            whole = {"name": span.name, "cat": "until done", "id2": {"local": number}, **track}
            yield whole | {"ph": "b", "ts": _microseconds(span.start_ns)}
            yield whole | {"ph": "e", "ts": _microseconds(span.done_ns)}


def _track(side: str | None, thread: int = -1) -> Event:
    process = _PROCESSES[side]
    return {"pid": process, "tid": process * _THREADS_IN_A_PROCESS + thread + 1}


def _label(kind: str, track: Event, name: str) -> Event:
    return {"ph": "M", "name": kind, **track, "args": {"name": name}}


def _slice(name: str, category: str, track: Event, start_ns: float, end_ns: float) -> Event:
    times = {"ts": _microseconds(start_ns), "dur": _microseconds(end_ns - start_ns)}
    return {"ph": "X", "name": name, "cat": category, **track, **times}


def _microseconds(nanoseconds: float) -> float:
    return round(nanoseconds) / 1000
