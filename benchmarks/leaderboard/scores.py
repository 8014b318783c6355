"""From results to the leaderboard's rows, table and plot."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.plots import COLOURS, axes
from hloenv_gym.env.base import PENALTY
from hloenv_gym.tuning.table import printable

FAILED_SPEEDUP = math.exp(PENALTY)  # so that failing is never better than being slow

Record = dict[str, Any]


def counted_speedup(record: Record) -> float:
    return max(record["speedup"], FAILED_SPEEDUP) if record["status"] == "ok" else FAILED_SPEEDUP


def score(records: Sequence[Record]) -> list[Record]:
    """One row for each agent, best first. The interval is a bootstrap over the modules."""
    rows = []
    for agent in dict.fromkeys(record["agent"] for record in records):
        own = sorted(
            (record for record in records if record["agent"] == agent), key=lambda each: each["module"]
        )
        verified = [record for record in own if record["status"] == "ok"]
        logs = np.log([counted_speedup(record) for record in own])
        resampled = np.random.default_rng(0).choice(logs, (4000, len(logs))).mean(axis=1)
        low, high = np.exp(np.percentile(resampled, [2.5, 97.5]))
        rows.append(
            {
                "agent": agent,
                "speedup": float(np.exp(logs.mean())),
                "speedup_low": float(low),
                "speedup_high": float(high),
                "wins": sum(record["speedup_low"] > 1 for record in verified),
                "losses": sum(record["speedup_high"] < 1 for record in verified),
                "worst": float(np.exp(logs.min())),
                "failures": len(own) - len(verified),
                "measurements": sum(record["agent_measurements"] for record in own),
                "seconds": sum(record["agent_seconds"] for record in own),
            }
        )
    return sorted(rows, key=lambda row: -row["speedup"])


def markdown(rows: Sequence[Record]) -> str:
    lines = [
        "| Agent | Speed-up | 95% interval | Wins | Losses | Worst | Failures | Measurements | Seconds |",
        "|---|--:|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for row in rows:
        name = re.sub(r"([\\`*|<>\[\]&]|\b_|_\b)", r"\\\1", printable(row["agent"]))
        lines.append(
            f"| {name} | {row['speedup']:.2f}× | {row['speedup_low']:.2f}–{row['speedup_high']:.2f} "
            f"| {row['wins']} | {row['losses']} | {row['worst']:.2f}× | {row['failures']} "
            f"| {row['measurements']} | {row['seconds']:.0f} |"
        )
    return "\n".join(lines) + "\n"


def plot(rows: Sequence[Record], records: Sequence[Record], suite: str, path: Path) -> None:
    title = f"Suite {suite}: each module, and the geometric mean with its interval"
    with axes(path, title, "speed-up over XLA", "", height=1.2 + 0.36 * len(rows)) as chart:
        for place, row in enumerate(rows):
            speedups = [counted_speedup(record) for record in records if record["agent"] == row["agent"]]
            chart.plot(speedups, [place] * len(speedups), ".", color="grey", alpha=0.45)
            chart.plot(
                [row["speedup_low"], row["speedup_high"]], [place] * 2, color=COLOURS[0], linewidth=2.5
            )
            chart.plot(row["speedup"], place, "o", color=COLOURS[0])
        chart.set_yticks(range(len(rows)), [row["agent"] for row in rows], parse_math=False)
        chart.set_xscale("log", base=2)
        chart.xaxis.set_major_formatter("{x:.2g}×")
        chart.axvline(1, color="grey", linewidth=1)
        chart.invert_yaxis()
