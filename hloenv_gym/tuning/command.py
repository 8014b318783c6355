"""The command line that every agent shares."""

import argparse
import contextlib
import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from hloenv_gym.errors import HloEnvError, InvalidInput
from hloenv_gym.fusion.emit import fused_module
from hloenv_gym.hlo.source import Source, find_sources, read_inputs
from hloenv_gym.hlo.text import print_module
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.options import add_measuring_options, pool_from
from hloenv_gym.storage import write_atomically
from hloenv_gym.tuning.table import Table, short_names
from hloenv_gym.tuning.task import Agent, Result, run_agent

INTERRUPTED = 130


def agent_parser(description: str | None, budget: float | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        metavar="PATH",
        help="files, folders, or train or test (default: the whole corpus)",
    )
    add("--json", type=Path, metavar="FILE", help="write one line of JSON for each module")
    add("--save", type=Path, metavar="DIR", help="write each module's plan and fused HLO text")
    add("--inputs", type=Path, metavar="FILE", help="your own inputs, as an .npz file")
    if budget is not None:
        add("--budget", type=float, default=budget, help="seconds for each module (default: %(default)g)")
    add_measuring_options(parser)
    return parser


def main(agent: Agent, argv: Sequence[str] | None = None, *, budget: float | None = None) -> int:
    """Run an agent from the command line, and return the exit status. A `budget` adds `--budget`."""
    return guarded(lambda: run(agent, agent_parser(agent.__doc__, budget).parse_args(argv)))


def guarded(command: Callable[[], int]) -> int:
    """A deliberate error becomes one line, not a traceback."""
    try:
        return command()
    except HloEnvError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED


def run(agent: Agent, options: argparse.Namespace) -> int:
    sources = find_sources(options.paths or "all")
    if options.inputs:
        inputs = read_inputs(options.inputs)
        sources = [replace(source, inputs=inputs) for source in sources]
    names = short_names([source.name for source in sources])
    budget = getattr(options, "budget", 0.0)
    if not budget >= 0:
        raise InvalidInput(f"the budget must be 0 seconds or more, not {budget}")
    table = Table(names)
    with pool_from(options) as pool, _opened(options.json) as lines:

        def job(measurer: Measurer, source: Source) -> Result:
            return run_agent(
                agent, measurer, source, seed=options.seed, budget=budget, stopping=pool.stopping
            )

        print(table.header(), flush=True)
        statuses: Counter[str] = Counter()
        for result in tqdm(
            pool.map(job, sources), total=len(sources), leave=False, disable=None, unit="module"
        ):
            statuses[result.measurement.status] += 1
            tqdm.write(table.row(result))
            sys.stdout.flush()
            if lines:
                print(json.dumps({**result.to_dict(), "threads": options.threads}), file=lines, flush=True)
            if options.save:
                _save(result, options.save / names[result.module])
        print(table.footer())
        if pool.stopping.is_set():
            return INTERRUPTED
    return 0 if statuses.keys() <= {"ok", "compiled"} else 1


def _opened(path: Path | None) -> contextlib.AbstractContextManager[TextIO | None]:
    if path is None:
        return contextlib.nullcontext()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("w", encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from error


def _save(result: Result, stem: Path) -> None:
    if result.problem and result.plan:
        result.plan.save(f"{stem}.plan.json")
        fused = fused_module(result.problem.replay(result.plan), metadata=True)
        write_atomically(Path(f"{stem}.fused.hlo"), print_module(fused))
