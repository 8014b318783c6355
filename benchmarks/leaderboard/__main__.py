"""Run agents on a fixed suite and rank them, or re-check a submitted result by replaying its plans."""

import argparse
import importlib.metadata
import importlib.util
import json
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from benchmarks.leaderboard import scores
from benchmarks.leaderboard.entries import BUILT_IN, XLA_FLAGS, measure_again, run_entry
from benchmarks.leaderboard.suite import Suite, load_suite
from hloenv_gym.errors import InvalidInput
from hloenv_gym.measure.journal import Journal
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.options import add_measuring_options, pool_from
from hloenv_gym.measure.pool import Pool
from hloenv_gym.measure.records import geometric_mean
from hloenv_gym.storage import check_format, read_json, write_atomically
from hloenv_gym.tuning.command import guarded
from hloenv_gym.tuning.table import printable
from hloenv_gym.tuning.task import load_agent

FORMAT, VERSION = "hloenv-gym leaderboard", 1
_CHECK_MARGIN = 0.1  # a replayed geometric mean may fall this far short of the claim


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leaderboard", description=__doc__)
    add = parser.add_argument
    add(
        "--agent", action="append", default=[], metavar="IMPORT_PATH", help="add your own, as my_module:agent"
    )
    add(
        "--only",
        nargs="*",
        default=BUILT_IN,
        metavar="NAME",
        help="the built-in agents to run (default: all)",
    )
    add("--budget", type=float, default=60, help="seconds for each module (default: %(default)g)")
    add("--modules", nargs="+", metavar="PATH", help="other modules than the fixed suite")
    add("--out", type=Path, default=Path("runs/leaderboard"), metavar="DIR", help="an unfinished run resumes")
    add("--check", type=Path, metavar="FILE", help="replay the plans of a leaderboard.json instead")
    add_measuring_options(parser)
    options = parser.parse_args(argv)
    suite = load_suite(options.modules)
    with pool_from(options) as pool:
        pool.keep_alike()
        return check(options.check, suite, pool) if options.check else run(options, suite, pool)


def run(options: argparse.Namespace, suite: Suite, pool: Pool) -> int:
    entries = list(dict.fromkeys([*options.only, *options.agent]))
    if not entries:
        raise InvalidInput("there is no agent to run")
    for entry in set(entries) - {XLA_FLAGS}:
        load_agent(entry)  # a mistyped name fails now, not after an hour
    machine, jaxlib = pool.measurers[0].description
    settings = {"suite": suite.name, "machine": machine, "jaxlib": jaxlib}
    settings |= {name: getattr(options, name) for name in ("platform", "threads", "seed", "budget")}

    def job(measurer: Measurer, item: tuple[str, str]) -> dict[str, Any] | None:
        entry, name = item
        task_settings = {"seed": options.seed, "budget": options.budget, "stopping": pool.stopping}
        record = run_entry(entry, measurer, suite.sources[name], **task_settings)
        # A search that was cut short has not had its budget, and runs again on resuming.
        return None if pool.stopping.is_set() else {**record, "agent": entry, "module": name}

    with Journal(options.out / "journal.jsonl", settings, resume=True) as journal:
        records = [record for record in journal.records if record["agent"] in entries]
        done = {(record["agent"], record["module"]) for record in records}
        items = [(entry, name) for entry in entries for name in suite.sources if (entry, name) not in done]
        finished = pool.map(job, items, affinity=lambda item: item[1])
        for record in tqdm(
            finished, initial=len(done), total=len(done) + len(items), disable=None, leave=False
        ):
            if record:
                journal.append(record)
                records.append(record)
    if pool.stopping.is_set():
        raise KeyboardInterrupt
    publish(options.out, settings, records)
    return 0


def publish(folder: Path, settings: dict[str, Any], records: list[dict[str, Any]]) -> None:
    records = [{key: value for key, value in record.items() if key != "run"} for record in records]
    rows = scores.score(records)
    versions = {name: importlib.metadata.version(name) for name in ("jax", "numpy")}
    header = {
        "format": FORMAT,
        "version": VERSION,
        **settings,
        **versions,
        "python": platform.python_version(),
    }
    write_atomically(
        folder / "leaderboard.json", json.dumps({**header, "rows": rows, "results": records}) + "\n"
    )
    method = "Suite {suite}; {machine}; jaxlib {jaxlib}; threads {threads}; budget {budget:g} s.".format(
        **settings
    )
    table = f"{scores.markdown(rows)}\n{method}\n"
    write_atomically(folder / "leaderboard.md", table)
    print(table)
    if importlib.util.find_spec("matplotlib"):
        scores.plot(rows, records, settings["suite"], folder / "leaderboard.png")
    else:
        print('no plot was drawn: run pip install ".[plot]", and then this command again')
    print(f"wrote {folder}")


def check(path: Path, suite: Suite, pool: Pool) -> int:
    submitted = check_format(read_json(path), FORMAT, VERSION, str(path))
    settings = pool.measurers[0].settings
    here = {"suite": suite.name, "threads": str(settings.threads), "platform": settings.platform}
    for key, value in here.items():
        if str(submitted.get(key)) != value:
            raise InvalidInput(
                f"{path} was made with {key} {submitted.get(key)!r}, and this check with {value!r}"
            )
    try:
        claims = {str(row["agent"]): float(row["speedup"]) for row in submitted["rows"]}
        records = {(record["agent"], record["module"]): dict(record) for record in submitted["results"]}
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidInput(f"{path} is damaged: {error!r}") from error
    if submitted.get("machine") != pool.measurers[0].description[0]:
        print("note: the result is from another kind of machine, where the same plans may run differently")

    def job(measurer: Measurer, item: tuple[str, str]) -> tuple[str, float]:
        measured = measure_again(records.get(item, {}), measurer, suite.sources[item[1]])
        if measured.status != "ok":
            tqdm.write(printable(f"{item[0]} on {item[1]}: {measured.status}: {measured.message}"))
        return item[0], scores.counted_speedup(measured.to_dict())

    items = [(agent, name) for agent in claims for name in suite.sources]
    replayed = list(tqdm(pool.map(job, items), total=len(items), disable=None, leave=False))
    if pool.stopping.is_set():
        raise KeyboardInterrupt
    refuted = 0
    for agent, claimed in claims.items():
        found = geometric_mean([speedup for name, speedup in replayed if name == agent])
        holds = found >= (1 - _CHECK_MARGIN) * claimed
        refuted += not holds
        print(
            printable(
                f"{agent}: claimed {claimed:.3f}x, replayed {found:.3f}x: {'holds' if holds else 'REFUTED'}"
            )
        )
    return int(refuted > 0)


if __name__ == "__main__":
    sys.exit(guarded(main))
