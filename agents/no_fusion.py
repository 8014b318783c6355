import sys

from hloenv_gym import Plan, Task, agent_main
from hloenv_gym.fusion.policies import no_fusion


def agent(task: Task) -> Plan:
    """Leave every alternative alone, so that each instruction is a kernel."""
    return task.play(no_fusion)


if __name__ == "__main__":
    sys.exit(agent_main(agent))
