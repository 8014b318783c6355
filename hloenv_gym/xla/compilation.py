"""One compile that JAX is about to make, whoever asked for it, and making it with a plan instead."""

import copy
import functools
import hashlib
import io
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend.backend
from jax.extend.mlir import ir, passmanager

from hloenv_gym.errors import RouteError
from hloenv_gym.hlo.options import Flags
from hloenv_gym.hlo.outline import Outline
from hloenv_gym.xla import compile_cache, effort, hook
from hloenv_gym.xla.backend import StopCompile, turn_off
from hloenv_gym.xla.program import program_hash
from hloenv_gym.xla.regions import register_regions
from hloenv_gym.xla.settings import registered_targets

_renaming = threading.Lock()
_FEW_OPERATIONS = 16
_PARTITIONED_IN_PYTHON = (b"CustomSPMDPartitioning", b"InspectSharding")  # these hold addresses


class Compilation:
    """`compile` takes the options to use, and compiles `module` as it then stands."""

    def __init__(self, module: Any, options: Any, devices: Any, compile: Callable[[Any], Any]) -> None:
        self._module, self.options, self._devices, self._compile = module, options, devices, compile
        self._symbol = ir.StringAttr(module.operation.attributes["sym_name"]).value
        self.name: str = self._symbol.removeprefix("jit_")

    @functools.cached_property
    def program(self) -> str:
        return program_hash(self._module)

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline.of(self._module.operation.get_asm(enable_debug_info=False, large_elements_limit=8))

    @functools.cached_property
    def is_small(self) -> bool:
        """As are the operations that JAX runs one by one, outside any `jit`."""
        blocks = (block for each in self._module.body for region in each.regions for block in region)
        names = [each.operation.name for each in itertools.islice(itertools.chain(*blocks), _FEW_OPERATIONS)]
        return len(names) < _FEW_OPERATIONS and {"stablehlo.while", "sdy.manual_computation"}.isdisjoint(
            names
        )

    def bytecode_hash(self) -> str:
        """What a script's plan of format version 1 is filed under."""
        with self._module.context:
            twin = self._module.operation.clone(ip=False).operation
            passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(twin)
            return hashlib.sha256(_bytecode(twin)).hexdigest()

    def portable(self) -> tuple[bytes, Any, tuple[str, ...]]:
        """For another process: its bytecode, its options, and its custom calls that have code in this one."""
        bytecode = _bytecode(self._module.operation)
        return bytecode, self.options, registered_targets(bytecode)

    def obstacle(self) -> str | None:
        """Why no plan can run it, if so."""
        device, *others = self._devices
        if device.platform != "cpu":
            return "a script's plans run on the CPU alone"
        if any(each.process_index != device.process_index for each in others):
            return "it is sharded over several processes"
        if others and self.options.num_replicas > 1:
            return "it runs as replicas, and plans are for partitions"
        if others and any(map(_bytecode(self._module.operation).__contains__, _PARTITIONED_IN_PYTHON)):
            return "Python code takes part in sharding it"
        if "hloenv_" in self.name:
            return "it already runs a plan of hloenv_gym.tune"
        usual = jax.extend.backend.get_compile_options(1, 1, backend=device.client)
        if dict(self.options.env_option_overrides) != dict(usual.env_option_overrides):
            return "it has compiler options, which a plan would not be compiled with"
        return None

    def with_module(self, proto: bytes, flags: Flags) -> Any:
        """The executable of a finished module, which was made for this very program.

        The name carries a hash of that module, so JAX's persistent cache keeps it apart from XLA's own.
        """
        register_regions(proto)
        mark = hashlib.sha256(proto).hexdigest()[:32]
        with _renaming:
            interception = hook.Interception(lambda _: proto, only_finished=True, identity=mark)
            executable = self._through(interception, flags)
        if not interception.fired and not compile_cache.is_on():
            raise RouteError("XLA's compiler hook did not run")
        return executable

    def module_for(self, transform: Callable[[bytes], bytes], flags: Flags) -> tuple[bytes, Any]:
        """What `transform` makes of XLA's finished module, and the executable of that."""
        made: list[bytes] = []

        def keep(proto: bytes) -> bytes:
            made.append(transform(proto))
            return made[0]

        executable = self._through(hook.Interception(keep, only_finished=True), flags)
        if not made:
            raise RouteError("XLA's compiler hook did not run")
        return made[0], executable

    def module_without(self, passes: Sequence[str]) -> bytes:
        """What reaches the hook with those passes off. No code is generated."""

        def stop(proto: bytes) -> None:
            raise StopCompile(proto)

        try:
            self._through(hook.Interception(stop, only_finished=True), {}, passes)
        except StopCompile as stopped:
            return stopped.args[0]
        raise RouteError("XLA's compiler hook did not run")

    def as_it_is(self) -> Any:
        return self._compile(self.options)

    def without_a_plan(self) -> Any:
        """For a script. In a cache of its own choice, it must find what plain Python has left there."""
        is_ours = compile_cache.is_ours() and all(each.platform == "cpu" for each in self._devices)
        is_lighter = is_ours and effort.is_a_small_draw(self._module)
        return self._compile(effort.at_level(self.options, effort.FOR_A_DRAW) if is_lighter else self.options)

    def placeholder(self) -> Any:
        """Soon compiled, for JAX to hold until a plan is ready. None if the program could get hold of it."""
        options = effort.at_level(self.options, effort.NEVER_TIMED)
        return self._compile(options) if effort.is_for_a_call() else None

    def _through(self, interception: hook.Interception, flags: Flags, off: Sequence[str] = ()) -> Any:
        hook.register("cpu")
        options = copy.deepcopy(self.options)
        options.env_option_overrides = [*options.env_option_overrides, *flags.items()]
        turn_off(options, off)
        self._rename(f"{self._symbol}_{interception.mark}")
        try:
            return self._compile(options)
        except jax.errors.JaxRuntimeError as error:
            raise interception.error or error from None
        finally:
            self._rename(self._symbol)

    def _rename(self, symbol: str) -> None:
        self._module.operation.attributes["sym_name"] = ir.StringAttr.get(symbol, self._module.context)


def _bytecode(operation: Any) -> bytes:
    output = io.BytesIO()
    operation.write_bytecode(file=output)
    return output.getvalue()
