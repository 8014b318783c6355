"""Telling, as a run starts, that its program has changed since it last ran with plans.

The tuner can then start beside the program's imports. Nothing else depends on the answer.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from hloenv_gym import caches
from hloenv_gym.deploy.scripts.callers import is_the_user_s
from hloenv_gym.errors import InvalidInput
from hloenv_gym.hlo.hashing import checksum
from hloenv_gym.measure.machine import describe_threads
from hloenv_gym.storage import cache_directory, read_json

_MOST_PROGRAMS = 200


class Edits:
    """Of the programs that were run from one folder, since an edited copy may have a new name."""

    def __init__(self, directory: str) -> None:
        self._path = cache_directory() / "runs" / f"{checksum(['version 1', directory])}.json"
        # As far as the script's name: other arguments are mostly other data.
        self._program = checksum([sys.orig_argv[:3], describe_threads()])
        self._known = self._read()

    @property
    def are_likely(self) -> bool:
        files = self._known.get(self._program)
        return any(self._known.values()) if files is None else files != _times_of(files)

    def note(self, has_plans: bool) -> None:
        """As the run ends."""
        if not (has_plans or any(self._known.values())):
            return
        files = (
            _times_of([*_users_files(), getattr(sys.modules.get("jaxlib"), "__file__", "")])
            if has_plans
            else {}
        )
        if files != self._known.get(self._program):
            newest = list((self._read() | {self._program: files}).items())[-_MOST_PROGRAMS:]
            with contextlib.suppress(InvalidInput):
                caches.store(self._path, json.dumps(dict(newest)))

    def _read(self) -> dict[str, dict[str, int]]:
        with contextlib.suppress(InvalidInput):
            return known if isinstance(known := read_json(self._path), dict) else {}
        return {}


def _users_files() -> Iterable[str]:
    # A lazy module would be loaded by asking it for an attribute.
    modules = [each for each in list(sys.modules.values()) if type(each) is type(sys)]
    paths = [vars(each).get("__file__") for each in modules] + list(map(os.path.abspath, sys.argv[:1]))
    return [each for each in paths if isinstance(each, str) and is_the_user_s(each)]


def _times_of(paths: Iterable[str]) -> dict[str, int]:
    return {each: Path(each).stat().st_mtime_ns for each in paths if os.path.isfile(each)}
