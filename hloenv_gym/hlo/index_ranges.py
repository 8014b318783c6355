"""Find out which integers are used as indices, and how large those may be."""

from collections import defaultdict
from collections.abc import Iterator

from hloenv_gym.hlo.ir import Instruction, Module

# A computation's name, an instruction's name, and a position inside its nested tuples.
_Place = tuple[str, str, tuple[int, ...]]


def index_ranges(module: Module) -> dict[int, int]:
    """For each entry parameter that reaches an index, the smallest number of positions it indexes."""
    flow = IndexFlow(module)
    ranges = {}
    for number, parameter in enumerate(module.entry.parameters()):
        if (positions := flow.positions(module.entry_name, parameter.name)) is not None:
            ranges[number] = positions
    return ranges


class IndexFlow:
    """Follows integers through arithmetic, tuples, calls and loops to where they index something."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._named = {name: each.by_name() for name, each in module.computations.items()}
        self._users: dict[tuple[str, str], list[tuple[Instruction, int]]] = defaultdict(list)
        self._callers: dict[str, list[tuple[str, Instruction]]] = defaultdict(list)
        for name, computation in module.computations.items():
            for user in computation.instructions:
                for position, operand in enumerate(user.operands):
                    self._users[name, operand].append((user, position))
                if user.opcode in ("call", "fusion", "while", "conditional"):
                    for callee in user.called():
                        self._callers[callee].append((name, user))

    def positions(self, computation: str, name: str) -> int | None:
        """The smallest number of positions that an instruction's value indexes, if it indexes any."""
        if self._named[computation][name].shape.dtype[0] not in "su":
            return None
        return min((limit for limit in self._limits((computation, name, ())) if limit > 1), default=None)

    def _limits(self, start: _Place) -> Iterator[int]:
        places, seen = [start], {start}
        for computation, name, path in places:
            following: list[_Place] = []
            if name == self._module.computations[computation].root:
                following += [(outer, caller.name, path) for outer, caller in self._callers[computation]]
            for user, position in self._users[computation, name]:
                limit = self._limit(computation, user, position)
                if limit is not None:
                    yield limit
                else:
                    following += self._carried(computation, user, position, path)
            places += [place for place in following if place not in seen]
            seen.update(following)

    def _carried(
        self, computation: str, user: Instruction, position: int, path: tuple[int, ...]
    ) -> list[_Place]:
        if user.opcode == "tuple":
            return [(computation, user.name, (position, *path))]
        if user.opcode == "get-tuple-element":
            return [(computation, user.name, path[1:])] if path[:1] == user.ints("index") else []
        if user.opcode in ("call", "fusion", "while", "conditional"):
            callees, number = user.called(), position
            if user.opcode == "conditional":
                callees, number = [callees[position - 1]], 0
            return [
                (name, self._module.computations[name].parameters()[number].name, path) for name in callees
            ]
        return [(computation, user.name, path)] if user.shape.dtype[0] in "su" else []

    def _limit(self, computation: str, user: Instruction, position: int) -> int | None:
        named = self._named[computation]
        dims = named[user.operands[0]].shape.dims
        if user.opcode == "gather" and position == 1:
            sizes = user.ints("slice_sizes")
            return min((dims[axis] - sizes[axis] + 1 for axis in user.ints("start_index_map")), default=1)
        if user.opcode == "scatter" and position == len(user.operands) // 2:
            return min((dims[axis] for axis in user.ints("scatter_dims_to_operand_dims")), default=1)
        if user.opcode == "dynamic-slice" and 1 <= position <= len(dims):
            return dims[position - 1] - user.shape.dims[position - 1] + 1
        if user.opcode == "dynamic-update-slice" and 2 <= position < len(dims) + 2:
            return dims[position - 2] - named[user.operands[1]].shape.dims[position - 2] + 1
        if user.opcode == "conditional" and position == 0:
            return len(user.called())
        if user.opcode == "compare":  # a one-hot encoding
            other = named[user.operands[1 - position]]
            while other.opcode in ("broadcast", "reshape", "convert"):
                other = named[other.operands[0]]
            if other.opcode == "iota":
                return other.shape.dims[other.ints("iota_dimension")[0]]
        return None
