"""`tune`: a user's function, run with a faster plan. docs/tune.md is the manual."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from hloenv_gym.errors import HloEnvError, InvalidInput, Unsupported, WorkerCrash, WorkerTimeout
from hloenv_gym.tuning.device import Device, current_device
from hloenv_gym.tuning.outcome import Report
from hloenv_gym.tuning.record import Record, Target
from hloenv_gym.tuning.selection import Request, memory_reason, needs_warning, select, target_here, warn
from hloenv_gym.tuning.task import Agent
from hloenv_gym.tuning.tuned import Subject, Tuned

_JIT_OPTIONS = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")
_DONATION = "input_output_alias"
_Value = TypeVar("_Value")


def tune(
    function: Callable[..., Any],
    /,
    *args: Any,
    budget: float = Request.budget,
    agent: Agent | str | None = None,
    objective: str = "time",
    memory_cap: int | None = None,
    cache: bool = True,
    quiet: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Tuned:
    """Like `jax.jit(function)`, with a faster plan for calls like `function(*args, **keywords)`.

    `function` is plain, jitted, or a `tf.function`. `budget` is the seconds of search, and 0 applies the
    shipped policy. `objective="memory"` or `memory_cap` (bytes) trade speed for smaller temporary buffers.
    `static_argnums`, `static_argnames`, `donate_argnums` and `donate_argnames` go to `jax.jit`. Other
    keywords go to the function, as do those in `kwargs`, which may have any name.
    """
    request = Request(budget, agent, objective, memory_cap, cache, quiet, deployed=True)
    subject = _subject(function, args, kwargs, keywords)
    with _device_for(subject) as device:
        target = _target(subject, device)
        try:
            if obstacle := subject.obstacle():
                raise Unsupported(obstacle)
            review = functools.partial(_reviewed, subject, device, request)
            record = select(device.measurer, target, subject.source, request, review)
            tuned = _deployed(subject, device, record)
        except (Unsupported, WorkerCrash, WorkerTimeout) as error:
            tuned = _untuned(subject, target, error)
    if needs_warning(tuned.report, request):
        warn(tuned.report.summary())
    elif not quiet:
        print(tuned.report.summary(), file=sys.stderr)
    return tuned


def load_tuned(
    path: str | os.PathLike[str],
    function: Callable[..., Any],
    /,
    *args: Any,
    any_machine: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Tuned:
    """The function with the plan that `Tuned.save` wrote, at the cost of one compile. It never searches.

    Arguments are as for `tune`, and `jax.ShapeDtypeStruct` will do for arrays. If the file is missing,
    damaged or stale, XLA's own plan runs, with a warning. `any_machine` accepts a plan that was confirmed
    on another processor or number of cores, where it may be slower than XLA's.
    """
    subject = _subject(function, args, kwargs, keywords)
    with _device_for(subject) as device:
        target = _target(subject, device)
        try:
            record = Record.load(Path(path), "file")
            expected = replace(target, machine=record.target.machine) if any_machine else target
            if differences := record.target.differences(expected):
                raise InvalidInput(f"{path} is stale: it was made for {'; '.join(differences)}")
            if record.fused is not None and (obstacle := subject.obstacle()):
                raise Unsupported(obstacle)
            return _deployed(subject, device, record)
        except HloEnvError as error:
            untuned = _untuned(subject, target, error)
    warn(untuned.report.summary())
    return untuned


def boundary(value: _Value) -> _Value:
    """The same JAX array or pytree, stored in memory: no plan fuses what makes it with what reads it."""
    import jax

    return jax.lax.optimization_barrier(value)


def _subject(
    function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None, keywords: dict[str, Any]
) -> Subject:
    if not callable(function):
        raise InvalidInput(f"expected a function, not {type(function).__name__}")
    function = function.original if isinstance(function, Tuned) else function
    jit = {name: keywords.pop(name) for name in _JIT_OPTIONS if name in keywords}
    if twice := keywords.keys() & (kwargs or {}).keys():
        raise InvalidInput(f"{', '.join(sorted(twice))} is given both as a keyword and in kwargs")
    keywords.update(kwargs or {})
    if hasattr(function, "experimental_get_compiler_ir"):
        from hloenv_gym.tuning.tensorflow_subject import TensorFlowSubject

        if jit:
            raise InvalidInput(f"{', '.join(jit)} is for JAX functions, and this is a tf.function")
        return TensorFlowSubject(function, args, keywords)
    from hloenv_gym.tuning.jax_subject import JaxSubject

    return JaxSubject(function, args, keywords, jit)


@contextlib.contextmanager
def _device_for(subject: Subject) -> Iterator[Device]:
    device = current_device()
    if device is None:
        device = Device(subject.platform)
        with device.measurer:
            yield device
    elif subject.platform not in (None, device.platform):
        raise InvalidInput(
            f"the arguments place {subject.name} on the {subject.platform}, and the open Device is the "
            f"{device.platform}: move them with jax.device_put(arguments, device.jax_device)"
        )
    else:
        yield device


def _target(subject: Subject, device: Device) -> Target:
    return target_here(subject.program(), device.settings, device.jax_device.device_kind)


def _reviewed(subject: Subject, device: Device, request: Request, record: Record) -> Record:
    if record.fused is None:
        return record
    executable = device.executable(record.fused)
    for_memory = memory_reason(record.report.measurement, request) is not None
    report = subject.review(subject.deploy(executable), record.report, for_memory=for_memory)
    if _DONATION in record.fused.partition("\n")[0] and _DONATION not in executable.module.attrs:
        note = f"jaxlib {record.target.jaxlib} cannot donate to a plan, so the arguments stay alive"
        report = replace(report, reason="; ".join(filter(None, [report.reason, note])))
    return replace(record, report=report) if report.tuned else Record(record.target, report, record.budget)


def _deployed(subject: Subject, device: Device, record: Record) -> Tuned:
    call = subject.original if record.fused is None else subject.deploy(device.executable(record.fused))
    return Tuned.of(call, subject.original, replace(record, report=replace(record.report, name=subject.name)))


def _untuned(subject: Subject, target: Target, cause: HloEnvError) -> Tuned:
    record = Record(target, Report(subject.name, False, str(cause)))
    return Tuned.of(subject.original, subject.original, record)
