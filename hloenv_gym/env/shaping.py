"""The dense reward: how much each step changed the estimated time of the whole plan."""

from __future__ import annotations

import copy
import math

from hloenv_gym.fusion.alternatives import Question
from hloenv_gym.fusion.state import FusionState
from hloenv_gym.learned.cost import CostModel


class Shaping:
    """A node that is still undecided is priced at its share of XLA's plan, so an episode starts at 0."""

    def __init__(self, cost: CostModel, state: FusionState) -> None:
        self._cost = cost
        self._undecided = cost.xla_shares.copy()
        self._kernels: dict[int, float] = {}
        self._total = cost.xla_ns
        self._seen = self._decisions_seen = 0
        self._potential = 0.0
        self.paid = 0.0
        self._catch_up(state)
        self._potential = self._current()

    def fork(self) -> Shaping:
        twin = copy.copy(self)
        twin._undecided, twin._kernels = self._undecided.copy(), self._kernels.copy()
        return twin

    def step(self, state: FusionState) -> float:
        before = self._potential
        self._catch_up(state)
        self._potential = self._current()
        self.paid += self._potential - before
        return self._potential - before

    def _current(self) -> float:
        return math.log(self._cost.xla_ns / max(self._total, 1e-3 * self._cost.xla_ns))

    def _catch_up(self, state: FusionState) -> None:
        changed = set()
        for node, root in state.placed[self._seen :]:
            self._total -= self._undecided[node]
            self._undecided[node] = 0.0
            changed.add(root)
        for _, site in zip(range(len(state.decisions) - self._decisions_seen), reversed(state.decisions)):
            if site.question is Question.MERGE:
                changed.update(state.groups.group(site.node))
            elif site.question is Question.WHILE:
                changed.update(state.kernels)
        self._seen, self._decisions_seen = len(state.placed), len(state.decisions)
        for root in changed:
            estimate = self._cost.total_ns(state, root)
            self._total += estimate - self._kernels.get(root, 0.0)
            self._kernels[root] = estimate
