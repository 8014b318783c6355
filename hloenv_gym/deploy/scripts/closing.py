"""The closing lines. Every time in them is of this run."""

import math
from collections.abc import Mapping, Sequence

from hloenv_gym.deploy.messages import outcome
from hloenv_gym.deploy.record import FIRST_TRIPS, Key, Record
from hloenv_gym.deploy.scripts.accounts import Account, Function
from hloenv_gym.deploy.scripts.jobs import least_seconds
from hloenv_gym.wording import table

_PHASES = ("imports", "tracing", "compiling", "running")
_LEAST_SAVING, _LEAST_SPARED = 0.005, 0.1  # seconds
_MOST_RUNS = 20  # within which tuning must be able to pay, to be advised
_TO_START = 3.0  # seconds, of the tuner and its worker


def time_line(seconds: float, phases: Mapping[str, float], children: int, spared: float) -> str:
    """`spared` is the time that saved compiles did not take again."""
    parts = [f"{name} {phases.get(name, 0):.1f} s" for name in _PHASES]
    parts += [f"{name} {spent:.1f} s" for name, spent in phases.items() if spent and name not in _PHASES]
    rest = max(seconds - sum(phases.values()), 0)
    processes = f", with {children} child process{'es' * (children > 1)}" * bool(children)
    loaded = f"\nsaved compiles were loaded, which saved about {spared:.1f} s" * (spared >= _LEAST_SPARED)
    return f"this run took {seconds:.1f} s: {', '.join(parts)}, the rest {rest:.1f} s{processes}{loaded}"


def account_lines(
    functions: Sequence[Function],
    seconds: float,
    found: Mapping[Key, Record],
    *,
    waited: float | None = None,
    lingering: int | None = None,
) -> list[str]:
    """`found` is what was made after the run, in `waited` seconds of tuning. `lingering` is a process id."""
    if not functions:
        return ["no function ran for long enough to be worth tuning"]
    header = ("function", "called at", "calls", "time", "share", "speed-up")
    lines = [table([header, *(_row(function, seconds, found) for function in functions)])]
    accounts = [each for function in functions for each in function]
    if any(each.has_run_a_plan for each in accounts):
        saved = sum(each.saved - each.waited for each in accounts)
        used = [each.built for each in accounts if each.has_run_a_plan and each.built]
        basis = ", going by their first trips" * any(FIRST_TRIPS in each.report.reason for each in used)
        effect = "saved" if saved >= 0 else "cost"
        lines.append(f"ran with plans, which {effect} about {abs(saved):.2f} s{basis}")
    records = [(each, record) for each in accounts if (record := _record(each, found))]
    if waited is not None:
        lines.append(_payoff(records, seconds, waited))
    elif lingering:
        lines.append(f"process {lingering} makes the missing plans in the background, for the next run")
    else:
        lacking = [each for each, *_ in functions if not (_record(each, found) or each.obstacle)]
        lines += [_advice(each) for each in lacking if _MOST_RUNS * each.seconds > _wait(each)][:1]
    if plans := [record for _, record in records if record.report.tuned]:
        largest = max(each.use.difference or 0 for each in plans)
        size = f" (by up to {largest:.1g} of the values' size, when checked)" * bool(largest)
        lines.append(f"plans round differently{size}, so a chain with the same seed may take another path")
    return lines


def _record(account: Account, found: Mapping[Key, Record]) -> Record | None:
    """A search that failed or had no time leaves a stored plan in force."""
    new, stored = found.get(account.untuned.key), account.built
    is_replaced = stored and new and (new.report.tuned or new.report.is_settled or new.refutes(stored))
    is_in_force = stored and stored.report.tuned and not is_replaced
    return stored if is_in_force else new or stored


def _row(function: Function, whole: float, found: Mapping[Key, Record]) -> tuple[object, ...]:
    first, seconds = function[0], sum(each.seconds for each in function)
    told = _verdict(first, found)
    if len(function) > 1:
        planned = sum(bool((record := _record(each, found)) and record.report.tuned) for each in function)
        are_sizes = len({each.untuned.outline and each.untuned.outline.sizes for each in function}) > 1
        told += f"; compiled {len(function)} times with other {'sizes' if are_sizes else 'constants'}"
        told += f", of which {planned} with a plan" * bool(planned)
        told += " (as an argument, a number needs one compile and one plan)" * (not are_sizes)
    calls = sum(each.calls for each in function)
    return (
        first.untuned.title,
        first.untuned.use.line,
        calls,
        f"{seconds:.2f} s",
        f"{seconds / whole:.0%}",
        told,
    )


def _verdict(account: Account, found: Mapping[Key, Record]) -> str:
    record, new = _record(account, found), found.get(account.untuned.key)
    if record is None:
        miss = account.miss and f"{account.miss} since it was tuned"
        return "none: " + (
            "; ".join(filter(None, [account.obstacle, miss, account.note])) or "it has no plan yet"
        )
    if not record.report.tuned:
        finding = "a plan was tried and refused" if record.use.is_provisional else "tuning gained nothing"
        return outcome(record) if new else f"none: {finding} ({record.report.reason})"
    if new and new is not record:
        return f"{outcome(record)}; the stored plan stays, since {new.report.reason}"
    if account.awaits_its_plan:
        return f"{outcome(record)}; made again for the next run"
    if account.note:
        miss = account.miss and f"{account.miss}, so "
        use = account.note if account.has_run_a_plan else "for the next"
        return f"{outcome(record)}; {miss}made in this run, {use}"
    return outcome(record)


def _payoff(records: Sequence[tuple[Account, Record]], seconds: float, waited: float) -> str:
    saving = sum(each.seconds - each.stock_seconds / record.report.speedup for each, record in records)
    if saving < _LEAST_SAVING:
        return f"tuning took {waited:.1f} s, and found no further saving"
    runs = math.ceil(waited / saving)
    return (
        f"expected saving: {saving:.2f} s, or {saving / seconds:.0%} of such a run. "
        f"Tuning took {waited:.1f} s, which pays after {runs} run{'s' * (runs != 1)}"
    )


def _wait(account: Account) -> float:
    return _TO_START + least_seconds(
        account.untuned.use.compile_seconds, account.seconds / max(account.calls, 1)
    )


def _advice(account: Account) -> str:
    wait = _wait(account)
    return f"--tune 0 makes a plan as the run ends, in {wait:.0f} s or more, and --linger in the background"
