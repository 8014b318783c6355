"""`enable` and `disable`. Neither imports JAX, which reads its settings when the program imports it."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import time
from typing import TYPE_CHECKING, Any

from hloenv_gym.deploy.messages import say, warn_of
from hloenv_gym.deploy.request import Request
from hloenv_gym.deploy.scripts import interpreter
from hloenv_gym.deploy.scripts.children import Ledger, reach_children
from hloenv_gym.deploy.scripts.phases import Phases
from hloenv_gym.deploy.store import Store
from hloenv_gym.errors import InvalidInput

if TYPE_CHECKING:
    from hloenv_gym.deploy.scripts.accounts import Account
    from hloenv_gym.deploy.scripts.edits import Edits
    from hloenv_gym.deploy.scripts.interceptor import Interceptor
    from hloenv_gym.deploy.scripts.jobs import Job
    from hloenv_gym.deploy.scripts.orders import Tuner

_enabled: list[Run] = []  # at most one


def enable(
    tune: float | None = None,
    *,
    plans: str | os.PathLike[str] | None = None,
    agent: str | None = None,
    objective: str = "time",
    quiet: bool = False,
    linger: bool | None = None,
) -> contextlib.AbstractContextManager[object]:
    """From now on, whatever JAX compiles runs its stored plan, if the folder `plans` has one.

    A function that has none and runs for long gets one on a spare core. `linger` says whether that work may
    outlast the program; by default it may, by two minutes, if the function took a second or had a plan
    before an edit. With `tune`, that many seconds of search go to where the time went: at `disable()`, at the
    end of a `with` block, or when the program exits. `agent`, by name, and `objective` are as for `tune`.
    """
    run = Run(tune, plans, agent, objective, quiet, linger)
    run.check_agent()
    disable()
    run.start()
    block = contextlib.ExitStack()
    block.push(lambda failure, *_: run.end(failure))
    return block


def disable() -> None:
    """Back to XLA's own executables, after the tuning that `enable` was asked for."""
    for run in list(_enabled):
        run.end()


def arrive_in_child(tune: float | None, plans: str, linger: bool | None, ledger: str, is_quick: bool) -> None:
    if is_quick:
        interpreter.quicken()
    disable()
    run = Run(tune, plans, None, "time", quiet=False, linger=linger)
    run.report_to(ledger)
    run.start()


def _handover() -> dict[str, Any] | None:
    return _enabled[0].handover() if _enabled else None


@functools.cache
def _reach_forks() -> None:
    def go_on() -> None:
        for run in _enabled:
            run.go_on_in_fork()

    def prepare() -> None:
        for run in _enabled:
            run.prepare_to_fork()

    os.register_at_fork(before=prepare, after_in_child=go_on)


