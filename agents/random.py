import sys

from hloenv_gym import Plan, Task, agent_main


def agent(task: Task) -> Plan:
    """Take any legal choice, with equal odds."""
    return task.play(lambda state, alternative: task.rng.choice(alternative.choices))


if __name__ == "__main__":
    sys.exit(agent_main(agent))
