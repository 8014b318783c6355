import sys

from hloenv_gym import Plan, Task, agent_main
from hloenv_gym.fusion.policies import pick_first


def agent(task: Task) -> Plan:
    """Take the first rewrite on offer at every alternative."""
    return task.play(pick_first)


if __name__ == "__main__":
    sys.exit(agent_main(agent))
