"""Finishing a run's missing plans after it has ended, for the next."""

from collections.abc import Sequence

from hloenv_gym.deploy.scripts.accounts import Function
from hloenv_gym.deploy.scripts.jobs import lingering_seconds
from hloenv_gym.deploy.scripts.orders import Tuner
from hloenv_gym.measure import cores


def linger(hot: Sequence[Function], tuner: Tuner | None, is_asked: bool | None, directory: str) -> int | None:
    """The id of the process that does so, if any. A `tuner` that is still at work goes on."""
    lacking = [each.job for each, *_ in hot if each.job and not (each.built or each.awaits_its_plan)]
    jobs = [each.beside() for each in lacking if each.may_linger(is_asked)]
    if not (jobs or tuner):
        return None
    with cores.lock_to_pass_on("after-a-run", wait=False) as lock:
        if lock is None and not is_asked:  # or a loop of runs in a shell would leave a process each
            return None
        tuner = tuner or Tuner.silent(directory, max(each.devices for each in jobs))
        if jobs := [each for each in jobs if each.devices <= tuner.devices]:
            tuner.give(jobs)
        tuner.linger(lingering_seconds(is_asked), lock)
    return tuner.pid
