"""A Gymnasium environment for XLA's fusion decisions, rewarded by measured run time.

What this module exports is the public interface. Importing it does not start JAX.
"""

from hloenv_gym.errors import HloEnvError
from hloenv_gym.fusion.alternatives import Choice
from hloenv_gym.fusion.plan import Plan
from hloenv_gym.measure.records import Measurement
from hloenv_gym.tuning.command import main as agent_main
from hloenv_gym.tuning.task import Task

__all__ = [
    "Choice",
    "HloEnvError",
    "Measurement",
    "Plan",
    "Task",
    "agent_main",
]
