"""Libraries' scripts from process start to exit: `python`, JAX's persistent cache, and `hloenv-gym run`."""

import contextlib
import importlib.metadata
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from benchmarks.common import benchmark_parser
from hloenv_gym.commands.exits import guarded
from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.measure.machine import describe_machine, describe_threads
from hloenv_gym.package import this_code
from hloenv_gym.storage import read_json, write_atomically
from hloenv_gym.wording import table

FOLDER = Path(__file__).parent / "scripts"
# Each script, with a small edit that changes its main program.
EDITS = {
    "blackjax_regression": ("step_size=0.005", "step_size=0.006"),
    "diffrax_fit_f64": ("optax.adam(0.02)", "optax.adam(0.03)"),
    "diffrax_heat": ("args=(2.0, 0.005)", "args=(2.0, 0.006)"),
    "dynamax_hmm": ("8, 6, 32, 1000, 100", "8, 6, 30, 1000, 100"),
    "flax_convnet": ("BATCH, STEPS = 32,", "BATCH, STEPS = 30,"),
    "jax_md_minimise": ("(PARTICLES, 0.8, 2)", "(PARTICLES, 0.85, 2)"),
    "numpyro_chains": ("2000, 500, 1000", "2000, 500, 800"),
    "numpyro_mixture": ("dist.Normal(0, 5)", "dist.Normal(0, 6)"),
}
COLUMNS = ("python", "cache", "run")
CELLS = {
    ("unchanged", "python"): "python",
    ("unchanged", "cache"): "JAX's cache",
    ("unchanged", "run"): "run",
    ("edited", "python"): "python, edited",
    ("edited", "cache"): "JAX's cache, edited",
    ("edited", "run"): "run, edited",
    ("edited_again", "run"): "Next run",
    ("first", "run"): "First run",
    ("second", "run"): "Second run",
}
AGREEMENT = 0.02  # a chain that rounds otherwise takes another path, and agrees only to its sampling error
_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?|\bnan\b|\binf\b")
_LINGERING = re.compile(r"process (\d+) makes the missing plans")
# Every column has Python's bytecode, as after a usual installation, and no cache but its own.
_LEFT_OUT = re.compile(r"PYTHONDONTWRITEBYTECODE|PYTHONHASHSEED|JAX_\w*(COMPILATION|PERSISTENT)_CACHE\w*")


class Run(NamedTuple):
    seconds: float
    results: list[list[float]]  # the numbers of each printed line
    messages: str


def timed(column: str, script: Path, caches: Path, *options: object) -> Run:
    environment = {name: value for name, value in os.environ.items() if not _LEFT_OUT.fullmatch(name)}
    command = [sys.executable]
    if column == "cache":
        environment |= {
            "JAX_COMPILATION_CACHE_DIR": str(caches / column),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
            "PYTHONHASHSEED": "1",  # as under `run`, or NumPyro's programs would miss
        }
    elif column == "run":
        environment["HLOENV_GYM_CACHE"] = str(caches / column)
        command += ["-m", "hloenv_gym.cli", "run", *map(str, options)]
    start = time.perf_counter()
    done = subprocess.run([*command, str(script)], capture_output=True, text=True, env=environment)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise Unsupported(f"{script.name} exited with {done.returncode} ({column}):\n{done.stderr[-2000:]}")
    _outwait(done.stderr)
    results = [list(map(float, _NUMBER.findall(line))) for line in done.stdout.splitlines()]
    return Run(seconds, results, done.stderr)


def _outwait(messages: str) -> None:
    """A process that finishes plans after a run must not be beside the next."""
    for pid in _LINGERING.findall(messages):
        stat = Path(f"/proc/{pid}/stat")
        with contextlib.suppress(OSError):
            while stat.read_text().rpartition(")")[2].split()[0] != "Z":
                time.sleep(0.1)


