"""From a module to a confirmed plan: the cache, the agent, and the rule for adopting what it finds."""

import contextlib
import importlib.metadata
import inspect
import math
import numbers
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.fusion.emit import fused_module
from hloenv_gym.fusion.plan import Plan
from hloenv_gym.fusion.policies import as_xla
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.text import print_module
from hloenv_gym.measure.machine import describe_machine, usable_cores
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.pool import Pool
from hloenv_gym.measure.problem import Problem
from hloenv_gym.measure.records import Measurement, Settings
from hloenv_gym.tuning.kernel_changes import kernel_changes
from hloenv_gym.tuning.outcome import Report, describe_speed, size
from hloenv_gym.tuning.record import Record, Target, cache_path
from hloenv_gym.tuning.table import printable
from hloenv_gym.tuning.task import Agent, Task, load_agent

OBJECTIVES = ("time", "memory")
CONFIRMATION_SECONDS = 1.0
# The user's process compiles the plan again, and its code and buffers land elsewhere than the worker's.
CLEAR_WIN = 1.02
CLEAR_SAVING = 0.95  # a smaller saving of memory is no reason to accept a slower plan


class TuneWarning(UserWarning):
    """XLA's own plan runs for a reason other than that it won, or a wish could not be met."""


def warn(message: str) -> None:
    """Point at the first caller outside this package."""
    package, level, frame = str(Path(__file__).parents[1]), 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(printable(message), TuneWarning, stacklevel=level)


@dataclass(frozen=True)
class Request:
    """What the user asks of a search."""

    budget: float = 30.0
    agent: Agent | str | None = None
    objective: str = "time"
    memory_cap: int | None = None
    cache: bool = True
    quiet: bool = False
    deployed: bool = False  # the plan is to run in place of the user's function

    def __post_init__(self) -> None:
        if not isinstance(self.budget, numbers.Real) or not 0 <= self.budget < math.inf:
            raise InvalidInput(f"the budget must be 0 seconds or more, and finite, not {self.budget!r}")
        if self.objective not in OBJECTIVES:
            raise InvalidInput(f"the objective must be 'time' or 'memory', not {self.objective!r}")
        cap = self.memory_cap
        if cap is not None and not (isinstance(cap, numbers.Real) and 0 <= cap < math.inf):
            raise InvalidInput(f"the memory cap must be a number of bytes, not {cap!r}")
        if not (self.agent is None or isinstance(self.agent, str) or callable(self.agent)):
            raise InvalidInput(f"the agent must be a name or a function of a Task, not {self.agent!r}")
        object.__setattr__(self, "budget", float(self.budget))
        object.__setattr__(self, "memory_cap", None if cap is None else int(cap))
        if isinstance(self.agent, str):
            object.__setattr__(self, "agent", load_agent(self.agent))

    def chosen_agent(self) -> Agent:
        if callable(self.agent):
            return self.agent
        default = "search:search" if self.budget else "policy:shipped_policy"
        return load_agent(f"hloenv_gym.tuning.{default}")

    def cache_entry(self, target: Target, seed: int) -> Path | None:
        agent = "default" if self.agent is None else _identity(self.agent)
        if not self.cache or agent is None:
            return None
        return cache_path(target, [agent, self.objective, self.memory_cap, seed])


def _identity(agent: object) -> str | None:
    """A plain function is known by its source. An agent that carries state cannot be told from another."""
    if not inspect.isfunction(agent) or agent.__closure__:
        return None
    try:
        return f"{agent.__module__}:{agent.__qualname__}\n{inspect.getsource(agent)}"
    except OSError:
        return None


def target_here(program: str, settings: Settings, device_kind: str = "cpu") -> Target:
    threads = len(usable_cores()) if settings.threads == "all" else 1
    machine = f"{describe_machine()}, {threads} in use" + f", {device_kind}" * (device_kind != "cpu")
    return Target(program, settings.platform, machine, importlib.metadata.version("jaxlib"))


def select(
    measurer: Measurer,
    target: Target,
    source: Callable[[], Source],
    request: Request,
    review: Callable[[Record], Record] = lambda record: record,
) -> Record:
    """The cached record if as long a search made it, or else a new one. Only the latter needs the worker.

    `review` has the last word on a new record. Raises an HloEnvError when the module cannot be measured.
    """
    entry = request.cache_entry(target, measurer.settings.seed)
    earlier = _cached(entry, target)
    if earlier and earlier.budget >= request.budget:
        return earlier
    record = review(_search(measurer, target, source(), request))
    if earlier and _cost(earlier.report, request) < _cost(record.report, request):
        record = replace(earlier, budget=max(record.budget, earlier.budget))
    measured = record.report.measurement
    if entry and measured and measured.status == "ok":  # a failure may lie with the inputs or the machine
        try:
            record.save(entry)
        except InvalidInput as error:
            warn(f"the plan is not cached: {error}")
    return record


def _cached(entry: Path | None, target: Target) -> Record | None:
    if entry is None or not entry.is_file():
        return None
    try:
        record = Record.load(entry, "cache")
    except InvalidInput as error:
        warn(f"ignoring a cached plan: {error}")
        return None
    return record if record.target == target else None


