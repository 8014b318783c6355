import sys

from hloenv_gym import Plan, Task, agent_main


def agent(task: Task) -> Plan:
    """Take the first rewrite on offer at every alternative."""
    return task.play(lambda state, alternative: alternative.choices[1])


if __name__ == "__main__":
    sys.exit(agent_main(agent))
