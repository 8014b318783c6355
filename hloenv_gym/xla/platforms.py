"""The back end of each platform."""

import functools

from hloenv_gym.errors import Unsupported
from hloenv_gym.xla.backend import Backend
from hloenv_gym.xla.cpu import CpuBackend


def backend_for(platform: str, *, compile_only: bool = False) -> Backend:
    """One for each process, since it registers XLA's hooks."""
    return _backend(platform, compile_only)


@functools.cache
def _backend(platform: str, compile_only: bool) -> Backend:
    if platform == "cpu":
        return CpuBackend()
    if platform == "gpu":
        from hloenv_gym.xla.gpu import AbsentGpuBackend, GpuBackend

        return AbsentGpuBackend() if compile_only else GpuBackend()
    raise Unsupported(f"there is no platform {platform!r}")
