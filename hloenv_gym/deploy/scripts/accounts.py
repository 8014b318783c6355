"""What each program of a run has cost, in this process or a child, and which deserve a search."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hloenv_gym.deploy.record import Record
    from hloenv_gym.deploy.scripts.jobs import Job

LEAST_SECONDS, _LEAST_SHARE, _MOST_HOT = 0.02, 0.05, 5


@dataclass(frozen=True)
class Account:
    """Of one program."""

    untuned: Record  # its key, name and outline
    calls: int
    seconds: float
    saved: float  # by a plan
    waited: float  # for its plan
    has_run_a_plan: bool
    awaits_its_plan: bool  # which another release stored
    built: Record | None  # what this code makes of the stored record, without its modules
    obstacle: str | None
    miss: str  # what has changed since a plan was stored
    note: str  # what became of the plan that was made beside the run
    job: Job | None = None  # if it has arguments that one may need

    @property
    def stock_seconds(self) -> float:
        return self.seconds + self.saved


Function = list[Account]  # programs of one structure from one line, as in a sweep; the longest first


def functions_of(accounts: Iterable[Account]) -> list[Function]:
    """The longest first. A program that was compiled several times counts as one."""
    programs: dict[object, Account] = {}
    for each in sorted(accounts, key=lambda each: (not each.job, -each.seconds)):
        if (first := programs.setdefault(each.untuned.key, each)) is not each:
            names = "calls", "seconds", "saved", "waited"
            sums = {name: getattr(first, name) + getattr(each, name) for name in names}
            of_a_plan = "built", "note", "has_run_a_plan"  # which may have reached only one of its compiles
            either = {name: getattr(first, name) or getattr(each, name) for name in of_a_plan}
            programs[each.untuned.key] = replace(first, **sums, **either)
    functions: dict[object, Function] = {}
    for each in sorted(programs.values(), key=lambda each: -each.stock_seconds):
        record = each.untuned
        kind = record.report.name, record.use.line, record.outline and record.outline.structure
        functions.setdefault(kind, []).append(each)
    return sorted(functions.values(), key=lambda each: -stock_seconds(each))


def stock_seconds(function: Function) -> float:
    return sum(each.stock_seconds for each in function)


def hottest(ranked: list[Function]) -> list[Function]:
    least = max(LEAST_SECONDS, _LEAST_SHARE * sum(map(stock_seconds, ranked)))
    return [each for each in ranked[:_MOST_HOT] if stock_seconds(each) >= least]
