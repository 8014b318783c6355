"""Putting a plan's executable behind `jax.jit`'s own dispatch, in the user's process.

Nothing of JAX's is patched and none of its caches gets our executable: a dispatcher is a second jitted
function, with a cache of its own, that hands every call it has no plan for to the first.
"""

import contextlib
import re
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax._src import core, pjit, tree_util
from jax._src.interpreters import pxla
from jaxlib import _jax
from jaxlib.mlir import ir

from hloenv_gym.hlo.hashing import digest
from hloenv_gym.xla.backend import first_line, route_error
from hloenv_gym.xla.convert import proto_to_text
from hloenv_gym.xla.executable import Executable

_SIGNATURE = re.compile(r"func\.func public @main.*")
_PLACEMENT = re.compile(r'(?:sdy\.sharding = #sdy\.sharding<[^>]*>|mhlo\.sharding = "[^"]*")(?:, )?')
_INCIDENTAL = re.compile(r"\Amodule @\S+|^  sdy\.mesh .*\n", re.M)
_SIGNATURES_KEPT = 4096


def is_jitted(function: object) -> bool:
    return isinstance(function, _jax.PjitFunction)


def is_tracing() -> bool:
    return not core.trace_state_clean()


@contextlib.contextmanager
def _internals() -> Iterator[None]:
    """A JAX that has moved what this file relies on becomes an error that callers can fall back from."""
    try:
        yield
    except (AttributeError, KeyError, TypeError) as error:
        raise route_error(f"JAX's dispatch has changed ({first_line(error)})") from error


class JitCall:
    """One call of a jitted function, lowered and not yet compiled."""

    def __init__(self, jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.jitted = jitted
        self._arguments = args, kwargs
        self.traced = jitted.trace(*args, **kwargs)
        self.lowered = self.traced.lower()

    @property
    def device(self) -> Any:
        with _internals():
            return self.lowered._lowering._device_list[0]

    def program(self) -> str:
        """Equal for calls that compute the same, be their arrays committed or weakly typed or not."""

        def without_placement(signature: re.Match[str]) -> str:
            return _PLACEMENT.sub("", signature[0]).replace(", }", "}").replace(" {}", "")

        text = _without_idle_conversions(self.lowered.compiler_ir("stablehlo"))
        return digest(_SIGNATURE.sub(without_placement, _INCIDENTAL.sub("", text), count=1))

    def obstacle(self) -> str | None:
        """Why no plan can run this call, if so."""
        with _internals():
            lowering = self.lowered._lowering
            known = lowering.compile_args
            if known["ordered_effects"] or known["unordered_effects"] or known["host_callbacks"]:
                return "it has a callback or another effect, which the worker cannot run"
            if known["mut"] or self.traced.jaxpr.is_high or any(map(_is_reference, known["global_in_avals"])):
                return "it works on mutable arrays"
            if known["num_devices"] != 1 or self.device != self.device.client.devices()[0]:
                return "plans run on a platform's first device alone"
            if any(layout is not None for layout in (*known["in_layouts"], *known["out_layouts"])):
                return "it asks for layouts of its own"
            if lowering._compiler_options_kvs:
                return "it has compiler options, which a plan would not be compiled with"
        return None

    def text(self) -> str:
        return proto_to_text(self.lowered.compiler_ir("hlo").as_serialized_hlo_module_proto(), metadata=True)

    def inputs(self) -> tuple[np.ndarray, ...] | None:
        """Copies of the arrays that the executable takes, or None when only their shapes were given.

        JAX drops unused arguments, and may put constants first.
        """
        with _internals():
            lowering = self.lowered._lowering
            leaves = [*lowering.const_args, *self._dynamic_leaves()]
            kept = [leaves[number] for number in sorted(lowering.compile_args["kept_var_idx"])]
            avals = lowering.compile_args["global_in_avals"]
        if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in kept):
            return None
        # A view would keep the caller from donating the array.
        return tuple(
            np.array(jax.random.key_data(leaf))
            if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)
            else np.array(leaf, dtype=aval.dtype)
            for leaf, aval in zip(kept, avals, strict=True)
        )

    def _dynamic_leaves(self) -> list[Any]:
        return list(pjit._infer_params(self.jitted._fun, self.jitted._jit_info, *self._arguments)[1])

    def wrap(self, executable: Executable) -> Any:
        """What JAX would make of this call, had its own compile returned `executable`."""
        with _internals():
            lowering = self.lowered._lowering
            # JAX's function runs over a copy of its globals, in which the compile is already done.
            original = pxla.UnloadedMeshExecutable.from_hlo
            names = {**original.__globals__, "_cached_compilation": lambda *_, **__: executable.loaded}
            from_hlo = types.FunctionType(original.__code__, names, argdefs=original.__defaults__)
            wrapped = from_hlo(
                lowering._name,
                lowering._hlo,
                **lowering.compile_args,
                compiler_options_kvs=(),
                device_list=lowering._device_list,
            )
            if wrapped.xla_executable is not executable.loaded:
                raise route_error("JAX compiled the function afresh")
            return wrapped

    def run(self, wrapped: Any) -> tuple[Any, Any, bool]:
        """As a jitted function answers a miss: the result, and how to repeat the call without Python."""
        leaves, out_tree = self._dynamic_leaves(), self.lowered.out_tree
        constants = wrapped.shard_const_args(self.lowered._lowering.const_args)
        outputs = wrapped.unsafe_call(*constants, *leaves)
        jaxpr = self.traced.jaxpr
        fast_path = pjit._get_fastpath_data(
            wrapped, out_tree, leaves, outputs, jaxpr.effects, jaxpr.consts, None, constants
        )
        return out_tree.unflatten(outputs), fast_path, False