def _cost(report: Report, request: Request) -> tuple[float, ...]:
    memory = math.inf if report.temp_bytes_after is None else report.temp_bytes_after
    is_over = request.memory_cap is not None and memory > request.memory_cap
    return is_over, memory if request.objective == "memory" else 0, -report.speedup


def _search(measurer: Measurer, target: Target, source: Source, request: Request) -> Record:
    agent = request.chosen_agent()
    pool = Pool([measurer])  # for its handling of Ctrl-C: the first ends the search, and the second raises

    def job(measurer: Measurer, source: Source) -> Record:
        problem = _load(measurer, source, request)
        seed, cap = measurer.settings.seed, request.memory_cap
        task = Task(problem, measurer, seed, request.budget, request.objective, cap, pool.stopping)
        with _progress(task, request.quiet):
            plan = agent(task)
        if not isinstance(plan, Plan):
            raise InvalidInput(f"the agent returned {type(plan).__name__}, not a Plan")
        spent = time.monotonic() - task.started
        budget = min(spent, request.budget) if pool.stopping.is_set() else request.budget
        state = problem.replay(plan)
        fused = print_module(fused_module(state))
        # Afresh, since the best of a search's own timings is partly luck.
        measured = measurer.measure_text(problem, fused, seconds=CONFIRMATION_SECONDS)
        changes = kernel_changes(state)
        is_adopted, reason = judge(measured, request, is_changed=bool(changes))
        report = Report(source.name, is_adopted, "; ".join(filter(None, [reason, *problem.notes])), measured)
        if is_adopted:
            return Record(target, replace(report, changes=changes), budget, plan, fused)
        return Record(target, report, budget, problem.play(as_xla))

    try:
        records = list(pool.map(job, [source]))
    except KeyboardInterrupt:
        measurer.close()
        raise
    if not records:  # stopped before the job began
        raise KeyboardInterrupt
    return records[0]


def _load(measurer: Measurer, source: Source, request: Request) -> Problem:
    try:
        problem = measurer.load(replace(source, barriers=True))
    except InvalidInput as error:
        if request.deployed:  # the framework wrote the module, so it is no mistake of the user's
            raise Unsupported(str(error)) from error
        raise
    if request.deployed and problem.notes:  # such as random numbers made fixed
        raise Unsupported(f"the worker could measure only an altered program ({'; '.join(problem.notes)})")
    return problem


def judge(measured: Measurement, request: Request, *, is_changed: bool = True) -> tuple[bool, str]:
    """Whether to adopt a plan, and what to tell the user."""
    if measured.status != "ok":
        return False, f"the agent's plan could not be confirmed ({measured.status}: {measured.message})"
    before, after = measured.reference_temp_bytes or 0, measured.plan_temp_bytes or 0
    cap = math.inf if request.memory_cap is None else request.memory_cap
    if after > cap:
        needs = f"the agent's needs {size(after)} and XLA's {size(before)}"
        return False, f"the memory cap is {size(request.memory_cap)}, and {needs}"
    if reason := memory_reason(measured, request):
        return True, reason
    if request.objective == "memory" and after > before:
        return False, f"the agent's plan needs {size(after)} of temporary memory, and XLA's {size(before)}"
    if not is_changed:
        return False, "the agent found no better one"
    if (measured.speedup_low or 0) > CLEAR_WIN:
        return True, ""
    return False, f"no clear win: the agent's plan ran at {describe_speed(measured)}"


def memory_reason(measured: Measurement | None, request: Request) -> str | None:
    """Why a plan within the cap is wanted whatever its speed, if it is."""
    if measured is None:
        return None
    before, after = measured.reference_temp_bytes or 0, measured.plan_temp_bytes or 0
    if request.memory_cap is not None and before > request.memory_cap:
        return "chosen to meet the memory cap"
    if request.objective == "memory" and after < CLEAR_SAVING * before:
        return "chosen for its memory"
    return None


def needs_warning(report: Report, request: Request) -> bool:
    """Whether something failed, or the result passes the memory cap."""
    is_over = request.memory_cap is not None and (report.temp_bytes_after or 0) > request.memory_cap
    return is_over or report.measurement is None or report.measurement.status != "ok"


@contextlib.contextmanager
def _progress(task: Task, quiet: bool) -> Iterator[None]:
    """A bar over the budget. It follows the clock, so it works with any agent."""
    layout = "{desc}: {bar} {n:.0f}/{total:.0f} s{postfix}"
    title, is_off = printable(f"tuning {task.problem.name}"), quiet or not task.budget
    done, already = threading.Event(), task.measurer.measurements

    def follow() -> None:
        while not done.wait(0.25):
            bar.n = min(time.monotonic() - task.started, task.budget)
            bar.set_postfix_str(f"{task.measurer.measurements - already} measurements")

    with tqdm(
        desc=title, total=task.budget or 1, bar_format=layout, leave=False, disable=is_off or None
    ) as bar:
        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()
