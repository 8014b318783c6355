"""The errors that the package raises on purpose. Each carries the status that a result line reports."""

import importlib
from types import ModuleType


class HloEnvError(Exception):
    """Base of every deliberate error. Its message names the cause."""

    status = "invalid"


class InvalidInput(HloEnvError, ValueError):
    """A module, plan, input or setting is malformed, or does not fit the rest."""


class Unsupported(HloEnvError):
    """The input is well formed, but cannot be run here."""

    status = "unsupported"


class RouteError(Unsupported):
    """XLA did not compile the plan as it was given, so nothing may be measured."""


class WorkerTimeout(HloEnvError):
    """The measuring process passed its time limit and was ended."""

    status = "timeout"


class WorkerCrash(HloEnvError):
    """The measuring process died, or passed its memory limit."""

    status = "crashed"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Unsupported(
            f'this needs {module}, from the "{extra}" extra: run pip install ".[{extra}]" '
            f"in the hloenv-gym checkout ({error})"
        ) from error
