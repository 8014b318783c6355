"""The processes of `multiprocessing` and joblib: they get the plans, and leave their accounts in a folder."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import runpy
import shutil
import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hloenv_gym.deploy.scripts.accounts import Account
    from hloenv_gym.deploy.scripts.jobs import Job
    from hloenv_gym.deploy.scripts.usage import Usage

_STARTERS = ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn", "loky.backend.spawn")
_ARRIVAL = Path(__file__).parent / "startup" / "child.py"
_GROWTH = 1.1  # of a program's time, from one entry to the next


class Ledger:
    """A pool ends its workers with no notice, so they write as they go."""

    def __init__(self, folder: str = "") -> None:
        self._folder = folder
        self._written: dict[Usage, tuple[float, int]] = {}
        self._lock = threading.Lock()

    @property
    def folder(self) -> str:
        self._folder = self._folder or tempfile.mkdtemp(prefix="hloenv-gym-")
        return self._folder

    def note(
        self, account_of: Callable[[Usage], Account], needs: Callable[[Job], bool], usage: Usage
    ) -> None:
        seconds, arguments = self._written.get(usage, (0.0, 0))
        if usage.seconds < _GROWTH * seconds or not self._lock.acquire(blocking=False):
            return
        try:
            account, name = account_of(usage), f"{os.getpid()}-{id(usage)}"
            if account.job and needs(account.job) and arguments != id(usage.arguments):
                self._write(f"{name}.job", account.job)
                arguments = id(usage.arguments)
            self._written[usage] = usage.seconds, arguments
            self._write(f"{name}.account", replace(account, job=None))
        finally:
            self._lock.release()

    def collect(self) -> tuple[list[Account], int]:
        """The accounts, and of how many processes they are. The folder is then gone."""
        paths = list(Path(self._folder).glob("*.account")) if self._folder else []
        accounts = [pickle.loads(path.read_bytes()) for path in paths]
        for number, (path, account) in enumerate(zip(paths, accounts)):
            if (job := path.with_suffix(".job")).exists():
                seconds = account.stock_seconds / account.calls
                found = replace(pickle.loads(job.read_bytes()), call_seconds=seconds)
                accounts[number] = replace(account, job=found)
        self.discard()
        return accounts, len({path.name.partition("-")[0] for path in paths})

    def discard(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, name: str, content: object) -> None:
        with contextlib.suppress(OSError):  # a worker may outlive the run that started it
            partial = Path(self._folder, f"{name}.partial")
            partial.write_bytes(pickle.dumps(content, pickle.HIGHEST_PROTOCOL))
            partial.replace(partial.with_suffix(""))


class _Arrival:
    """Whoever unpickles it runs the file, which finds this package as the child may not."""

    def __init__(self, handover: dict[str, Any]) -> None:
        self._handover = handover

    def __reduce__(self) -> tuple[Any, ...]:
        return runpy.run_path, (str(_ARRIVAL), {"handover": self._handover})


@functools.cache
def reach_children(handover: Callable[[], dict[str, Any] | None]) -> None:
    """From now on, a process that is started afresh gets what `handover` then gives, if anything."""
    import wrapt

    def prepared(original: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        data = original(*args, **kwargs)
        if wishes := handover():
            # Libraries such as NumPyro trace in the order of a set, so each seed gives another program.
            os.environ["PYTHONHASHSEED"] = os.environ.get("PYTHONHASHSEED") or "1"
            data["hloenv_gym"] = _Arrival(wishes)  # a child ignores the keys that it does not know
        return data

    def wrap(module: Any) -> None:
        with contextlib.suppress(AttributeError):
            wrapt.wrap_function_wrapper(module, "get_preparation_data", prepared)

    for name in _STARTERS:
        wrapt.register_post_import_hook(wrap, name)
