"""From a program to a confirmed record: by an agent, or again from a stored record's decisions."""

from __future__ import annotations

import contextlib
import gc
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from hloenv_gym import caches
from hloenv_gym.deploy import builds, planning, review
from hloenv_gym.deploy.attempt import Attempt, load, shortened, whole
from hloenv_gym.deploy.record import Key, Record
from hloenv_gym.deploy.report import Report
from hloenv_gym.deploy.request import Request
from hloenv_gym.errors import InvalidInput, warn
from hloenv_gym.hlo.hashing import checksum, fingerprint
from hloenv_gym.hlo.source import Source
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.storage import cache_directory

_AGAIN = "the stored plan was made again"


@dataclass(frozen=True)
class Search:
    """For one program. Its methods raise an HloEnvError when that cannot be measured.

    With no `review`, as for an HLO file, the worker has the last word.
    """

    measurer: Measurer
    key: Key
    source: Callable[[], Source]
    review: review.Review | None = None
    stopping: threading.Event = field(default_factory=threading.Event)  # set by Ctrl-C

    def cached(self, request: Request) -> Record:
        """The cache's record if as long a search made it, or else a new one."""
        entry = self._cache_entry(request)
        stored = _read(entry, self.key) if entry else None
        if stored:  # its file's name says that it is of the same search
            stored = replace(stored, request=replace(request, budget=stored.request.budget))
        earlier = self.still_valid(stored)
        if earlier and earlier.request.covers(request):
            return earlier
        record = self.better(request, earlier)
        if entry and record.report.is_settled:
            builds.keep(record, self.key, record)
            try:
                caches.store(entry, record.to_json())
            except InvalidInput as error:
                warn(f"the plan is not cached: {error}")
        return record

    def still_valid(self, stored: Record | None) -> Record | None:
        """That XLA's plan was best holds only for the code that found so."""
        return self.current(stored) if stored and (stored.report.tuned or not stored.is_outdated) else None

    def better(self, request: Request, earlier: Record | None) -> Record:
        """A new search's record, unless the earlier one suits the request better."""
        record = self._made(request)
        if earlier and not record.repair and _cost(earlier.report, request) < _cost(record.report, request):
            return replace(earlier, request=record.request) if record.report.is_settled else earlier
        return record

    def current(self, stored: Record) -> Record:
        """A stored record, with a module that this code has built from its decisions, and checked.

        The stored timing stands if it is of that very module. Otherwise the plan has to earn its place again.
        """
        if not stored.report.tuned and not (stored.repair and stored.is_outdated):
            return stored
        if stored.report.tuned and (built := builds.find(stored, self.key)):
            return built
        # No later request is answered by a plan that has changed, so that a search may do better.
        request = Request(0, None, stored.request.objective, stored.request.memory_cap, stored.request.force)
        try:
            record = self._rebuilt(stored) or self._made(request, stored)
        except InvalidInput as error:
            record = stored.rejected(str(error), measurement=None)
        if record.fingerprint != stored.fingerprint or (stored.repair and not record.repair):
            reason = ": ".join(filter(None, [_AGAIN, record.report.reason]))
            report = replace(record.report, reason=reason, origin=stored.report.origin)
            record = replace(record, report=report, request=replace(request, agent=_AGAIN), use=stored.use)
        if record.report.tuned:
            builds.keep(stored, self.key, record)
        return record

    def _rebuilt(self, stored: Record) -> Record | None:
        """With no run, where this code has checked the very module here, and the cache has lost it."""
        if stored.is_outdated or stored.key != self.key or not stored.plan:
            return None
        source = replace(self.source(), inputs=None)
        source = (stored.is_shortened and shortened(source)) or source
        problem = load(self.measurer, source, is_a_framework_s=bool(self.review))
        fused = whole(planning.replayed(self.measurer, problem, stored.plan).fused, stored.is_shortened)
        return replace(stored, fused=fused) if fingerprint(fused) == stored.fingerprint else None

    def _made(self, request: Request, stored: Record | None = None) -> Record:
        source, subject = self.source(), self.review.subject if self.review else None
        attempt = Attempt(self.measurer, self.key, source, subject, request, stored)
        with attempt.wait.shown(source.name), _collecting_seldom():
            record, inputs, first_trips = attempt.run(self.stopping)
            if not (self.review and record.fused):
                return record
            if first_trips and (reviewed := self.review.by_first_trips(record, first_trips, inputs)):
                return reviewed
            is_timed = not stored or record.fingerprint != stored.fingerprint
            return self.review.of(record, inputs, attempt.wait, is_timed=is_timed)

    def _cache_entry(self, request: Request) -> Path | None:
        if (agent := planning.identity_of(request)) is None:
            return None
        search = [agent, request.objective, request.memory_cap, self.measurer.settings.seed]
        name = checksum([asdict(self.key), search + ["force"] * bool(request.force)])
        return cached_results() / f"{name}.json"


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Planning makes many objects, and each full collection goes through all of the user's libraries."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 50_000))
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def cached_results() -> Path:
    return cache_directory() / "tuned"


def _read(entry: Path, key: Key) -> Record | None:
    try:
        record = Record.load(entry, "cache") if entry.is_file() else None
    except InvalidInput as error:
        warn(f"ignoring a cached plan: {error}")
        return None
    caches.mark_used(entry)
    return record if record and record.key == key else None


def _cost(report: Report, request: Request) -> tuple[float, ...]:
    memory = math.inf if report.temp_bytes_after is None else report.temp_bytes_after
    is_over = request.memory_cap is not None and memory > request.memory_cap
    is_refused = request.force and not report.tuned
    return is_over, is_refused, memory if request.objective == "memory" else 0, -report.speedup
