"""Gives each of a program's compiles its stored plan, and watches the runs of all."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import jax

from hloenv_gym.deploy import builds, earlier
from hloenv_gym.deploy.messages import warn_of
from hloenv_gym.deploy.record import Key, Record, Use
from hloenv_gym.deploy.report import Report
from hloenv_gym.deploy.scripts import kin
from hloenv_gym.deploy.scripts.accounts import LEAST_SECONDS, Account
from hloenv_gym.deploy.scripts.beside import Beside
from hloenv_gym.deploy.scripts.callers import Caller
from hloenv_gym.deploy.scripts.jobs import Job, done
from hloenv_gym.deploy.scripts.orders import Tuner
from hloenv_gym.deploy.scripts.patience import Patience, expected_call_seconds
from hloenv_gym.deploy.scripts.saved_compiles import SavedCompiles
from hloenv_gym.deploy.scripts.usage import Usage
from hloenv_gym.deploy.store import Store
from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.hlo.outline import Outline
from hloenv_gym.storage import write_atomically
from hloenv_gym.xla.compilation import Compilation
from hloenv_gym.xla.intercept import intercept_compiles, intercept_runs
from hloenv_gym.xla.settings import changed_settings

_OUTDATED = "another release stored its plan, which is made again and checked when the program ends"
_SECONDS_FOR_AN_OPERATION = 1e-3  # of XLA's compile, where that has not been timed
_MOST_SLIGHT = 2000  # executables that are kept alive for the sake of watching them


class Interceptor:
    def __init__(self, store: Store, directory: str, *, is_tuning: bool, lingers: bool | None) -> None:
        self._store, self._directory, self._is_tuning, self._lingers = store, directory, is_tuning, lingers
        self.has_applied = False
        self.listener: Callable[[Usage], None] | None = None
        self._watched: dict[int, tuple[Any, Usage]] = {}  # by the executable's id, which holding it reserves
        self._told: set[str] = set()
        self.patience, self._compiles = Patience(), SavedCompiles()
        self.unfinished: tuple[Key, Tuner] | None = None  # a job that was left running at the close
        self._made: list[Usage] = []
        self._beside = self._new_beside()
        self._patches = intercept_compiles(self._compile)
        self._patches.enter_context(self._compiles.lend())
        self._start_watching = functools.cache(
            lambda: self._patches.enter_context(intercept_runs(self._usage_of))
        )

    def close(self) -> None:
        try:
            self._patches.close()
        finally:
            if self._beside and (kept := self._beside.close(self._may_linger)):
                self.unfinished = self._key(kept[0]), kept[1]
            for usage in self._made:  # the next edit's wait depends on its whole use
                self._revise(usage)

    def stand_by(self) -> None:
        """For a plan that will probably have to be carried over."""
        if self._beside and self._beside.has_a_spare_core:
            self._beside.stand_by()

    def forget(self) -> None:
        """In a forked child, since what has run so far is the parent's."""
        self._watched, self._made, self._beside = {}, [], self._new_beside()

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
        untuned, obstacle = self._untuned(usage), usage.compilation.obstacle()
        is_new = not (usage.stored or obstacle)
        donor = kin.donor_for(self._store, untuned) if is_new else None
        return Account(
            untuned,
            usage.calls,
            usage.seconds,
            usage.saved,
            usage.waited,
            bool(usage.saved),
            usage.awaits_its_plan,
            usage.built and replace(usage.built, fused=None, placed=b""),
            obstacle,
            kin.changes(self._store, untuned, donor) if is_new else "",
            usage.note,
            self._compile_seconds(usage),
            None if obstacle or usage.arguments is None else self._job(usage, donor),
        )

    def _new_beside(self) -> Beside | None:
        return None if self._is_tuning else Beside(self._directory, self._job_beside, self._swap)

    def _may_linger(self, usage: Usage) -> bool:
        job = usage.calls and self.account(usage).job
        return bool(job and job.may_linger(self._lingers))

    def _compile(self, compilation: Compilation) -> Any:
        usage = Usage(compilation, Caller.now(), self._hear, self._hold)
        try:
            # Most compiles are of single operations, and are spared the hashing.
            if self._store.of_name(compilation.name) if compilation.is_small else self._store.ids():
                usage.executable = self._timed(usage, self._planned)
                self._look_for_a_donor(usage)
        except Exception as error:
            self._tell(f"{compilation.name} runs XLA's own plan", error)
        if usage.executable is None:
            usage.executable = self._timed(usage, lambda _: compilation.without_a_plan())
        usage.is_thorough = self._is_tuning or usage.awaits_its_plan
        usage.turns = math.inf if usage.is_thorough else usage.turns
        usage.needs_first_arguments = bool(self._lingers)
        usage.keeps_arguments = usage.is_thorough or not usage.built
        try:
            self._start_watching()
            self._watch(usage.executable, usage)
        except Exception as error:
            self._tell(f"{compilation.name} cannot be tuned", error)
        return usage.executable

    def _timed(self, usage: Usage, compile: Callable[[Usage], Any]) -> Any:
        started, known = time.monotonic(), self._compiles.seconds
        executable = compile(usage)
        seconds, at_first = time.monotonic() - started, self._compiles.seconds - known
        usage.compile_seconds = at_first or seconds
        self.patience.spared += max(at_first - seconds, 0)
        return executable

    def _look_for_a_donor(self, usage: Usage) -> None:
        """Where the program will wait for its plan, that is begun beside XLA's own compile."""
        compilation, beside = usage.compilation, self._beside
        if not beside or usage.stored or not self._store.of_name(compilation.name) or compilation.obstacle():
            return
        donor = kin.donor_for(self._store, self._untuned(usage))
        if not (donor and donor.report.tuned):
            return
        call_seconds = expected_call_seconds(donor, compilation.outline)
        usage.donor, usage.expected = donor, (call_seconds, donor.use.calls)
        if compilation.outline.devices == 1:
            seconds = self._compile_seconds(usage)
            patience = self.patience.for_carrying(donor, call_seconds, seconds, beside.is_started)
            usage.patience = patience if patience and beside.stand_by(self._job(usage, donor)) else 0.0

    def _watch(self, executable: Any, usage: Usage) -> None:
        self._watched[id(executable)] = executable, usage
        if len(self._watched) % _MOST_SLIGHT == 0:  # or a program that compiles without end would fill memory
            for number, (_, each) in list(self._watched.items())[: -_MOST_SLIGHT // 2]:
                if each.seconds < LEAST_SECONDS and each.speedup == 1:
                    self._watched.pop(number, None)

    def _planned(self, usage: Usage) -> Any:
        usage.stored = stored = self._stored(usage)
        if stored is None or not stored.report.tuned or usage.compilation.obstacle():
            usage.built = None if stored is None or stored.is_outdated or stored.report.tuned else stored
            return None
        built = builds.find(stored, self._key(usage))
        if built is None or (built.fused and not built.placed):
            if stored.is_outdated and not built:  # its check needs arguments, and a compile has none
                usage.awaits_its_plan = True
                raise Unsupported(_OUTDATED)
            [built] = done([self._job(usage, None)], self._directory)
        executable = usage.compilation.with_module(built.placed, built.flags) if built.placed else None
        usage.built = built
        if executable:
            self.has_applied, usage.speedup = True, built.report.speedup
        return executable

    def _key(self, usage: Usage) -> Key:
        usage.key = usage.key or Key.here(usage.compilation.program)
        return usage.key

    def _stored(self, usage: Usage) -> Record | None:
        name, key = usage.compilation.name, self._key(usage)
        if path := self._store.of_key(name, asdict(key)):
            return record if (record := Record.load(path)).key == key else None
        if not any(map(earlier.is_script_plan, self._store.of_name(name))):
            return None
        old_key = earlier.script_key(
            name, usage.compilation.bytecode_hash(), key.machine, jax.__version__, key.jaxlib
        )
        return Record.load(path) if (path := self._store.of_key(name, old_key)) else None

    def _untuned(self, usage: Usage) -> Record:
        name, caller = usage.compilation.name, usage.caller
        seconds, calls = usage.stock_use
        use = Use(caller.line, seconds, call=caller.call_of(name), calls=calls)
        report = Report(name, False, "tuning ended early")
        return Record(self._key(usage), report, use=use, outline=self._outline(usage))

    def _outline(self, usage: Usage) -> Outline:
        return (usage.stored and usage.stored.outline) or usage.compilation.outline

    def _compile_seconds(self, usage: Usage) -> float:
        return max(usage.compile_seconds, _SECONDS_FOR_AN_OPERATION * self._outline(usage).operations)

    def _job(self, usage: Usage, donor: Record | None) -> Job:
        untuned, compilation = self._untuned(usage), usage.compilation
        key = asdict(untuned.key)
        path = self._store.of_key(compilation.name, key)
        return Job(
            untuned,
            usage.stored,
            path or self._store.path_for(compilation.name, key, compilation.outline.structure),
            compilation.portable(),
            usage.arguments,
            untuned.use.seconds / max(untuned.use.calls, 1),
            self._compile_seconds(usage),
            changed_settings(),
            donor,
        )

    def _hear(self, usage: Usage) -> None:
        """It runs within the program's calls, so it is brief and never raises."""
        try:
            if usage.is_hot and self._beside and not (usage.note or usage.built or usage.is_thorough):
                if usage.compilation.obstacle():
                    usage.arguments, usage.keeps_arguments = None, False
                elif self._beside.has_a_spare_core:
                    self._beside.offer(usage)
            if self.listener and usage.calls:
                self.listener(usage)
        except Exception as error:
            self._tell(f"{usage.compilation.name} cannot be tuned", error)

    def _hold(self, usage: Usage) -> None:
        """Once for each program, at most."""
        if not self._beside or usage.arguments is None or usage.waited or usage.built or usage.is_thorough:
            return
        try:
            if usage.calls:
                costs = usage.seconds, usage.seconds / usage.calls, self._compile_seconds(usage)
                seconds = self.patience.for_a_new_plan(*costs)
            else:
                seconds = usage.patience
            if seconds:
                started = time.monotonic()
                self._beside.wait_for(usage, seconds)
                usage.waited = time.monotonic() - started
                self.patience.waited += usage.waited
        except Exception as error:
            self._tell(f"{usage.compilation.name} cannot be tuned", error)

    def _job_beside(self, usage: Usage) -> Job | None:
        """None if it needs none: another process may have made its plan meanwhile."""
        if (stored := self._stored(usage)) and not stored.is_outdated:
            usage.stored = stored
            if not stored.report.tuned or builds.find(stored, stored.key):
                return None
        return self.account(usage).job

    def _swap(self, usage: Usage) -> None:
        """To the plan that the store now has, if any."""
        usage.stored = stored = self._stored(usage)
        usage.built = built = stored and (builds.find(stored, stored.key) if stored.report.tuned else stored)
        if not (built and built.placed):
            return

        def take_back() -> None:
            usage.note, usage.built = "taken out again", built.rejected("its plan ran slower in the script")
            self._revise(usage)

        executable = usage.compilation.with_module(built.placed, built.flags)
        self._watch(executable, usage)
        self._made.append(usage)
        self.has_applied, usage.note = True, f"in use from call {usage.calls + 1}"
        usage.swap(executable, built.report.speedup, take_back)

    def _revise(self, usage: Usage) -> None:
        """A record that was made beside a run, by what the run has shown since."""
        path = self._store.of_key(usage.compilation.name, asdict(self._key(usage)))
        with contextlib.suppress(InvalidInput):  # then it stays as it is
            if path and usage.built and (stored := Record.load(path)).use.is_provisional:
                seconds, calls = usage.stock_use
                record = stored if usage.built.report.tuned else usage.built
                write_atomically(
                    path, replace(record, use=replace(stored.use, seconds=seconds, calls=calls)).to_json()
                )

    def _usage_of(self, executable: Any) -> Usage | None:
        _, usage = self._watched.get(id(executable), (None, None))
        return None if usage is None or usage.is_tiny else usage

    def _tell(self, outcome: str, error: Exception) -> None:
        """One warning for each cause, however many compiles meet it."""
        if str(error) not in self._told:
            self._told.add(str(error))
            warn_of(outcome, error)
