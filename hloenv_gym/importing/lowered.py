"""The last steps of an import, which are the same for every framework."""

from collections.abc import Sequence

import numpy as np

from hloenv_gym.errors import Unsupported
from hloenv_gym.hlo.ir import Module
from hloenv_gym.hlo.source import Source
from hloenv_gym.hlo.text import parse_module, print_module


def module_of(proto: bytes) -> Module:
    """The frameworks' own text leaves out the values of large constants, so it is printed from the proto."""
    from hloenv_gym.xla.convert import proto_to_text

    return parse_module(proto_to_text(proto, metadata=True))


def name_of(function: object) -> str:
    name = getattr(function, "__name__", None) or getattr(function, "name", None)
    return name.strip("<>") if isinstance(name, str) else type(function).__name__


def source_of(name: str, module: Module, inputs: Sequence[np.ndarray] | None) -> Source:
    """`inputs` holds one array for each parameter, or is None when some are known only by their shapes."""
    if inputs is None:
        return Source(name, print_module(module))
    wanted = [parameter.shape.dims for parameter in module.entry.parameters()]
    if wanted != [array.shape for array in inputs]:
        raise Unsupported(
            f"{name} compiles to {len(wanted)} parameters that do not match its {len(inputs)} arrays; "
            "remove side effects such as printing or callbacks from it"
        )
    return Source(name, print_module(module), tuple(inputs))


def summary(error: Exception) -> str:
    """A framework's message without its traceback."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # TensorFlow's tracer quotes the user's stack first, and the cause last.
    cause = lines[-1:] if lines and lines[0].startswith("in user code") else lines[:1]
    return ": ".join([type(error).__name__, *cause])[:600]
