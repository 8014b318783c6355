"""List, show, profile or delete the plans that `hloenv-gym run --tune` has stored."""

import argparse
import contextlib
import sys
from dataclasses import replace
from pathlib import Path

from hloenv_gym.deploy.example import Example
from hloenv_gym.deploy.messages import outcome
from hloenv_gym.deploy.record import FIRST_TRIPS, Record
from hloenv_gym.deploy.report import facts_of
from hloenv_gym.deploy.store import Store
from hloenv_gym.errors import InvalidInput
from hloenv_gym.wording import duration, interval, printable, table

_PLACES_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("list", "show", "profile", "delete"))
    add("ids", nargs="*", metavar="ID", help="as the list gives it, or a beginning that only one plan has")
    add("--all", action="store_true", help="every plan in the folder")
    add("--plans", metavar="DIR", help="the folder of plans (default: one in the cache)")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="for profile: a folder for the page, the reports and the traces",
    )


def run(options: argparse.Namespace) -> int:
    store = Store(options.plans)
    if options.action == "profile":
        if len(options.ids) != 1 or options.all:
            raise InvalidInput("name one plan to profile")
        return _profile(store, _completed(store, options.ids[0]), options.out)
    if options.out:
        raise InvalidInput("--out is for profile alone")
    if options.action != "list" and bool(options.ids) == options.all:
        raise InvalidInput(f"name the plans to {options.action}, or else give --all")
    ids = [_completed(store, each) for each in options.ids] or store.ids()
    if not ids:
        print(f"there are no plans in {store.folder}")
    elif options.action == "list":
        print(
            table(
                [
                    ("id", "function", "called at", "versions", "speed-up"),
                    *(_row(store, each) for each in ids),
                ]
            )
        )
    elif options.action == "show":
        print("\n\n".join(_described(store, each) for each in ids))
    else:
        for each in ids:
            _delete(store, each)
            print(f"deleted {printable(each)}")
    return 0


def _completed(store: Store, beginning: str) -> str:
    found = [each for each in store.ids() if each.startswith(beginning)]
    if len(found) != 1:
        raise InvalidInput(f"{len(found) or 'no'} plans in {store.folder} begin with {beginning!r}")
    return found[0]


def _row(store: Store, id: str) -> tuple[str, ...]:
    try:
        record = Record.load(store.path(id))
    except InvalidInput as error:
        return id, "-", "-", "-", f"none: {error}"
    return id, record.title, record.use.line, _versions(record), outcome(record)


def _versions(record: Record) -> str:
    return f"jaxlib {record.key.jaxlib}" + ", another hloenv-gym" * record.is_outdated


def _described(store: Store, id: str) -> str:
    record = Record.load(store.path(id))
    report, use, request = record.report, record.use, record.request
    measured = report.measurement if report.tuned else None
    facts = [("function", _title(record)), ("speed-up", outcome(record))]
    if measured and measured.reference_ns:
        times = f"{duration(measured.reference_ns)} -> {duration(measured.plan_ns)}"
        timed = "first trips" if FIRST_TRIPS in report.reason else "one call"
        facts.append((timed, f"{times} ({interval(measured.speedup_low, measured.speedup_high)})"))
    after = f" -> about {use.seconds / report.speedup:.2f} s" * report.tuned
    share = f"; they were {use.share:.0%} of the run" * bool(use.share)
    facts.append(("all calls", f"{use.seconds:.2f} s{after}{share}"))
    facts += [] if record.details else facts_of(report)
    if places := list(dict.fromkeys(line for change in report.changes for line in change.lines)):
        facts.append(
            ("changed at", ", ".join(places[:_PLACES_SHOWN] + ["..."] * (len(places) > _PLACES_SHOWN)))
        )
    facts += [
        (
            "search",
            f"{request.budget:g} s of {request.agent or 'the default agent'}, for {request.objective}",
        ),
        ("made on", f"{record.key.machine}; {_versions(record)}"),
        ("file", str(store.path(id))),
    ]
    if report.tuned and record.plan:
        facts.append(("time by line", f"hloenv-gym plans profile {id}"))
    details = record.details.splitlines() if report.tuned else []  # all that the oldest plans have
    return "\n".join([table(facts), *map(printable, details)])


def _title(record: Record) -> str:
    return f"{record.title}, called at {record.use.line}"


def _delete(store: Store, id: str) -> None:
    with contextlib.suppress(InvalidInput):  # a damaged plan does not say which call is its own
        Example.forget(Record.load(store.path(id)).key.program)
    store.delete(id)


def _profile(store: Store, id: str, out: Path | None) -> int:
    """The status is 1 when the plan's outputs did not match XLA's, or could not be checked."""
    from hloenv_gym.report.profile import profile_stored  # the other actions need not wait for its imports
    from hloenv_gym.report.text import changes

    record = Record.load(store.path(id))
    if not record.report.tuned:
        raise InvalidInput(f"{id} keeps XLA's own plan, so nothing has changed: {record.report.reason}")
    if not (example := Example.find(record.key.program)):
        folder = f" --plans {store.folder}" * (store.folder != Store().folder)
        raise InvalidInput(
            f"a plan holds none of your program, and this machine's cache does not have that of {id}. "
            f"To put it there, tune the script once more, for longer, which keeps the better plan: "
            f"hloenv-gym run --tune {record.request.budget + 10:g}{folder} SCRIPT"
        )
    named = replace(example, source=replace(example.source, name=_title(record)))
    result = profile_stored(named, record, out)
    sys.stdout.write(changes(result))
    return 0 if result.measurement.status == "ok" else 1
