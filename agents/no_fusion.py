import sys

from hloenv_gym import Plan, Task, agent_main


def agent(task: Task) -> Plan:
    """Leave every alternative alone, so that each instruction is a kernel."""
    return task.play(lambda state, alternative: alternative.choices[0])


if __name__ == "__main__":
    sys.exit(agent_main(agent))
