"""Cutting a long program short: its outermost loops also end after a number of trips that is an input.

So the kernels that are searched and checked on a few trips are the very ones that later run them all.
"""

from dataclasses import replace

import numpy as np

from hloenv_gym.hlo.editing import Builder, edit_computation
from hloenv_gym.hlo.inlining import inline
from hloenv_gym.hlo.ir import Computation, Instruction, Module
from hloenv_gym.hlo.shapes import Shape, array_shape, tuple_shape

LONG_SECONDS = 0.1  # for one call: a search could time too few plans
_COUNT, _TRUTH = array_shape("s64", ()), array_shape("pred", ())


def trips(count: int) -> np.ndarray:
    """The last input of a limited module."""
    return np.array(count, np.int64)


def limited(module: Module) -> Module | None:
    """With the most trips as one more parameter. None if it has no loop outside a conditional."""
    module = inline(module)
    entry = module.entry
    if not any(each.opcode == "while" for each in entry.instructions):
        return None
    limit = Builder(entry).leaf(_COUNT, "parameter", str(len(entry.parameters())))
    entry.instructions.insert(0, limit)

    def with_limit(builder: Builder, loop: Instruction, operands: list[Instruction]) -> Instruction | None:
        if loop.opcode != "while":
            return None
        start = builder.pack([*_spread(builder, operands[0]), limit])
        condition, body = _condition(loop, start.shape), _body(loop, start.shape)
        module.computations.update({condition.name: condition, body.name: body})
        end = builder.add(start.shape, "while", start, condition=condition.name, body=body.name)
        return _split(builder, end, loop.shape)[0]

    edit_computation(entry, with_limit)
    return _with_its_signature(module)


def unlimited(module: Module, most: int = np.iinfo(np.int64).max) -> Module:
    """A limited module, fused or not, with a constant for its last parameter: by default, no limit."""
    entry = module.entry.copy()
    limit = entry.parameters()[-1]
    limit.opcode, limit.literal, limit.attrs = "constant", str(most), {}
    return _with_its_signature(replace(module, computations=module.computations | {entry.name: entry}))


def _condition(loop: Instruction, state: Shape) -> Computation:
    builder, goes_on, left = _calling(loop, state, "condition", _TRUTH)
    has_trips = builder.add(_TRUTH, "compare", left, builder.leaf(_COUNT, "constant", "0"), direction="GT")
    root = builder.add(_TRUTH, "and", goes_on, has_trips)
    return Computation(f"limited_condition.{loop.name}", builder.instructions, root.name)


def _body(loop: Instruction, state: Shape) -> Computation:
    builder, following, left = _calling(loop, state, "body", loop.shape)
    fewer = builder.add(_COUNT, "subtract", left, builder.leaf(_COUNT, "constant", "1"))
    root = builder.pack([*_spread(builder, following), fewer])
    return Computation(f"limited_body.{loop.name}", builder.instructions, root.name)


def _calling(
    loop: Instruction, state: Shape, callee: str, result: Shape
) -> tuple[Builder, Instruction, Instruction]:
    """The start of a computation: what the loop's own `callee` gives, and the trips that are left."""
    builder = Builder(Computation("", [], ""))
    own, left = _split(builder, builder.leaf(state, "parameter", "0"), loop.shape)
    return builder, builder.add(result, "call", own, to_apply=loop.attrs[callee]), left


def _spread(builder: Builder, value: Instruction) -> list[Instruction]:
    if not value.shape.is_tuple:
        return [value]
    parts = enumerate(value.shape.parts)
    return [builder.add(part, "get-tuple-element", value, index=str(index)) for index, part in parts]


def _split(builder: Builder, state: Instruction, own: Shape) -> tuple[Instruction, Instruction]:
    *parts, left = _spread(builder, state)
    return builder.pack(parts) if own.is_tuple else parts[0], left


def _with_its_signature(module: Module) -> Module:
    entry = module.entry
    taken = tuple_shape(each.shape for each in entry.parameters())
    layout = f"{{{taken.text}->{entry.by_name()[entry.root].shape.text}}}"
    return replace(module, attrs={**module.attrs, "entry_computation_layout": layout})
