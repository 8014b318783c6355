"""A JAX function, as `tune` sees it. Importing this module starts JAX."""

from collections.abc import Callable
from typing import Any

import jax

from hloenv_gym.errors import InvalidInput
from hloenv_gym.hlo.source import Source
from hloenv_gym.tuning.outcome import Report
from hloenv_gym.xla import deploy
from hloenv_gym.xla.executable import Executable


class JaxSubject:
    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], jit: dict[str, Any]
    ) -> None:
        if deploy.is_tracing():
            raise InvalidInput("a function cannot be tuned under jit, grad or vmap: tune it outside them")
        if deploy.is_jitted(function) and jit:
            raise InvalidInput(f"the function is already jitted: give {', '.join(jit)} to its jax.jit")
        self.original = function if deploy.is_jitted(function) else jax.jit(function, **jit)
        self._call = deploy.JitCall(self.original, args, kwargs)
        self.name: str = self._call.traced.fun_name
        self.platform: str | None = self._call.device.platform

    def program(self) -> str:
        return self._call.program()

    def obstacle(self) -> str | None:
        return self._call.obstacle()

    def source(self) -> Source:
        return Source(self.name, self._call.text(), self._call.inputs())

    def deploy(self, executable: Executable) -> Callable[..., Any]:
        return deploy.dispatcher(self._call, executable)

    def review(self, call: Callable[..., Any], report: Report, *, for_memory: bool) -> Report:
        return report
