"""A module as arrays, for a graph network. docs/hloenv.md gives the meaning of each."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hloenv_gym.classic.attributes import DTYPE_NUMBERS, OPCODE_NUMBERS, OPCODES, attribute_counts, attributes
from hloenv_gym.classic.stage import Stage
from hloenv_gym.classic.view import ALTERNATIVE, view
from hloenv_gym.hlo.ir import Instruction
from hloenv_gym.hlo.shapes import Shape

_RANK = 8  # values for each edge in `dims`, `layouts` and `lehmercodes`
OUTSIDE, INSIDE, ACROSS = range(3)  # an edge's type: where it lies with regard to fusions


@dataclass(frozen=True)
class NodeFeatures:
    uids: np.ndarray
    names: list[str]
    gids: np.ndarray
    fused_comp_ids: np.ndarray
    num_users: np.ndarray
    num_operands: np.ndarray
    opcodes: np.ndarray
    opcode_attrs: np.ndarray
    num_opcode_attrs: np.ndarray
    is_alternative: np.ndarray
    is_in_fusion: np.ndarray
    in_tensor_sizes: np.ndarray
    out_tensor_sizes: np.ndarray
    has_max_in_tensor: np.ndarray
    has_max_out_tensor: np.ndarray
    normalized_num_group_inst: np.ndarray


@dataclass(frozen=True)
class EdgeFeatures:
    uids: np.ndarray
    srcs: np.ndarray
    dsts: np.ndarray
    dims: np.ndarray
    layouts: np.ndarray
    lehmercodes: np.ndarray
    types: np.ndarray
    dtypes: np.ndarray

    def get_tensor_size(self, index: int) -> int:
        return abs(math.prod(self.dims.reshape(-1, _RANK)[index].tolist()))


class HloGraph:
    """A node's uid is its index. Features are computed when they are first read."""

    opcode_names = OPCODES

    def __init__(self, stage: Stage, inline_fusions: bool) -> None:
        self._stage = stage
        module = view(stage)
        computations = module.reachable()[::-1]
        self._nodes: list[Instruction] = [each for c in computations for each in c.instructions]
        self._group_sizes = np.array([len(computation.instructions) for computation in computations])
        self._gids = np.repeat(np.arange(len(computations)), self._group_sizes)
        gid_of = {computation.name: gid for gid, computation in enumerate(computations)}
        gids = self._gids.tolist()
        uids = {(gid, each.name): uid for uid, (gid, each) in enumerate(zip(gids, self._nodes))}
        operands = [[uids[gid, name] for name in each.operands] for gid, each in zip(gids, self._nodes)]
        self._bodies = np.zeros(len(self._nodes), np.int64)
        for uid, each in enumerate(self._nodes):
            if each.opcode == "fusion":
                gid = self._bodies[uid] = gid_of[each.attrs["calls"]]
                if inline_fusions:
                    for parameter, operand in zip(computations[gid].parameters(), operands[uid]):
                        operands[uids[gid, parameter.name]] = [operand]
                    operands[uid] = [uids[gid, computations[gid].root]]
        self._is_in_fusion = np.isin(self._gids, self._bodies[self._bodies > 0])
        operands = [list(dict.fromkeys(each)) for each in operands]
        users: list[list[int]] = [[] for _ in operands]
        for uid, read in enumerate(operands):
            for operand in read:
                users[operand].append(uid)
        self.in_edge_offsets, self.in_edge_indices = _compressed(operands)
        self.out_edge_offsets, self.out_edge_indices = _compressed(users)
        offered = {int(e.literal or 0): uid for uid, e in enumerate(self._nodes) if e.opcode == ALTERNATIVE}
        self.alternative_indices = np.array([offered[number] for number in sorted(offered)], np.int32)
        self.alternative_choices = [offer.choices for offer in stage.offers]  # what each operand stands for

    def hash(self) -> int:
        return self._stage.hash

    @functools.cached_property
    def opcode_attr_counts(self) -> np.ndarray:
        return np.array([attribute_counts(opcode) for opcode in OPCODES], np.int32).ravel()

    @functools.cached_property
    def node_features(self) -> NodeFeatures:
        nodes = self._nodes
        opcodes = np.array([OPCODE_NUMBERS.get(each.opcode, 0) for each in nodes], np.int32)
        num_users, num_operands = np.diff(self.out_edge_offsets), np.diff(self.in_edge_offsets)
        sizes = np.array([math.prod(each.shape.dims) for each in nodes], np.int64)
        in_sizes = np.diff(
            np.concatenate([[0], np.cumsum(sizes[self.in_edge_indices])])[self.in_edge_offsets]
        )
        out_sizes = sizes * num_users
        return NodeFeatures(
            uids=np.arange(len(nodes), dtype=np.int32),
            names=[each.name for each in nodes],
            gids=self._gids,
            fused_comp_ids=self._bodies,
            num_users=num_users.astype(np.int32),
            num_operands=num_operands.astype(np.int32),
            opcodes=opcodes,
            opcode_attrs=np.array([value for each in nodes for value in attributes(each)], np.int64),
            num_opcode_attrs=self.opcode_attr_counts.reshape(-1, 2)[opcodes].ravel(),
            is_alternative=(opcodes == OPCODE_NUMBERS[ALTERNATIVE]).astype(np.uint8),
            is_in_fusion=self._is_in_fusion.astype(np.uint8),
            in_tensor_sizes=in_sizes,
            out_tensor_sizes=out_sizes,
            has_max_in_tensor=(in_sizes == in_sizes.max()).astype(np.uint8),
            has_max_out_tensor=(out_sizes == out_sizes.max()).astype(np.uint8),
            normalized_num_group_inst=((self._gids > 0) / self._group_sizes[self._gids]).astype(np.float32),
        )

    @functools.cached_property
    def in_edge_features(self) -> EdgeFeatures:
        return self._edges(self.in_edge_indices, _owners(self.in_edge_offsets))

    @functools.cached_property
    def out_edge_features(self) -> EdgeFeatures:
        return self._edges(_owners(self.out_edge_offsets), self.out_edge_indices)

    def _edges(self, sources: np.ndarray, targets: np.ndarray) -> EdgeFeatures:
        shapes = np.array([_shape_rows(each.shape) for each in self._nodes], np.int64)[sources]
        dtypes = np.array([DTYPE_NUMBERS.get(each.shape.dtype, 0) for each in self._nodes], np.int32)
        within = np.where(self._is_in_fusion[sources], INSIDE, OUTSIDE)
        return EdgeFeatures(
            uids=sources << 32 | targets,
            srcs=sources.astype(np.int32),
            dsts=targets.astype(np.int32),
            dims=shapes[:, 0].ravel(),
            layouts=shapes[:, 1].ravel(),
            lehmercodes=shapes[:, 2].ravel(),
            types=np.where(self._gids[sources] == self._gids[targets], within, ACROSS).astype(np.uint8),
            dtypes=dtypes[sources],
        )


def _compressed(neighbours: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.cumsum([0, *map(len, neighbours)], dtype=np.int64)
    return offsets, np.array([each for row in neighbours for each in row], np.int64)


def _owners(offsets: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


@functools.lru_cache(maxsize=4096)
def _shape_rows(shape: Shape) -> list[list[int]]:
    order = shape.minor_to_major
    lehmer = [sum(earlier > axis for earlier in order[:place]) for place, axis in enumerate(order)]
    return [[*row, *[filler] * _RANK][:_RANK] for row, filler in ((shape.dims, -1), (order, -1), (lehmer, 0))]
