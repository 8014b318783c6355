"""How an instruction reads its operands when one element of it is computed."""

import math
import re

from hloenv_gym.fusion import opcodes
from hloenv_gym.fusion.graph import Graph, Node

NO_AXIS = -1  # the innermost loop does not move through this value
UNROLLED = 16  # LLVM unrolls inner loops up to about this length, and vectorises around them


def window(node: Node, field: str = "size") -> tuple[int, ...]:
    """One field of a `window={size=2x2 stride=2x2}` attribute; empty when it has its default."""
    match = re.search(rf"\b{field}=([\dx]+)", node.op.attrs.get("window", ""))
    return tuple(map(int, match[1].split("x"))) if match else ()


def fanout(graph: Graph, node: Node) -> tuple[float, ...]:
    shapes = [graph.nodes[operand].shape for operand in node.operands]
    opcode = node.opcode
    if opcode in opcodes.REDUCTION:
        if opcode == "reduce":
            length = math.prod(shapes[0].dims[axis] for axis in node.op.ints("dimensions"))
        else:
            length = math.prod(window(node))
        return (length,) * (len(shapes) // 2) + (1,) * (len(shapes) // 2)
    if opcode == "dot":
        length = math.prod(shapes[0].dims[axis] for axis in node.op.ints("lhs_contracting_dims"))
        return (length,) * len(shapes)
    if opcode == "convolution":
        labels = node.op.attrs["dim_labels"].split("->")[0].split("_")[1]
        return (shapes[1].elements / max(shapes[1].dims[labels.index("o")], 1),) * len(shapes)
    if opcode in ("concatenate", "pad"):
        return tuple(min(shape.elements / max(node.shape.elements, 1), 1) for shape in shapes)
    return (1,) * len(shapes)


def operand_axis(graph: Graph, node: Node, position: int, axis: int) -> int:
    """The axis of an operand that the innermost loop moves along, given the node's own."""
    shape = graph.operand(node, position).shape
    opcode = node.opcode
    if shape.elements <= 1 or not shape.dims:
        return NO_AXIS
    if opcode in opcodes.REDUCTION or opcode == "dot":
        return _reduced_axis(graph, node, position, axis)
    if axis == NO_AXIS:
        return NO_AXIS
    if opcode == "broadcast":
        kept = node.op.ints("dimensions")
        return kept.index(axis) if axis in kept else NO_AXIS
    if opcode == "transpose":
        return node.op.ints("dimensions")[axis]
    if opcode == "gather" and position == 1:
        return NO_AXIS if axis in node.op.ints("offset_dims") else 0
    if len(shape.dims) == len(node.shape.dims) and opcode not in ("bitcast", "reshape"):
        return axis
    stride, reached = stride_of(node, axis), 1
    for candidate in shape.minor_to_major:
        reached *= shape.dims[candidate]
        if reached > stride:
            return candidate
    return NO_AXIS


def _reduced_axis(graph: Graph, node: Node, position: int, axis: int) -> int:
    dims = graph.operand(node, position).shape.dims
    if node.opcode == "reduce-window":
        reduced = tuple(each for each, size in enumerate(window(node)) if size > 1)
    else:
        side = ("lhs_contracting_dims", "rhs_contracting_dims")[position % 2]
        reduced = node.op.ints("dimensions" if node.opcode == "reduce" else side)
    if reduced and (node.fanout[position] > UNROLLED or axis == NO_AXIS):
        return max(reduced, key=lambda each: (dims[each] > 4, each))
    if node.opcode == "reduce-window" or axis == NO_AXIS:
        return axis
    kept = [each for each in range(len(dims)) if each not in reduced]
    return kept[min(axis, len(kept) - 1)] if kept else NO_AXIS


def stride_of(node: Node, axis: int) -> int:
    """The distance in memory, in elements, between neighbours along an axis."""
    shape = next(node.shape.leaves())
    return math.prod(shape.dims[each] for each in shape.minor_to_major[: shape.minor_to_major.index(axis)])