def measure(source: str, edit: tuple[str, str], budget: float, repeats: int) -> dict[str, Any]:
    if source.count(edit[0]) != 1:
        raise InvalidInput(f"the script must have {edit[0]!r} exactly once, to be edited")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        script, caches = folder / "script.py", folder / "caches"
        script.write_text(source)
        timed("cache", script, caches)  # it also warms the system's caches, for every column
        same: dict[str, list[Run]] = {column: [] for column in COLUMNS}
        first: list[Run] = []
        for repeat in range(repeats):
            shutil.rmtree(caches / "run", ignore_errors=True)
            for column in _in_turn(repeat):
                (first if column == "run" else same[column]).append(timed(column, script, caches))
        second = [timed("run", script, caches)]
        shutil.rmtree(caches / "run" / "scripts", ignore_errors=True)  # so that the tuning stands alone
        tuning = timed("run", script, caches, "--tune", budget)
        compiled = set(caches.glob("run/compiled/*"))
        after_tuning = timed("run", script, caches)
        if set(caches.glob("run/compiled/*")) == compiled:  # or it compiled the new plans, and was a warm-up
            same["run"].append(after_tuning)
        same["run"] += [timed("run", script, caches) for _ in range(repeats - len(same["run"]))]

        script.write_text(source.replace(*edit))
        before_the_edit = shutil.copytree(caches, folder / "before")
        edited: dict[str, list[Run]] = {column: [] for column in COLUMNS}
        for repeat in range(repeats):
            shutil.rmtree(caches)
            shutil.copytree(before_the_edit, caches)
            for column in _in_turn(repeat + 1):
                edited[column].append(timed(column, script, caches))
        edited_again = [timed("run", script, caches)]
    usual, warm = _seconds(same["python"]), _seconds(same["run"])
    return {
        "unchanged": _compared(same),
        "edited": _compared(edited) | {"edit": edit},
        "first": _compared({"python": same["python"], "run": first}),
        "second": _compared({"python": same["python"], "run": second}),
        "edited_again": _compared({"python": edited["python"], "run": edited_again}),
        "tuning": _compared({"python": same["python"], "run": [tuning], "next_run": [after_tuning]}),
        "runs_to_pay_off": math.ceil(max(tuning.seconds - usual, 0) / (usual - warm))
        if warm < usual
        else None,
    }


def _in_turn(repeat: int) -> tuple[str, ...]:
    return COLUMNS[:: -1 if repeat % 2 else 1]


def _seconds(runs: list[Run]) -> float:
    return median(each.seconds for each in runs)


def _compared(columns: dict[str, list[Run]]) -> dict[str, Any]:
    plain, ours = columns["python"], columns["run"][0]
    others = {name: runs for name, runs in columns.items() if name != "python"}
    return {
        "seconds": {name: [each.seconds for each in runs] for name, runs in columns.items()},
        "speedups": {name: _seconds(plain) / _seconds(runs) for name, runs in others.items()},
        "difference": max(
            difference(plain[0].results, each.results) for runs in others.values() for each in runs
        ),
        "results": {name: runs[0].results for name, runs in columns.items()},
        "messages": "".join(ours.messages.partition("hloenv-gym: ")[1:]).splitlines(),
    }


def difference(expected: list[list[float]], found: list[list[float]]) -> float:
    """The largest, relative to the largest number of its line. 1 for results that cannot be compared."""
    if list(map(len, expected)) != list(map(len, found)) or not any(expected):
        return 1.0
    if not all(math.isfinite(each) for line in expected + found for each in line):
        return 1.0
    return max(
        abs(a - b) / (max(map(abs, ours + theirs)) or 1)
        for ours, theirs in zip(expected, found)
        for a, b in zip(ours, theirs)
    )


def summarised(scripts: dict[str, dict[str, Any]]) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    for case, column in CELLS:
        if column != "python":
            speedups = [each[case]["speedups"][column] for each in scripts.values()]
            figures: dict[str, Any] = {"geometric_mean": geometric_mean, "median": median, "worst": min}
            summary.setdefault(case, {})[column] = {name: of(speedups) for name, of in figures.items()}
    return summary


