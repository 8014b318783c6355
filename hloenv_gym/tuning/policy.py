"""The agents that take no measurement of the module."""

import random

from hloenv_gym.fusion.plan import Plan
from hloenv_gym.learned.cost import CostModel, cost_network_for
from hloenv_gym.learned.policy import policy_for, shipped_network
from hloenv_gym.measure.machine import usable_cores
from hloenv_gym.search.estimated import MARGIN, best_estimated, xla_layout
from hloenv_gym.search.finish import finish
from hloenv_gym.search.prices import Prices
from hloenv_gym.tuning.task import Task


def shipped_policy(task: Task) -> Plan:
    """Run the trained policy that comes with the package."""
    return task.play(policy_for(shipped_network(), task.problem.graph))


def greedy(task: Task) -> Plan:
    """Improve XLA's plan wherever the cost model expects a clear gain. Nothing is measured."""
    layout = best_estimated(xla_layout(prices_for(task)), random.Random(task.seed))
    return task.plan_of(finish(layout, MARGIN))


def prices_for(task: Task) -> Prices:
    network = cost_network_for(*task.measurer.description, task.measurer.settings.platform)
    cores = len(usable_cores()) if task.measurer.settings.threads == "all" else 1
    return Prices(CostModel(task.problem.graph, network), task.seed, cores)
