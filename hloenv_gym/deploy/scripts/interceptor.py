"""Gives each of a program's compiles its stored plan, and watches the runs of all."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from hloenv_gym.deploy import builds
from hloenv_gym.deploy.messages import warn_of
from hloenv_gym.deploy.scripts import filing
from hloenv_gym.deploy.scripts.accounts import LEAST_SECONDS, Account
from hloenv_gym.deploy.scripts.callers import Caller
from hloenv_gym.deploy.scripts.jobs import done
from hloenv_gym.deploy.scripts.missing import MissingPlans
from hloenv_gym.deploy.scripts.orders import Tuner
from hloenv_gym.deploy.scripts.patience import Patience
from hloenv_gym.deploy.scripts.saved_compiles import SavedCompiles
from hloenv_gym.deploy.scripts.standby import Standby
from hloenv_gym.deploy.scripts.usage import Usage
from hloenv_gym.deploy.store import Store
from hloenv_gym.errors import Unsupported
from hloenv_gym.xla.compilation import Compilation
from hloenv_gym.xla.intercept import intercept_compiles, intercept_runs

_OUTDATED = "another release stored its plan, which is made again and checked when the program ends"
_MOST_SLIGHT = 2000  # executables that are kept alive for the sake of watching them


class Interceptor:
    def __init__(
        self, store: Store, directory: str, standby: Standby, *, is_tuning: bool, lingers: bool | None
    ) -> None:
        self._store, self._directory, self._is_tuning, self._lingers = store, directory, is_tuning, lingers
        self.listener: Callable[[Usage], None] | None = None
        self._has_planned = False
        self._told: set[str] = set()
        self._compiles = SavedCompiles()
        self.begin(standby)
        self._patches = intercept_compiles(self._compile)
        self._patches.enter_context(self._compiles.lend())
        self._start_watching = functools.cache(
            lambda: self._patches.enter_context(intercept_runs(self._usage_of))
        )

    def close(self) -> Tuner | None:
        """The tuner that is left at work, since its job may linger."""
        try:
            self._patches.close()
        finally:
            unfinished = self._missing.close(self._lingers) if self._missing else None
        return unfinished

    def begin(self, standby: Standby) -> None:
        """Again in a forked child, since what has run so far is the parent's."""
        self._watched: dict[int, tuple[Any, Usage]] = {}  # by the executable's id, which holding it reserves
        self.patience = Patience()
        missing = MissingPlans(self._store, self._directory, standby, self.patience, self._watch)
        self._missing = None if self._is_tuning else missing

    @property
    def has_applied(self) -> bool:
        """Whether JAX holds an executable that is not XLA's usual one."""
        return self._has_planned or bool(self._missing and self._missing.made)

    def accounts(self) -> list[Account]:
        """Of the programs that have run for long enough to matter, alone or with their namesakes."""
        usages = list(dict.fromkeys(usage for _, usage in list(self._watched.values())))
        totals: dict[object, float] = {}
        for each in usages:
            place = each.compilation.name, each.caller
            totals[place] = totals.get(place, 0.0) + each.seconds
        return [
            self.account(each)
            for each in usages
            if (each.calls and totals[each.compilation.name, each.caller] >= LEAST_SECONDS)
            or each.speedup != 1
            or each.awaits_its_plan
        ]

    @property
    def running_seconds(self) -> float:
        return sum(usage.seconds for usage in {usage for _, usage in list(self._watched.values())})

    def account(self, usage: Usage) -> Account:
        return filing.account(self._store, usage)

    def _compile(self, compilation: Compilation) -> Any:
        usage = Usage(compilation, Caller.now(), self._hear, self._hold)
        started, known = time.monotonic(), self._compiles.seconds
        try:
            # Most compiles are of single operations, and are spared the hashing.
            if self._store.of_name(compilation.name) if compilation.is_small else self._store.ids():
                usage.executable = self._planned(usage)
                self._has_planned |= usage.executable is not None
        except Exception as error:
            self._tell(f"{compilation.name} runs XLA's own plan", error)
        if usage.executable is None:
            usage.executable = compilation.without_a_plan()
        seconds, at_first = time.monotonic() - started, self._compiles.seconds - known
        usage.compile_seconds = at_first or seconds
        self.patience.spared += max(at_first - seconds, 0)
        usage.is_thorough = self._is_tuning or usage.awaits_its_plan
        usage.turns = math.inf if usage.is_thorough else usage.turns
        usage.needs_first_arguments = bool(self._lingers)
        usage.keeps_arguments = usage.is_thorough or not usage.built
        with self._guarded(usage):
            self._start_watching()
            self._watch(usage.executable, usage)
        return usage.executable

    def _watch(self, executable: Any, usage: Usage) -> None:
        self._watched[id(executable)] = executable, usage
        if len(self._watched) % _MOST_SLIGHT == 0:  # or a program that compiles without end would fill memory
            for number, (_, each) in list(self._watched.items())[: -_MOST_SLIGHT // 2]:
                if each.seconds < LEAST_SECONDS and each.speedup == 1 and not each.has_a_placeholder:
                    self._watched.pop(number, None)

    def _planned(self, usage: Usage) -> Any:
        usage.stored = stored = filing.stored(self._store, usage)
        if stored is None:
            self._start_watching()  # or nothing would replace a placeholder
            return self._missing and self._missing.meet(usage)
        if not stored.report.tuned or usage.compilation.obstacle():
            usage.built = None if stored.is_outdated or stored.report.tuned else stored
            return None
        built = builds.find(stored, filing.key_of(usage))
        if built is None or (built.fused and not built.placed):
            if stored.is_outdated and not built:  # its check needs arguments, and a compile has none
                usage.awaits_its_plan = True
                raise Unsupported(_OUTDATED)
            [built] = done([filing.job(self._store, usage, None)], self._directory)
        executable = usage.compilation.with_module(built.placed, built.flags) if built.placed else None
        usage.built, usage.speedup = built, built.report.speedup if executable else 1.0
        if self._missing:
            self._missing.note_a_plan(built)
        return executable

    def _hear(self, usage: Usage) -> None:
        """It runs within the program's calls, so it is brief and never raises."""
        with self._guarded(usage):
            if self._missing:
                self._missing.hear(usage)
            if self.listener and usage.calls:
                self.listener(usage)

    def _hold(self, usage: Usage) -> None:
        if not self._missing:
            return
        wait, started = None, time.monotonic()
        with self._guarded(usage):
            wait = self._missing.begin_a_wait(usage)
        if wait:
            try:  # what the program's signal handlers raise is the program's
                wait[0].wait(wait[1])
            finally:
                self._missing.end_a_wait(usage, time.monotonic() - started)
        self._missing.replace_the_placeholder(usage)

    @contextlib.contextmanager
    def _guarded(self, usage: Usage) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._tell(f"{usage.compilation.name} cannot be tuned", error)

    def _usage_of(self, executable: Any) -> Usage | None:
        _, usage = self._watched.get(id(executable), (None, None))
        return None if usage is None or usage.is_tiny else usage

    def _tell(self, outcome: str, error: Exception) -> None:
        """One warning for each cause, however many compiles meet it."""
        if str(error) not in self._told:
            self._told.add(str(error))
            warn_of(outcome, error)
