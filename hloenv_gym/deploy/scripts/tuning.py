"""After a run: which of its programs are searched, and the user's wait for them."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tqdm import tqdm

from hloenv_gym.deploy.messages import say
from hloenv_gym.deploy.record import Key, Record
from hloenv_gym.deploy.request import Request
from hloenv_gym.deploy.scripts.accounts import LEAST_SECONDS, Account, Function, stock_seconds
from hloenv_gym.deploy.scripts.jobs import SPARE_RUNS, Job, done
from hloenv_gym.deploy.wait import limit_for
from hloenv_gym.hlo.trip_limit import LONG_SECONDS
from hloenv_gym.wording import printable

_SHORTEST_LIMIT = 7.0  # as a budget; in less, few programs get even one plan
_SHARE_FOR_ONE_PLAN = 0.75  # of the limit, since its cost is only estimated
_LEAST_SHARE = 0.02  # of the run; a smaller saving is lost in its noise
_MOST_RUNS = 20  # that carrying a plan over to one more program of a sweep may take to pay


class _Bar(tqdm):  # type: ignore[type-arg]
    """With no thread or semaphore of its own, since Python may be exiting."""

    monitor_interval, _lock = 0, threading.RLock()


def tuned(hot: Sequence[Function], seconds: float, request: Request, directory: str) -> dict[Key, Record]:
    """For each program of the hot functions. `directory` is where the agent's name was given."""
    request = replace(request, started=time.monotonic())  # the clock is the same in every process
    whole = seconds + sum(each.saved for function in hot for each in function)
    limit = limit_for(max(request.budget, _SHORTEST_LIMIT)) if request.budget else math.inf
    records, jobs = {}, []
    for function in hot:
        weight, is_led = stock_seconds(function), False
        for account in function:
            use = replace(account.untuned.use, seconds=account.stock_seconds, calls=account.calls)
            untuned = replace(account.untuned, use=replace(use, share=min(use.seconds / whole, 1)))
            known, job = account.built, account.job and _within(replace(account.job, untuned=untuned), limit)
            if known and not known.use.is_provisional and (known.request.covers(request) or is_led):
                records[untuned.key], is_led = known, True
            elif reason := _why_not(
                replace(account, job=job), request, weight / whole, limit, follows=is_led
            ):
                records[untuned.key] = known or untuned.rejected(reason)
            elif job:
                jobs.append(replace(job, request=request, follows=is_led, weight=weight))
                is_led = True
    jobs.sort(key=lambda job: job.follows)
    with _progress(jobs, request) as show:
        found = done(jobs, directory, request.started + limit, show)
    return records | {job.untuned.key: record for job, record in zip(jobs, found)}


def _within(job: Job, limit: float) -> Job:
    """Where calls at full length would leave no time for a plan, it does without them."""
    fits = job.least_seconds + SPARE_RUNS * job.call_seconds < _SHARE_FOR_ONE_PLAN * limit
    return job if fits or job.call_seconds <= LONG_SECONDS else job.provisional()


def _why_not(account: Account, request: Request, share: float, limit: float, *, follows: bool) -> str:
    if account.obstacle or not account.job:
        return account.obstacle or "its arguments could not be read"
    least = account.job.least_seconds
    if follows and account.stock_seconds < max(LEAST_SECONDS, least / _MOST_RUNS):
        return "it runs too briefly to pay for a plan of its own"
    if request.objective == "time" and not request.agent and share < _LEAST_SHARE:
        return f"not searched, since no plan could save more than {share:.1%} of the run"
    if least > limit:
        return f"one plan takes over {least:.0f} s to make and check; --tune 0 waits for that"
    return ""


@contextlib.contextmanager
def _progress(jobs: Sequence[Job], request: Request) -> Iterator[Callable[[int], None]]:
    """A bar in a terminal or a notebook, and otherwise a line for each function."""
    is_hidden = True if request.quiet or not jobs else (False if "ipykernel" in sys.modules else None)
    total = request.budget or sum(job.least_seconds for job in jobs)
    layout, told = "{desc}: {bar} {n:.0f}/{total:.0f} s", set()
    with _Bar(total=total, bar_format=layout, leave=False, disable=is_hidden) as bar:

        def show(number: int) -> None:
            record = jobs[number].untuned
            title = printable(f"tuning {record.title} at {record.use.line}")
            if not bar.disable:
                bar.n = time.monotonic() - request.started
                bar.total = max(bar.total, bar.n)
                bar.set_description_str(title)
            elif not request.quiet and title not in told:
                told.add(title)
                say(title)

        yield show
