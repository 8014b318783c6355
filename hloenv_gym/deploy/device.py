"""Where tuned functions run: a platform, its settings, its worker and its executables."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.hlo.hashing import digest
from hloenv_gym.hlo.options import Flags
from hloenv_gym.measure.machine import usable_cores
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.records import PLATFORMS, Settings
from hloenv_gym.xla.settings import changed_settings

if TYPE_CHECKING:
    from hloenv_gym.xla.finished import Finished

_END = object()
# Innermost last. Each thread has its own, as it has its own `jax.default_device`.
_entered: ContextVar[tuple[tuple[Device, contextlib.ExitStack], ...]] = ContextVar("devices", default=())


class Device:
    """Inside `with Device(platform):`, JAX computes on that platform and `tune` tunes for it.

    With no platform it is JAX's default one. `seed`, `timeout` (seconds for one compile or run) and
    `memory_gb` are the worker's. The worker lives until the block ends; tuned functions outlive it.
    """

    def __init__(
        self,
        platform: str | None = None,
        *,
        seed: int = 0,
        timeout: float = Settings.timeout,
        memory_gb: float | None = None,
    ) -> None:
        self.jax_device = _find(platform)
        self.platform: str = self.jax_device.platform
        memory_gb = Settings().memory_gb if memory_gb is None else memory_gb
        self.settings = Settings(self.platform, "all", seed, timeout, memory_gb)
        self.measurer = Measurer(self.settings)  # its process starts with the first search
        self.executables: dict[str, Finished] = {}  # by a hash of the fused module

    def __repr__(self) -> str:
        return f"<Device {self.platform}: {len(self.executables)} executables>"

    def __enter__(self) -> Self:
        import jax

        stack = contextlib.ExitStack()
        stack.enter_context(jax.default_device(self.jax_device))
        _entered.set((*_entered.get(), (self, stack)))
        return self

    def __exit__(self, *exception: object) -> None:
        *outer, (_, stack) = _entered.get()
        _entered.set(tuple(outer))
        stack.close()
        if not any(device is self for device, _ in outer):
            self.measurer.close()

    def executable(self, text: str, flags: Flags | None = None) -> Finished:
        """A fused module, ready to deploy. Each is made once."""
        from hloenv_gym.xla.finished import Finished
        from hloenv_gym.xla.jit_call import guarded
        from hloenv_gym.xla.platforms import backend_for

        key = digest(f"{text}{flags}{self.settings.jax_config}")
        if key not in self.executables:
            with guarded():
                self.executables[key] = Finished(backend_for(self.platform), text, flags)
        return self.executables[key]

    def follow_jax_config(self) -> None:
        """The worker has to compile as this process does now."""
        self._use(replace(self.settings, jax_config=changed_settings()))

    def share_cores(self, devices: int) -> None:
        """From now on, plan and measure with the cores that each of so many busy devices has."""
        self._use(replace(self.settings, sharers=min(devices, len(usable_cores()))))

    def _use(self, settings: Settings) -> None:
        if settings != self.settings:
            self.measurer.close()
            self.settings, self.measurer = settings, Measurer(settings)

    def stream(
        self, function: Callable[..., Any], batches: Iterable[Any], *, ahead: int = 2
    ) -> Iterator[Any]:
        """The function's result for each batch, in order. A tuple is a batch of several arguments.

        Up to `ahead` later batches are read, copied to the device and started while one is awaited.
        """
        if not isinstance(ahead, int) or ahead < 0:
            raise InvalidInput(f"ahead must be a whole number, 0 or more, not {ahead!r}")
        return self._stream(function, iter(batches), ahead)

    def _stream(self, function: Callable[..., Any], batches: Iterator[Any], ahead: int) -> Iterator[Any]:
        import jax

        def put(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray):
                leaf = leaf.copy()  # a loader may refill its buffer while JAX still reads it
            return jax.device_put(leaf, self.jax_device) if isinstance(leaf, np.ndarray | jax.Array) else leaf

        running: deque[Any] = deque()
        while True:
            try:
                batch = next(batches, _END)
                if batch is _END:
                    break
                with jax.default_device(self.jax_device):
                    running.append(function(*jax.tree.map(put, batch if type(batch) is tuple else (batch,))))
            except Exception:  # the batches before a bad one still give their results
                yield from map(jax.block_until_ready, running)
                raise
            if len(running) > ahead:
                yield jax.block_until_ready(running.popleft())
        yield from map(jax.block_until_ready, running)


def current_device() -> Device | None:
    entered = _entered.get()
    return entered[-1][0] if entered else None


def _find(platform: str | None) -> Any:
    import jax

    if platform is not None and platform not in PLATFORMS:
        raise InvalidInput(f"the platform must be one of {', '.join(PLATFORMS)}, not {platform!r}")
    try:
        return jax.devices(platform)[0]
    except RuntimeError as error:
        advice = ". A GPU needs its driver, and the extra: pip install '.[gpu]'" * (platform == "gpu")
        raise Unsupported(f"JAX finds no {platform or 'usable'} device here ({error}){advice}") from error
