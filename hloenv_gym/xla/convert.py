"""Between text, protos and StableHLO, through XLA's own parser and printer."""

from typing import Any

from jaxlib import _hlo, _jax


def to_proto(text: str) -> bytes:
    return _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def to_stablehlo(text: str) -> bytes:
    """Python can compile only MLIR. The conversion loses layouts, fusion configs and trip counts."""
    return _jax.mlir.hlo_to_stablehlo(to_proto(text))


def print_xla_module(module: Any, *, metadata: bool = False) -> str:
    options = _hlo.HloPrintOptions.short_parsable()
    options.print_large_constants = True  # otherwise they print as {...}, which parses to garbage
    options.print_control_dependencies = True
    options.print_metadata = metadata
    return module.to_string(options)


def proto_to_text(proto: bytes, *, metadata: bool = False) -> str:
    return print_xla_module(_hlo.HloModule.from_serialized_hlo_module_proto(proto), metadata=metadata)
