"""Capturing XLA's fusion and compiling a plan exactly. A platform supplies the parts that differ."""

import contextlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jaxlib
from jaxlib import xla_client

from hloenv_gym.errors import RouteError, Unsupported
from hloenv_gym.hlo.hashing import kernel_census
from hloenv_gym.hlo.ir import ONE_KERNEL_MARK, Module
from hloenv_gym.xla import hook
from hloenv_gym.xla.convert import proto_to_text, to_stablehlo
from hloenv_gym.xla.executable import Executable


class Captured(Exception):
    """Raised in the hook, to skip code generation."""


class Backend(ABC):
    device_name = ""  # of an accelerator
    has_device_clock = False  # whether runs are timed on the device, and not on the host

    @abstractmethod
    def capture(self, text: str, *, barriers: bool) -> tuple[str, list[str]]:
        """XLA's fused module before copy insertion, and the bodies of the loops it makes one kernel.

        With `barriers`, optimisation barriers stay in the module, and nothing is fused across them.
        """

    @abstractmethod
    def _compile_unchecked(self, plan: Module) -> Executable: ...

    @abstractmethod
    def _compile(self, program: bytes, options: Any) -> Executable: ...

    def compile_stock(self, text: str, flags: Mapping[str, str] | None = None) -> Executable:
        """XLA's own pipeline, optionally under some of its flags."""
        options = xla_client.CompileOptions()
        if flags:
            options.env_option_overrides = list(flags.items())
        try:
            return self._compile(to_stablehlo(text), options)
        except jax.errors.JaxRuntimeError as error:
            raise Unsupported(f"XLA cannot compile the module: {first_line(error)}") from error

    def compile_plan(self, plan: Module) -> Executable:
        """An executable that holds exactly the plan's kernels, or a RouteError."""
        executable = self._compile_unchecked(plan)
        self._check(plan, executable.module)
        return executable

    def profiling(self) -> contextlib.AbstractContextManager[None]:
        """While open, it compiles executables whose kernels the profiler can tell apart."""
        return contextlib.nullcontext()

    def census(self, module: Module) -> Counter[str]:
        """The kernels and copies of a compiled module, by opcode and hash."""
        return kernel_census(module, buffer_copies=True)

    def estimate_ns(self, executable: Executable) -> float | None:
        """XLA's own guess at the run time, where it makes one."""
        return None

    def _check(self, plan: Module, compiled: Module) -> None:
        check_kernels(plan, compiled)

    def _compile_through(
        self,
        text: str,
        off: Collection[str],
        transform: hook.Transform,
        flags: Mapping[str, str | bool] | None = None,
    ) -> Executable:
        options = xla_client.CompileOptions()
        if flags:
            options.env_option_overrides = list(flags.items())
        # XLA ignores a name that it does not know, and its versions differ in spaces and underscores.
        names = {spelling for name in off for spelling in (name, name.replace(" ", "_"))}
        options.executable_build_options.debug_options.xla_disable_hlo_passes = ",".join(sorted(names))
        with hook.intercept(transform) as interception:
            try:
                executable = self._compile(
                    to_stablehlo(hook.renamed(text, interception.module_name)), options
                )
            except jax.errors.JaxRuntimeError as error:
                if interception.error is not None:
                    raise interception.error from None
                raise Unsupported(f"XLA cannot compile the module: {first_line(error)}") from error
        if not interception.fired:
            raise route_error("its compiler hook did not run")
        return executable

    def _module_at_hook(self, text: str, off: Collection[str]) -> str:
        def stop(proto: bytes) -> None:
            raise Captured(proto)

        try:
            self._compile_through(text, off, stop)
        except Captured as captured:
            return proto_to_text(captured.args[0], metadata=True)
        raise route_error("its compiler hook cannot stop a compile")


def check_kernels(plan: Module, compiled: Module) -> None:
    wanted, found = kernel_census(plan), kernel_census(compiled)
    wanted += Counter(
        "call" for each in plan.instructions() if each.attrs.get("frontend_attributes") == ONE_KERNEL_MARK
    )
    if wanted != found:
        missing, extra = (
            sorted(kind.split()[0] for kind in side) for side in (wanted - found, found - wanted)
        )
        raise route_error(f"the executable lacks the plan's {missing[:5]} and has {extra[:5]} instead")


def route_error(cause: str) -> RouteError:
    return RouteError(
        f"jaxlib {jaxlib.__version__} does not compile plans exactly: {cause}. "
        "Install a jaxlib that docs/architecture.md lists as tested"
    )


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:400]
