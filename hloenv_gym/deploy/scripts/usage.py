"""The runs of one executable. A few are timed now and then, and the others only counted."""

from __future__ import annotations

import contextlib
import math
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from hloenv_gym.deploy.scripts.accounts import LEAST_SECONDS
from hloenv_gym.deploy.scripts.callers import Caller
from hloenv_gym.xla.compilation import Compilation

if TYPE_CHECKING:
    from hloenv_gym.deploy.record import Key, Record

HOT_SECONDS = 0.1  # from then on a plan is worth making beside the run
_LONG_CALL = 0.4  # seconds, after which a first call that is still running counts as hot
_FIRST_TURNS, _TURNS = 2, 4
_IN_FLIGHT = 32  # calls that JAX may have started and not finished
_GROWTH = 4  # of a function's time, from one look at it to the next
_NEWS = 1.02  # the growth after which it is told of again, since telling takes as long as a short call
_TINY_SECONDS, _TINY_CALLS = 50e-6, 100  # such a call is mostly dispatch, which no plan shortens
_TOO_SHORT = "its calls are so short that counting them stopped"
_SMALL_BYTES = 2**16
_MOST_BYTES = 2**28  # of arguments in a run that is not tuned, which their copies would slow down
_MOST_FIRST_BYTES = 2**24  # of those of a first call, before anything says that it is hot
_SLOWER = 1.1  # than XLA's calls, for a plan to be taken out again


