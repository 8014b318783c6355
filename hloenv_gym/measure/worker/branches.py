"""Checking the branches and loop bodies that did not run on the inputs."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from hloenv_gym.errors import HloEnvError
from hloenv_gym.hlo.forcing import forced, routes, with_one_trip
from hloenv_gym.hlo.hashing import digest, kernel_census
from hloenv_gym.hlo.ir import Module, post_order
from hloenv_gym.hlo.roles import Role, may_not_run
from hloenv_gym.hlo.standalone import runnable
from hloenv_gym.hlo.text import parse_module, print_module
from hloenv_gym.measure.check import OutputCheck
from hloenv_gym.measure.compare import Arrays, Run, Verdict
from hloenv_gym.measure.variations import OTHER, OTHER_INTEGERS
from hloenv_gym.native import Planner, is_region
from hloenv_gym.native.region import region_of
from hloenv_gym.xla.backend import Backend
from hloenv_gym.xla.executable import Executable
from hloenv_gym.xla.ingest import normalise

MayRun = Callable[[str, bool], bool]


def _kernels(module: Module, name: str) -> Counter[str]:
    return kernel_census(replace(module, entry_name=name))


def _idle_in(module: Module, ran: Collection[str]) -> dict[str, tuple[Role, int]]:
    return {
        name: role
        for name, role in may_not_run(module).items()
        if not any(each.name in ran for each in module.computations[name].instructions)
    }


def _busy_roles(module: Module, ran: Collection[str]) -> set[Role]:
    """By role and not by rank, since the order of computations may differ between two forms of a module."""
    idle = {role for role, _ in _idle_in(module, ran).values()}
    return {role for role, _ in may_not_run(module).values()} - idle


def _inside_whole_loops(module: Module) -> set[str]:
    calls = [each for each in module.instructions() if "xla_cpu_small_call" in str(each.attrs)]
    return set(post_order([name for each in calls for name in each.called()], module.callees))


def hides_branches(module: Module) -> bool:
    return not _inside_whole_loops(module).isdisjoint(may_not_run(module))


class Branches:
    """What XLA's own executable did not run, found with the profiler.

    That cannot see into a loop that is one kernel. `opened` compiles the module with no such loop.
    `launches` is told when the names that it has are enough.
    """

    def __init__(
        self,
        backend: Backend,
        reference: Executable,
        launches: Callable[[Executable, Callable[[set[str]], bool]], Collection[str]],
        opened: Callable[[], Executable],
        seed: int,
    ) -> None:
        self._backend, self._module, self._seed = backend, reference.module, seed
        self._idle = may_not_run(self._module)
        self._checks: dict[str, OutputCheck] = {}
        self._verdicts: dict[tuple[str, str], Verdict] = {}
        if self._idle and not backend.has_device_clock:
            hidden = _inside_whole_loops(self._module)
            ran = launches(reference, lambda names: hidden.issuperset(_idle_in(self._module, names)))
            self._idle = _idle_in(self._module, ran)
            if sought := {role for name, (role, _) in self._idle.items() if name in hidden}:
                other = opened()
                ran = launches(other, lambda names: sought <= _busy_roles(other.module, names))
                busy = _busy_roles(other.module, ran)
                self._idle = {name: role for name, role in self._idle.items() if role[0] not in busy}

    def _changed_in(self, plan: Module) -> Iterator[tuple[str, str | None]]:
        """Each idle computation that the plan changes, with its counterpart there if it has one."""
        counterparts = {role: name for name, role in may_not_run(plan).items()} if self._idle else {}
        for name, role in self._idle.items():
            theirs, counterpart = _kernels(self._module, name), counterparts.get(role)
            if theirs != _kernels(plan, counterpart) if counterpart else theirs - kernel_census(plan):
                yield name, counterpart

    def verdict(self, plan: Module, inputs: Arrays, may_run: MayRun) -> Verdict:
        """`may_run` is told an activity's name, and whether it is a run that may not end."""
        for name, counterpart in self._changed_in(plan):
            verdict = Verdict("unverified", "the plan changes a branch that did not run on these inputs")
            activity = f"the branch {name}, which the inputs do not reach"
            if counterpart and may_run(activity, False):
                verdict = self._alone(name, runnable(plan, counterpart)) or verdict
            if verdict.status == "ok":
                continue
            if any(map(is_region, plan.instructions())):
                verdict = (self._in_regions(name, plan) if may_run(activity, False) else None) or verdict
            elif self._passes_forced(name, plan, inputs, may_run):
                continue
            if verdict.status != "ok":
                return verdict
        return Verdict("ok")

    def _in_regions(self, name: str, plan: Module) -> Verdict | None:
        """Regions disturb the order of twins, so any of that role may be the one, and none can be blamed."""
        role = self._idle[name][0]
        parts = [runnable(plan, each) for each, (own, _) in may_not_run(plan).items() if own == role]
        regions = [region_of(each) for each in plan.instructions() if is_region(each)]
        ours = (
            self._generated(runnable(region.module, each), region.threads)
            for region in regions
            for each, (own, _) in may_not_run(region.module).items()
            if own == role
        )
        for part in itertools.chain(parts, ours):
            if (verdict := self._alone(name, part)) and verdict.status == "ok":
                return verdict
        return Verdict("unverified", "a native region holds a branch that could not be run on its own")

    def _generated(self, part: Module, threads: int) -> Module:
        planned = print_module(Planner(part, threads).follow_rules().module())
        return parse_module(self._backend.capture(planned, barriers=False)[0])

    def _alone(self, name: str, part: Module) -> Verdict | None:
        found = self._compared(name, lambda: runnable(self._module, name), part, None, lambda _: None)
        if found is None or found.status == "ok":
            return found
        if found.status == "unverified" and not found.largest_difference and not part.entry.parameters():
            return Verdict("ok")  # a branch that takes nothing has just this one result
        return Verdict(found.status, f"in a branch that the inputs do not reach, {found.message}")

    def _passes_forced(self, name: str, plan: Module, inputs: Arrays, may_run: MayRun) -> bool:
        """A rewrite may reorder or transpose what a branch takes, and then only the whole module can tell."""
        idle_loops = [each for each, (role, _) in self._idle.items() if role.caller == "while"]
        route = routes(self._module)[name]
        is_in_idle_loop = name in post_order(idle_loops, self._module.callees)
        activity = f"the module with its conditionals forced to the branches {route}"
        activity += ", and its loops to one trip" * is_in_idle_loop
        if not may_run(activity, False):
            return False

        def whole(module: Module) -> Module:
            module = forced(module, route)
            return runnable(with_one_trip(module) if is_in_idle_loop else module, module.entry_name)

        found = self._compared(
            activity, lambda: whole(self._module), whole(plan), inputs, functools.partial(may_run, activity)
        )
        return found is not None and found.status == "ok"

    def _compared(
        self,
        name: str,
        theirs: Callable[[], Module],
        ours: Module,
        inputs: Arrays | None,
        announce: Callable[[bool], object],
    ) -> Verdict | None:
        """None if either cannot be compiled."""

        def watched(executable: Executable) -> Run:
            def run(arrays: Arrays) -> Arrays:
                announce(True)
                outputs = executable.compute(arrays)
                announce(False)
                return outputs

            return run

        key = name, digest(print_module(ours))
        try:
            if name not in self._checks:
                text, _ = normalise(name, print_module(theirs()).encode())
                run = watched(self._backend.compile_stock(text))
                self._checks[name] = OutputCheck(parse_module(text), run, inputs, self._seed)
                self._checks[name].widen(lambda each: inputs is not None and each in (OTHER, OTHER_INTEGERS))
            if key not in self._verdicts:
                self._verdicts[key] = self._checks[name].verdict(watched(self._backend.compile_plan(ours)))
        except HloEnvError:
            return None
        return self._verdicts[key]
