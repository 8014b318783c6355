"""Every executable of a program is kept, with a plan or without, so that none is compiled twice."""

import contextlib
import functools
import struct
import sys
import time

from hloenv_gym.deploy.messages import warn_of
from hloenv_gym.deploy.scripts.code_cache import CodeCache

_SECONDS = struct.Struct("<d")  # that its compile took, ahead of each executable
_VERSION = "2"


class SavedCompiles:
    def __init__(self) -> None:
        self.seconds = 0.0  # that the executables which were loaded had taken to compile
        self._missed: dict[str, float] = {}

    def lend(self) -> contextlib.ExitStack:
        """To JAX, which must have been imported, until the result is closed."""
        try:
            from hloenv_gym.xla.compile_cache import lend

            self._cache = CodeCache("compiled")
            return lend(self)
        except Exception as error:
            warn_of("compiles are not saved", error)
            return contextlib.ExitStack()

    def get(self, key: str) -> bytes | None:
        if (entry := self._cache.get(f"{self._place} {key}".encode())) is None:
            self._missed[key] = time.monotonic()
            return None
        self.seconds += _SECONDS.unpack_from(entry)[0]
        return entry[_SECONDS.size :]

    def put(self, key: str, value: bytes) -> None:
        seconds = (now := time.monotonic()) - self._missed.pop(key, now)
        self._cache.put(f"{self._place} {key}".encode(), _SECONDS.pack(seconds) + value)

    @functools.cached_property
    def _place(self) -> str:
        """What JAX's key may lack. XLA writes code for this processor, and splits it over so many threads."""
        from hloenv_gym.measure.machine import describe_machine, describe_threads

        versions = (sys.modules[name].__version__ for name in ("jax", "jaxlib"))
        return " ".join([_VERSION, describe_machine(), describe_threads(), *versions, sys.version])
