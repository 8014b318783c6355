import sys

from hloenv_gym import Plan, Task, agent_main
from hloenv_gym.fusion.policies import as_xla


def agent(task: Task) -> Plan:
    """Measure random plans until the budget is spent. Keep the best, or XLA's if none beats it."""
    best, best_speedup, slowest_try = task.play(as_xla), 1.0, 0.0
    while (seconds_before := task.seconds_left) > slowest_try:
        plan = task.play(lambda state, alternative: task.rng.choice(alternative.choices))
        measured = task.measure(plan)
        if measured.is_clear_win and (speedup := measured.speedup or 0) > best_speedup:
            best, best_speedup = plan, speedup
        slowest_try = max(slowest_try, seconds_before - task.seconds_left)
    return best


if __name__ == "__main__":
    sys.exit(agent_main(agent, budget=60))