class Run:
    """It takes the arguments of `enable`."""

    def __init__(
        self,
        tune: float | None,
        plans: str | os.PathLike[str] | None,
        agent: str | None,
        objective: str,
        quiet: bool,
        linger: bool | None = None,
    ) -> None:
        self._request = Request(0 if tune is None else tune, agent, objective, quiet=quiet)
        if callable(agent):
            raise InvalidInput("the agent runs in another process, so name it, as in 'my_module:agent'")
        if tune is None and (agent or objective != "time"):
            raise InvalidInput("an agent or an objective needs a budget to tune with")
        if linger and tune is not None:
            raise InvalidInput("a budget to tune with is time that you wait, so nothing is left to linger")
        linger = False if quiet and linger is None else linger  # nobody would be told of the process
        self._lingers, self._ledger, self._is_child = linger, Ledger(), False
        self._is_tuning, self._store = tune is not None, Store(plans)
        self._directory = os.getcwd()
        self._interceptor: Interceptor | None = None
        self._edits: Edits | None = None
        self._unfinished: Tuner | None = None  # at a job that may outlast the program

    def check_agent(self) -> None:
        """Before the program runs, since a mistake would show only after it."""
        if self._request.agent:
            from hloenv_gym.deploy.planning import agent_of

            agent_of(self._request)

    def start(self) -> None:
        import wrapt  # not above: the command that becomes the program would wait for it too

        self._started, self._earlier_failure = time.perf_counter(), getattr(sys, "last_value", None)
        self._phases = Phases()
        self._stand_by()
        _enabled.append(self)
        reach_children(_handover)
        _reach_forks()
        atexit.register(self._at_exit)
        if "jax" in sys.modules:
            sys.modules["jax"].clear_caches()  # or what is already compiled would never come by
        wrapt.register_post_import_hook(lambda _: self._intercept(), "jax")

    def _stand_by(self) -> None:
        """After an edit, the tuner starts beside the program's imports."""
        from hloenv_gym.deploy.scripts.edits import Edits
        from hloenv_gym.deploy.scripts.standby import Standby
        from hloenv_gym.measure.machine import has_a_spare_core

        self._standby = Standby(self._directory)
        with contextlib.suppress(OSError):  # it then starts when it is needed
            self._edits = None if self._is_child else Edits(self._directory)
            if self._edits and self._edits.are_likely and not self._is_tuning and has_a_spare_core():
                self._standby.start()

    def handover(self) -> dict[str, Any]:
        """The arguments of `arrive_in_child`."""
        tune = self._request.budget if self._is_tuning else None
        plans, ledger = str(self._store.folder), self._ledger.folder
        return {
            "tune": tune,
            "plans": plans,
            "linger": self._lingers,
            "ledger": ledger,
            "is_quick": interpreter.is_quick(),
        }

    def report_to(self, ledger: str) -> None:
        """As a child process, which leaves the tuning and the closing lines to its parent."""
        self._ledger, self._is_child = Ledger(ledger), True
        if interceptor := self._interceptor:
            interceptor.listener = functools.partial(self._ledger.note, interceptor.account, self._needs)

    def _needs(self, job: Job) -> bool:
        """Whether it may be done after the program has ended."""
        return self._is_tuning or job.may_linger(self._lingers)

    def prepare_to_fork(self) -> None:
        """A program that forks may wait for all of its children."""
        self.handover()  # which makes the ledger's folder, for both to share
        self._standby.end()

    def go_on_in_fork(self) -> None:
        self._standby = type(self._standby)(self._directory)
        if self._interceptor:
            self._interceptor.begin(self._standby)
        self.report_to(self._ledger.folder)

    def end(self, failure: type[BaseException] | None = None, *, is_exiting: bool = False) -> None:
        if self not in _enabled:
            return
        _enabled.remove(self)
        atexit.unregister(self._at_exit)
        self._phases.close()
        if self._interceptor:
            self._unfinished = self._interceptor.close()
            if self._interceptor.has_applied and not is_exiting:
                sys.modules["jax"].clear_caches()
        else:
            self._standby.end()
        try:
            is_interrupted = failure and issubclass(failure, KeyboardInterrupt)
            if not (self._is_child or is_interrupted):
                self._conclude(has_failed=failure not in (None, SystemExit))
        except Exception as error:
            warn_of("nothing is tuned", error)
        finally:
            if self._unfinished:
                self._unfinished.end()
            if not self._is_child:
                self._ledger.discard()

    def _intercept(self) -> None:
        if self not in _enabled:
            return
        try:
            from hloenv_gym.deploy.scripts.interceptor import Interceptor

            self._interceptor = Interceptor(
                self._store, self._directory, self._standby, is_tuning=self._is_tuning, lingers=self._lingers
            )
            if self._is_child:
                self.report_to(self._ledger.folder)
            self._phases.follow_jax()
        except Exception as error:
            warn_of("this version of JAX lacks something that plans need, so XLA's own run", error)

    def _at_exit(self) -> None:
        failure: Any = getattr(sys, "last_value", None)
        is_new = failure is not None and failure is not self._earlier_failure
        self.end(type(failure) if is_new else None, is_exiting=True)

    def _conclude(self, *, has_failed: bool) -> None:
        seconds, phases = time.perf_counter() - self._started, self._phases.seconds
        (accounts, children), spared = self._ledger.collect(), 0.0
        if self._interceptor:
            phases["running"] = self._interceptor.running_seconds
            phases["waiting for plans"] = self._interceptor.patience.waited
            spared = self._interceptor.patience.spared
            accounts += self._interceptor.accounts()
        if accounts or (self._interceptor and not has_failed):
            from hloenv_gym.deploy.scripts.closing import time_line

            with contextlib.suppress(AttributeError, OSError, ValueError):
                sys.stdout.flush()  # its reader should not wait for the tuning
            lines = [time_line(seconds, phases, children, spared), *self._after(accounts, seconds)]
            if not self._request.quiet:
                say("\n".join(lines))
        elif self._edits and not has_failed:
            self._edits.note(has_plans=False)

    def _after(self, accounts: list[Account], seconds: float) -> list[str]:
        """Does what is left to do for the next run, and gives the closing lines about the functions."""
        from hloenv_gym.deploy.scripts.accounts import functions_of, hottest
        from hloenv_gym.deploy.scripts.closing import account_lines
        from hloenv_gym.deploy.scripts.jobs import done
        from hloenv_gym.deploy.scripts.lingering import linger
        from hloenv_gym.deploy.scripts.patience import is_worth_a_wait

        functions, started = functions_of(accounts), time.monotonic()
        hot = hottest(functions)
        due = [each.job for each in accounts if each.awaits_its_plan and each.job]
        with_plans = [f for f in functions if any(each.has_run_a_plan or each.awaits_its_plan for each in f)]
        shown = [each for each in functions if any(each is other for other in hot + with_plans)]
        if self._is_tuning:
            from hloenv_gym.deploy.scripts.tuning import tuned

            found = tuned(hot, seconds, self._request, self._directory)
            lines = account_lines(shown, seconds, found, waited=time.monotonic() - started)
        else:
            found = {job.untuned.key: record for job, record in zip(due, done(due, self._directory))}
            lingering = linger(hot, self._unfinished, self._lingers, self._directory)
            self._unfinished = None if lingering else self._unfinished
            lines = account_lines(shown, seconds, found, lingering=lingering)
        known = [each.built or (each.job.donor if each.job else None) for each in accounts]
        if self._edits:
            self._edits.note(any(map(is_worth_a_wait, filter(None, [*known, *found.values()]))))
        return lines
