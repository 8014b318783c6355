import sys

from hloenv_gym import Plan, Task, agent_main
from hloenv_gym.fusion.policies import as_xla


def agent(task: Task) -> Plan:
    """Take XLA's own decisions, through the same alternatives."""
    return task.play(as_xla)


if __name__ == "__main__":
    sys.exit(agent_main(agent))