def _without_idle_conversions(module: Any) -> str:
    """JAX converts a weakly typed value even to the type that it has."""
    idle = []

    def note(operation: Any) -> Any:
        if operation.name == "stablehlo.convert" and operation.operands[0].type == operation.result.type:
            idle.append(operation)
        return ir.WalkResult.ADVANCE

    with module.context:
        twin = module.operation.clone(ip=False).operation
        twin.walk(note)
        for operation in idle:
            operation.result.replace_all_uses_with(operation.operands[0])
            operation.erase()
        return twin.get_asm(enable_debug_info=False)


def _is_reference(aval: object) -> bool:
    return not isinstance(aval, core.ShapedArray)


def dispatcher(example: JitCall, executable: Executable) -> Callable[..., Any]:
    """Like `example.jitted`, except that calls which lower to the example's program run `executable`."""
    jitted, program, device = example.jitted, example.program(), example.device
    wrapped: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # None: JAX's own runs

    def miss(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool]:
        if not _needs_jax_itself():
            call = JitCall(jitted, args, kwargs)
            lowering = call.lowered._lowering
            if lowering not in wrapped:
                fits = call.obstacle() is None and call.device == device and call.program() == program
                wrapped[lowering] = call.wrap(executable) if fits else None
            if wrapped[lowering] is not None:
                return call.run(wrapped[lowering])
        return jitted._cache_miss(*args, **kwargs)

    with _internals():
        wrapped[example.lowered._lowering] = example.wrap(executable)
        info = jitted._jit_info
        fast = _jax.pjit(
            getattr(jitted, "__name__", "tuned"),
            jitted._fun,
            miss,
            info.static_argnums,
            info.static_argnames,
            pxla.JitGlobalCppCacheKeys(),
            tree_util.dispatch_registry,
            pxla.cc_shard_arg,
            _jax.PjitFunctionCache(capacity=_SIGNATURES_KEPT),
        )
        fast._fun, fast._jit_info = jitted._fun, info  # JAX's search for the source of a NaN reads these
    return fast


def _needs_jax_itself() -> bool:
    """Under a transformation, or in a mode for debugging."""
    modes = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs", "jax_debug_key_reuse")
    return is_tracing() or any(getattr(jax.config, mode) for mode in modes)