@dataclass(eq=False)
class Usage:
    compilation: Compilation
    caller: Caller
    tell: Callable[[Usage], None]  # gets it now and then, once it has run for a while
    hold: Callable[[Usage], None]  # gets it before each timed call, and may wait for a plan
    executable: Any = None
    key: Key | None = None  # None until the store is asked, which takes a hash of the program
    stored: Record | None = None
    built: Record | None = None  # what this code makes of the stored one
    donor: Record | None = None  # whose plan may be carried over to it
    awaits_its_plan: bool = False  # which has to be checked on this run's arguments first
    is_thorough: bool = False  # every call is timed, and arguments are kept from the first on
    keeps_arguments: bool = False  # of some call, once it is hot
    needs_first_arguments: bool = False  # however large, since there may be no other call
    speedup: float = 1.0  # of `executable`
    note: str = ""  # what became of the plan that was made beside the run
    compile_seconds: float = 0.0
    seconds: float = 0.0
    saved: float = 0.0
    calls: int = 0
    expected: tuple[float, int] = 0.0, 0  # the seconds of a call and their number, before one has ended
    will_wait: bool = False  # for a plan, before the first call, unless its arguments say otherwise
    has_a_placeholder: bool = False  # as `executable`, which must not run
    waited: float = 0.0
    turns: float = _FIRST_TURNS
    arguments: tuple[np.ndarray, ...] | None = None
    is_urgent: bool = False
    _began: float = math.inf
    _fastest: float = math.inf
    _usual: float = 0.0  # seconds of a call, as last seen
    _samples: list[float] = field(default_factory=list)
    _next_look: float = HOT_SECONDS
    _next_news: float = LEAST_SECONDS
    _has_the_first: bool = False  # as `arguments`
    _alarm: threading.Timer | None = None
    _on_trial: tuple[Any, float, Callable[[], None]] | None = None  # XLA's executable, its `_usual`

    @property
    def is_tiny(self) -> bool:
        is_known = self.calls >= _TINY_CALLS if self.is_thorough else not self.turns
        is_tiny = is_known and self._fastest < _TINY_SECONDS and self.seconds < LEAST_SECONDS
        return is_tiny or self.note == _TOO_SHORT

    @property
    def most_bytes(self) -> float:
        is_wanted = self.calls or self.donor or self.needs_first_arguments
        return math.inf if self.is_thorough else _MOST_BYTES if is_wanted else _MOST_FIRST_BYTES

    @property
    def stock_use(self) -> tuple[float, int]:
        """Its seconds under XLA's plan, and its calls."""
        if self.calls:
            return self.seconds + self.saved, self.calls
        return math.prod(self.expected), self.expected[1]

    @property
    def call_seconds(self) -> float:
        """Of a short one lately, since what is waited for seems longer."""
        return min(self._samples, default=self._usual)

    @property
    def _lacks_arguments(self) -> bool:
        """Those of a first call, with its zeros, serve only as long as it is the only one."""
        return self.arguments is None or (self._has_the_first and self.calls > 1 and not self.note)

    @property
    def is_hot(self) -> bool:
        return not self._lacks_arguments and self.stock_use[0] >= HOT_SECONDS

    @property
    def is_slight(self) -> bool:
        is_watched = self.is_thorough or self.donor
        return not is_watched and self.seconds < LEAST_SECONDS and self.compilation.is_small

    @property
    def may_run_on(self) -> bool:
        return not (self.calls or self.is_thorough)

    def wants_arguments(self) -> bool:
        """At ever longer intervals. A later call is more typical than the first, with its zeros."""
        if self.is_thorough:
            is_missing = self.arguments is None and self.seconds >= LEAST_SECONDS
            return self.keeps_arguments and (is_missing or (self.calls + 1).bit_count() == 1)
        may_be_long = not self.calls and bool(self.donor or not self.compilation.is_small)
        return self.keeps_arguments and self._lacks_arguments and (may_be_long or self.seconds >= HOT_SECONDS)

    def starts(self, arguments: tuple[np.ndarray, ...] | None) -> None:
        is_the_first = not (self.is_thorough or self.calls)
        if arguments is not None and is_the_first and self.donor:
            self.arguments, self._has_the_first = arguments, True
        self.turns += 1  # if the wait is interrupted, the next call comes by here too
        self.hold(self)
        self.turns -= 1
        if arguments is not None and is_the_first and self.keeps_arguments:
            self._alarm = alarm = threading.Timer(_LONG_CALL, self._runs_on, [arguments])
            with contextlib.suppress(RuntimeError):  # none starts while Python exits
                alarm.start()

    def _runs_on(self, arguments: tuple[np.ndarray, ...]) -> None:
        if self.keeps_arguments and not self.calls:
            self.arguments, self.expected = arguments, max(self.expected, (_LONG_CALL, 1))
            self.tell(self)

    def ran(self, executable: Any, seconds: float, arguments: tuple[np.ndarray, ...] | None) -> None:
        if alarm := self._alarm:
            self._alarm = None
            alarm.cancel()
        if arguments is not None and self.keeps_arguments:
            is_small = self.is_thorough and sum(each.nbytes for each in arguments) <= _SMALL_BYTES
            least = LEAST_SECONDS / 2 if self.is_thorough else HOT_SECONDS
            if is_small or self.awaits_its_plan or self.seconds + seconds >= least:
                self.arguments, self._has_the_first, self._next_news = arguments, False, LEAST_SECONDS
        if executable is self.executable:
            self._began = min(self._began, time.perf_counter() - seconds)
            self.is_urgent, self._fastest = False, min(self._fastest, seconds)
            self._samples = [*self._samples[1 - _TURNS :], seconds]
            # The first of a look may have waited for earlier calls, and the very first builds kernels.
            self._usual = statistics.median(self._samples[1:] or self._samples)
            if self._on_trial and len(self._samples) == _TURNS:
                self._judge()
            self._add(self._usual if self.calls and len(self._samples) == 1 else seconds, self.speedup)
        else:  # a plan took over meanwhile, or was taken out
            if self._on_trial and not self.calls:
                self._on_trial = executable, seconds, self._on_trial[2]
            self._add(seconds, 1.0)

    def count(self) -> None:
        """A short call seems longer when it is waited for, so the clock bounds their sum."""
        most = time.perf_counter() - self._began + _IN_FLIGHT * self._usual - self.seconds
        self._add(max(min(self._usual, most), 0), self.speedup)

    def swap(self, executable: Any, speedup: float, if_slower: Callable[[], None] | None) -> None:
        """Its timing was taken beside the program, so the program's own calls have the last word."""
        self._on_trial = if_slower and (self.executable, self._usual, if_slower)
        self._run(executable, speedup)

    def _judge(self) -> None:
        assert self._on_trial
        (stock, usual, if_slower), self._on_trial = self._on_trial, None
        if not usual:  # the program waited for the plan, so XLA's has never run
            return
        if min(self._samples) > _SLOWER * usual:
            self._run(stock, 1.0)
            if_slower()
        else:
            self.speedup = min(self.speedup, usual / self._usual)  # making the plan may have slowed XLA's

    def _run(self, executable: Any, speedup: float) -> None:
        self._usual, self._samples = self._usual * self.speedup / speedup, []
        self.executable, self.speedup, self.is_urgent = executable, speedup, True
        self.turns = max(self.turns, _TURNS + 1)

    def _add(self, seconds: float, speedup: float) -> None:
        self.calls += 1
        self.seconds += seconds
        self.saved += seconds * (speedup - 1)
        if self.seconds >= self._next_news:
            self._next_news = _NEWS * self.seconds
            if self.seconds >= self._next_look and not self.turns:
                self._next_look, self._samples, self.turns = _GROWTH * self.seconds, [], _TURNS
                is_open = not (self.note or self.built) and self.calls > _TINY_CALLS
                if is_open and time.perf_counter() - self._began < _TINY_SECONDS * self.calls:
                    self.note = _TOO_SHORT  # counting would slow it down by a tenth
            self.tell(self)
