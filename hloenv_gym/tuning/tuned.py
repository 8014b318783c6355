"""The function that `tune` returns, and what it needs of a framework."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from hloenv_gym.fusion.plan import Plan
from hloenv_gym.hlo.source import Source
from hloenv_gym.tuning.outcome import Report
from hloenv_gym.tuning.record import Record

if TYPE_CHECKING:
    from hloenv_gym.xla.executable import Executable


class Tuned(functools.partial[Any]):
    """Call it as the original. A partial, because a `__call__` written in Python would slow every call."""

    original: Callable[..., Any]  # what runs where the plan does not apply
    _record: Record

    @classmethod
    def of(cls, call: Callable[..., Any], original: Callable[..., Any], record: Record) -> Self:
        tuned = functools.update_wrapper(cls(call), original, updated=())
        vars(tuned).update(original=original, _record=record)
        return tuned  # type: ignore[return-value]

    @property
    def report(self) -> Report:
        return self._record.report

    @property
    def plan(self) -> Plan | None:
        """The decisions behind it, which are XLA's if they were kept, or None if they are not known."""
        return self._record.plan

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `load_tuned`."""
        self._record.save(Path(path))

    def __repr__(self) -> str:
        return f"<Tuned {self.report.summary()}>"


class Subject(Protocol):
    """A function and one call of it, in some framework."""

    name: str
    original: Callable[..., Any]
    platform: str | None  # where the call would run, if the framework has decided

    def program(self) -> str:
        """A hash of all that the call computes."""

    def obstacle(self) -> str | None:
        """Why no plan can run it, if so."""

    def source(self) -> Source: ...

    def deploy(self, executable: Executable) -> Callable[..., Any]:
        """The original, with `executable` behind the calls that it fits."""

    def review(self, call: Callable[..., Any], report: Report, *, for_memory: bool) -> Report:
        """The report against the user's own baseline, where that is not the one the worker measured."""
