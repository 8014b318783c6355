"""Reductions in two stages: a reduce-window over blocks, then a reduce over the blocks' results."""

import math

from hloenv_gym.fusion.graph import Graph, Node
from hloenv_gym.fusion.indexing import NO_AXIS, UNROLLED, window
from hloenv_gym.fusion.partition import Kind
from hloenv_gym.hlo.ir import Instruction
from hloenv_gym.hlo.shapes import array_shape

_SHORTEST = 64
_BLOCK = 1024
_ROWS = 8
# LLVM keeps several partial sums only along one axis. Over more it adds term by term, and 1,024 terms
# lose ten times as many digits as in XLA's library, which a normalisation's variance then magnifies.
LONGEST_SUM_OVER_AXES = 512


def is_long_sum_over_axes(graph: Graph, node: Node) -> bool:
    """One that XLA itself keeps as a loop does not count: there a loop is as precise as the reference."""
    if node.opcode != "reduce" or node.reducer != "add" or not (node.shape.is_float and node.in_xla_library):
        return False
    return node.fanout[0] > LONGEST_SUM_OVER_AXES and len(_reduced_lengths(graph, node)) > 1


def _reduced_lengths(graph: Graph, node: Node) -> list[int]:
    """From the axis that is closest in memory."""
    shape, reduced = graph.operand(node).shape, node.op.ints("dimensions")
    return [shape.dims[axis] for axis in shape.minor_to_major if axis in reduced and shape.dims[axis] > 1]


def split_kinds(graph: Graph, node: Node) -> tuple[Kind, ...]:
    if node.opcode != "reduce" or node.fanout[0] < _SHORTEST or not _start_may_repeat(graph, node):
        return ()
    kinds = (Kind.SPLIT,) if node.fanout[0] >= 4 * _BLOCK or is_long_sum_over_axes(graph, node) else ()
    reduces_minor = graph.operand(node).shape.minor_axis in node.op.ints("dimensions")
    return kinds if reduces_minor else (*kinds, Kind.SPLIT_ROWS)


def _start_may_repeat(graph: Graph, node: Node) -> bool:
    """Each block begins at the initial value, and is padded with it."""
    if node.reducer in ("maximum", "minimum", "and", "or"):
        return True
    start = graph.operand(node, 1) if node.reducer == "add" else None
    return start is not None and start.opcode == "constant" and start.op.literal in ("0", "-0", "(0, 0)")


def block(graph: Graph, node: Node, kind: Kind) -> list[int]:
    """The first stage's window, which fills up from the reduced axis that is closest in memory."""
    shape = graph.operand(node).shape
    reduced = node.op.ints("dimensions")
    sizes, room = [1] * len(shape.dims), _BLOCK if kind is Kind.SPLIT else _ROWS
    if kind is Kind.SPLIT and is_long_sum_over_axes(graph, node):  # so that neither stage is long
        room = min(room, max(math.isqrt(round(node.fanout[0])), _reduced_lengths(graph, node)[0]))
    for axis in shape.minor_to_major:
        if axis in reduced and room > 1:
            length = shape.dims[axis]
            # A divisor needs no padding, and so no bounds check in the loop.
            divisors = (size for size in range(min(room, length), room // 2, -1) if length % size == 0)
            sizes[axis] = next(divisors, min(room, length))
            room //= sizes[axis]
    return sizes


def first_stage_axis(graph: Graph, node: Node, kind: Kind) -> int:
    sizes = block(graph, node, kind)
    if math.prod(sizes) > UNROLLED:
        return max(range(len(sizes)), key=lambda axis: (sizes[axis] > 4, axis))
    minor = graph.operand(node).shape.minor_axis
    return NO_AXIS if minor is None else minor


def first_stage(graph: Graph, node: Node, kind: Kind) -> Instruction:
    shape = graph.operand(node).shape
    sizes = block(graph, node, kind)
    blocks = [-(-length // size) for length, size in zip(shape.dims, sizes)]
    size = "x".join(map(str, sizes))
    padding = [count * size - length for count, size, length in zip(blocks, sizes, shape.dims)]
    pad = " pad=" + "x".join(f"0_{each}" for each in padding) if any(padding) else ""  # as XLA prints it
    return Instruction(
        f"{node.op.name}_blocks",
        array_shape(node.shape.dtype, blocks, shape.minor_to_major),
        "reduce-window",
        list(node.op.operands),
        {"window": f"{{size={size} stride={size}{pad}}}", "to_apply": node.op.attrs["to_apply"]},
    )


def is_xla_stage(graph: Graph, node: Node) -> bool:
    """Whether XLA made this reduce-window by splitting a reduction. Fusing it undoes the split."""
    while node.opcode == "reduce-window" and node.reducer and len(node.users) == 1 and not node.is_output:
        user = graph.nodes[node.users[0]]
        if user.reducer != node.reducer or user.operands != (node.id, node.operands[1]):
            return False
        if not (_tiles_its_operand(graph, node) and _start_may_repeat(graph, node)):
            return False
        last = user
        while last.opcode == "reduce-window" and len(last.users) == 1:
            last = graph.nodes[last.users[0]]
        if last.opcode != "reduce" or not all(
            size == 1 or axis in last.op.ints("dimensions") for axis, size in enumerate(window(node))
        ):
            return False
        if user is last:
            return True
        node = user
    return False


def _tiles_its_operand(graph: Graph, node: Node) -> bool:
    """Whether every element falls into exactly one window."""
    text = node.op.attrs.get("window", "")
    sizes, dims = window(node), graph.operand(node).shape.dims
    if "dilate" in text or "-" in text or window(node, "stride") != sizes:
        return False
    pads = text.partition("pad=")[2].rstrip("}").split("x") if "pad=" in text else ["0_0"] * len(sizes)
    padded = [length + sum(map(int, pad.split("_"))) for length, pad in zip(dims, pads)]
    whole = all(total == size * count for total, size, count in zip(padded, sizes, node.shape.dims))
    return whole and all(size > 1 or total == length for size, total, length in zip(sizes, padded, dims))
