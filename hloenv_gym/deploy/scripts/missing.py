"""The plans that a run lacks, when it is not tuned: when each is made, and how it takes over."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from hloenv_gym.deploy import builds
from hloenv_gym.deploy.record import Record
from hloenv_gym.deploy.scripts import filing, kin
from hloenv_gym.deploy.scripts.beside import Beside
from hloenv_gym.deploy.scripts.foresight import Foresight
from hloenv_gym.deploy.scripts.jobs import Job
from hloenv_gym.deploy.scripts.orders import Tuner
from hloenv_gym.deploy.scripts.patience import Patience, expected_call_seconds, is_worth_a_wait
from hloenv_gym.deploy.scripts.standby import Standby
from hloenv_gym.deploy.scripts.usage import Usage
from hloenv_gym.deploy.store import Store


class MissingPlans:
    """`watch` gets each executable that is about to take over, with its usage."""

    def __init__(
        self,
        store: Store,
        directory: str,
        standby: Standby,
        patience: Patience,
        watch: Callable[[Any, Usage], None],
    ) -> None:
        self._store, self._patience, self._watch = store, patience, watch
        self._beside = Beside(directory, standby, self._job, self._swap)
        self._foresights: dict[Usage, Foresight] = defaultdict(Foresight)
        self._swapping = threading.Lock()
        self.made: list[Usage] = []

    def note_a_plan(self, record: Record) -> None:
        """That a stored one is in use."""
        if is_worth_a_wait(record):  # so the edit, if any, was elsewhere
            self._beside.stand_down()

    def meet(self, usage: Usage) -> Any:
        """A compile with no record. It gets a placeholder if the program will wait for a plan."""
        compilation = usage.compilation
        if not self._store.of_name(compilation.name) or compilation.obstacle():
            return None
        donor = kin.donor_for(self._store, filing.untuned(usage))
        if not (donor and donor.report.tuned):
            return None
        call_seconds = expected_call_seconds(donor, compilation.outline)
        usage.donor, usage.expected = donor, (call_seconds, donor.use.calls)
        patience = self._patience.before_a_first_call(donor, call_seconds, self._beside.head_start_for(usage))
        if not patience or compilation.outline.devices > 1:  # whose check takes whole calls
            return None
        if not self._beside.begin(filing.job(self._store, usage, donor)):
            return None
        placeholder, usage.will_wait = compilation.placeholder(), True
        usage.has_a_placeholder = placeholder is not None
        return placeholder

    def hear(self, usage: Usage) -> None:
        if usage.is_hot and not (usage.note or usage.built or usage.is_thorough):
            if usage.compilation.obstacle():
                usage.arguments, usage.keeps_arguments = None, False
            elif self._beside.has_a_spare_core:
                self._beside.offer(usage)

    def begin_a_wait(self, usage: Usage) -> tuple[threading.Event, float] | None:
        """Before a call: what to wait for, and for how long at most. A program waits once, if at all."""
        if usage.arguments is None or usage.waited or usage.built or usage.is_thorough:
            return None
        seconds = self._patience_after_calls(usage) if usage.calls else self._first_patience(usage)
        return (self._beside.hurry(usage), seconds) if seconds else None

    def end_a_wait(self, usage: Usage, seconds: float) -> None:
        usage.waited = seconds
        self._patience.waited += seconds
        self._beside.relent(usage)

    def replace_the_placeholder(self, usage: Usage) -> None:
        if not usage.has_a_placeholder:
            return
        with self._swapping:
            if usage not in self.made:
                self._watch(stock := usage.compilation.without_a_plan(), usage)
                usage.executable = stock
            usage.has_a_placeholder = False

    def close(self, lingers: bool | None) -> Tuner | None:
        """The tuner that is left at work, since its job may linger."""

        def may_linger(usage: Usage) -> bool:
            job = filing.account(self._store, usage).job
            return bool(usage.calls and job and job.may_linger(lingers))

        kept = self._beside.close(may_linger)
        for usage in self.made:  # whether the next edit waits depends on its whole use
            filing.revise(self._store, usage)
        return kept

    def _patience_after_calls(self, usage: Usage) -> float:
        if not usage.is_hot or usage.compilation.obstacle():
            return 0.0
        to_come = self._foresights[usage].calls_to_come(usage.calls) * usage.call_seconds
        head_start = self._beside.head_start_for(usage)
        with self._swapping:
            use = filing.untuned(usage).use
        return self._patience.after_calls(use, to_come, usage.donor, head_start)

    def _first_patience(self, usage: Usage) -> float:
        if not (usage.will_wait and usage.donor):
            return 0.0
        call_seconds = expected_call_seconds(usage.donor, usage.compilation.outline, usage.arguments)
        return self._patience.before_a_first_call(
            usage.donor, call_seconds, self._beside.head_start_for(usage)
        )

    def _job(self, usage: Usage) -> Job | None:
        """None if it needs none: another process may have made its plan meanwhile."""
        if (stored := filing.stored(self._store, usage)) and not stored.is_outdated:
            usage.stored = stored
            if not stored.report.tuned or builds.find(stored, stored.key):
                return None
        with self._swapping:
            return filing.account(self._store, usage).job

    def _swap(self, usage: Usage) -> None:
        """To the plan that the store now has, if any."""
        usage.stored = stored = filing.stored(self._store, usage)
        usage.built = built = stored and (builds.find(stored, stored.key) if stored.report.tuned else stored)
        if built and built.placed:
            with self._swapping:
                executable = usage.compilation.with_module(built.placed, built.flags)
                self._watch(executable, usage)
                self.made.append(usage)
                usage.note = f"in use from call {usage.calls + 1}"
                take_back = functools.partial(self._take_back, usage, built)
                is_for_time = built.request.objective == "time"
                usage.swap(executable, built.report.speedup, take_back if is_for_time else None)

    def _take_back(self, usage: Usage, built: Record) -> None:
        usage.note, usage.built = "taken out again", built.rejected("its plan ran slower in the script")
        filing.revise(self._store, usage)
