"""Measured kernels to learn from, kept as one file for each module so that collecting can resume."""

import json
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hloenv_gym.fusion.partition import Kind
from hloenv_gym.learned.cost import CostModel
from hloenv_gym.learned.network import Network
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.problem import Problem
from hloenv_gym.search.anneal import anneal
from hloenv_gym.search.estimated import xla_layout
from hloenv_gym.search.layout import Layout
from hloenv_gym.search.measured import KernelSearch
from hloenv_gym.search.prices import Priced, Prices
from hloenv_gym.storage import check_format, read_json, write_atomically

FORMAT = "hloenv-gym kernel timings"
VERSION = 1


@dataclass
class Sample:
    """A module, with every timing that is stored for it already among its prices."""

    problem: Problem
    xla: Layout
    path: Path

    @classmethod
    def open(cls, problem: Problem, network: Network, folder: Path, seed: int) -> "Sample":
        prices = Prices(CostModel(problem.graph, network), seed)
        sample = cls(problem, xla_layout(prices), folder / f"{problem.hash}-{problem.graph.hash}.json")
        for unit, nanoseconds in sample._stored():
            prices.measured[unit.key] = nanoseconds
            prices.timed.append((unit, nanoseconds))
        return sample

    @property
    def timed(self) -> list[tuple[Priced, float]]:
        return self.xla.prices.timed

    def collect(self, measurer: Measurer, seconds: float, rng: random.Random) -> None:
        """Time what a search would try, and some kernels that it would not, and store all of it."""
        deadline = time.monotonic() + seconds
        search = KernelSearch(self.xla, measurer, rng, lambda: deadline)
        wandered = self.xla.copy()
        anneal(wandered, rng, 120, heat=3.0)
        units = sorted(wandered.units.values(), key=search.prices, reverse=True)
        search.prices.time(measurer, rng.sample(units[:12], min(len(units), 6)), deadline)
        search.explore()
        if rng.random() < 0.4:
            search.try_merges()
        while time.monotonic() < deadline and not search.is_exhausted:
            search.explore()
        rows = [
            [[[k.root, k.kind, sorted(k.members)] for k in unit.kernels], unit.outputs, nanoseconds]
            for unit, nanoseconds in self.timed
        ]
        write_atomically(self.path, json.dumps({"format": FORMAT, "version": VERSION, "kernels": rows}))

    def _stored(self) -> Iterator[tuple[Priced, float]]:
        if not self.path.exists():
            return
        grower = self.xla.grower
        for specs, outputs, nanoseconds in check_format(
            read_json(self.path), FORMAT, VERSION, str(self.path)
        )["kernels"]:
            kernels = [grower.grow(root, Kind(kind), set(members)).kernel for root, kind, members in specs]
            if all(sorted(kernel.members) == spec[2] for kernel, spec in zip(kernels, specs)):
                yield grower.prices.priced(kernels, outputs), nanoseconds
