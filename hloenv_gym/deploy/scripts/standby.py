"""A tuner that is started ahead of a wait. A script's start imports this, so it imports little."""

import contextlib
import os

from hloenv_gym.deploy.scripts.orders import Tuner
from hloenv_gym.measure import cores
from hloenv_gym.measure.machine import describe_threads


class Standby:
    """It competes for the cores, so a machine has one at a time."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._tuner: Tuner | None = None
        self._started_for: object = None
        self._right_of_way = contextlib.ExitStack()

    @property
    def is_started(self) -> bool:
        return bool(self._tuner and self._tuner.is_alive and self._started_for == _environment())

    @property
    def head_start(self) -> float:
        return self._tuner.head_start if self._tuner and self.is_started else 0.0

    def start(self) -> Tuner | None:
        """None if another process has the machine's."""
        if not self.is_started:
            self.end()
            if self._right_of_way.enter_context(cores.lock("ahead-of-a-run", wait=False)):
                self._tuner, self._started_for = Tuner.silent(self._directory), _environment()
        return self._tuner

    def take(self) -> Tuner | None:
        """It keeps its right of way until `end`."""
        if not self.is_started:
            return None
        tuner, self._tuner = self._tuner, None
        return tuner

    def end(self) -> None:
        if self._tuner:
            self._tuner.end()
        self._tuner = None
        self._right_of_way.close()


def _environment() -> object:
    """A program may change it after a tuner has started."""
    return os.environ.get("XLA_FLAGS"), describe_threads()