def largest_difference(found: dict[str, Any]) -> float:
    return max(found[case]["difference"] for case in ("tuning", *(case for case, _ in CELLS)))


def as_table(scripts: dict[str, dict[str, Any]]) -> str:
    rows = [["Script", *CELLS.values(), "Largest difference"]]
    for name, found in scripts.items():
        row = [name]
        for case, column in CELLS:
            speedup = found[case]["speedups"].get(column)
            row.append(f"{speedup:.2f}×" if speedup else f"{median(found[case]['seconds'][column]):.1f} s")
        rows.append([*row, f"{largest_difference(found):.1g}"])
    summary = summarised(scripts)
    for figure in ("geometric_mean", "median", "worst"):
        row = [f"{summary[case][each][figure]:.2f}×" if each != "python" else "" for case, each in CELLS]
        rows.append([figure.replace("_", " ").capitalize(), *row, ""])
    return table(rows, "<" + ">" * (len(CELLS) + 1), markdown=True)


def earlier_results(path: Path, conditions: dict[str, Any]) -> dict[str, dict[str, Any]]:
    record = read_json(path) if path.exists() else conditions | {"scripts": {}}
    if not isinstance(record, dict):
        raise InvalidInput(f"{path} is not a result of this benchmark")
    if changed := [name for name, value in conditions.items() if record.get(name) != value]:
        raise InvalidInput(f"{path} cannot be resumed, since these differ: {', '.join(changed)}")
    return record["scripts"]


def main() -> int:
    parser = benchmark_parser(__doc__, "whole_scripts", takes_paths=False)
    parser.add_argument("names", nargs="*", metavar="SCRIPT", help=f"of {', '.join(EDITS)} (default: all)")
    parser.add_argument("--tune", type=float, default=60, metavar="S", help="for each (default: %(default)g)")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="timed runs for each figure")
    parser.add_argument("--resume", action="store_true", help="keep the scripts that --out already has")
    options = parser.parse_args()
    if unknown := set(options.names) - EDITS.keys():
        raise InvalidInput(f"there is no script {min(unknown)!r}; there are {', '.join(EDITS)}")
    if options.repeats < 1:
        raise InvalidInput("--repeats must be at least 1")
    conditions = {
        "version": 1,
        "machine": describe_machine(),
        "threads": describe_threads(),
        "jaxlib": importlib.metadata.version("jaxlib"),
        "code": this_code(),
        "budget": options.tune,
        "repeats": options.repeats,
    }
    scripts = earlier_results(options.out, conditions) if options.resume else {}
    failures = []
    for name in [each for each in options.names or EDITS if each not in scripts]:
        try:
            found = measure((FOLDER / f"{name}.py").read_text(), EDITS[name], options.tune, options.repeats)
        except Unsupported as error:  # the others' time is not lost
            failures.append(f"{name}: {error}")
            continue
        scripts[name] = found
        figures = (
            f"{case} {found[case]['speedups']['run']:.2f}×" for case in ("unchanged", "edited", "first")
        )
        print(f"{name}: {', '.join(figures)}", flush=True)
        record = conditions | {"summary": summarised(scripts), "scripts": scripts}
        write_atomically(options.out, json.dumps(record, indent=1) + "\n")
    if scripts:
        print(as_table(scripts))
    for name, found in scripts.items():
        if largest_difference(found) > AGREEMENT:
            failures.append(f"{name}: its printed results differ by {largest_difference(found):.2g}")
        if (speedup := found["first"]["speedups"]["run"]) < 1 / 1.05:
            print(f"{name}: the first run took {1 / speedup - 1:.0%} longer than python")
    if failures:
        raise Unsupported("\n".join(failures))
    return 0


if __name__ == "__main__":
    sys.exit(guarded(main))
