"""The back end of each platform."""

import functools

from hloenv_gym.errors import Unsupported
from hloenv_gym.xla.backend import Backend
from hloenv_gym.xla.cpu import CpuBackend


@functools.cache
def backend_for(platform: str) -> Backend:
    if platform == "cpu":
        return CpuBackend()
    raise Unsupported(f"there is no platform {platform!r}")
