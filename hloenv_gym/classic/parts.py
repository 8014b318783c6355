"""One instruction as a module, for timing it alone."""

from collections.abc import Mapping
from dataclasses import replace

from hloenv_gym.errors import InvalidInput
from hloenv_gym.hlo.extract import module_around
from hloenv_gym.hlo.ir import Computation, Instruction, Module
from hloenv_gym.hlo.shapes import Shape, array_shape


def repeated(
    origin: Module, instruction: Instruction, named: Mapping[str, Instruction], times: int
) -> Module:
    """Each repeat has parameters and outputs of its own, or XLA would keep only one."""
    if times < 1:
        raise InvalidInput(f"repeat must be at least 1, not {times}")
    writer = _Writer()
    attrs = {key: value for key, value in instruction.attrs.items() if key not in _DROPPED}
    outputs = []
    bodies: dict[str, Computation] = {}
    for number in range(times):
        if instruction.opcode == "fusion":  # a body belongs to a single fusion
            body = origin.computations[instruction.attrs["calls"]]
            attrs = {**attrs, "calls": f"{body.name}_repeat{number}"}
            bodies[attrs["calls"]] = replace(body, name=attrs["calls"])
        operands = [writer.parameter(named[operand].shape) for operand in instruction.operands]
        outputs += writer.outputs(writer.add(instruction.shape, instruction.opcode, operands, attrs))
    callees = {**origin.computations, **bodies} if bodies else origin.computations
    return module_around(replace(origin, computations=callees), writer.body, outputs)


_DROPPED = ("metadata", "control-predecessors", "sharding")


class _Writer:
    """A module's parameters and outputs are row-major, so other layouts are reached by bitcasts."""

    def __init__(self) -> None:
        self.body: list[Instruction] = []
        self._parameters = 0

    def add(
        self, shape: Shape, opcode: str, operands: list[Instruction], attrs: dict[str, str]
    ) -> Instruction:
        names = [operand.name for operand in operands]
        self.body.append(Instruction(f"{opcode}_{len(self.body)}", shape, opcode, names, attrs))
        return self.body[-1]

    def parameter(self, shape: Shape) -> Instruction:
        if shape.is_tuple:
            return self.add(shape, "tuple", [self.parameter(part) for part in shape.parts], {})
        parameter = self.add(_in_memory_order(shape), "parameter", [], {})
        parameter.literal = str(self._parameters)
        self._parameters += 1
        return self._viewed_as(shape, parameter)

    def outputs(self, value: Instruction) -> list[str]:
        if not value.shape.is_tuple:
            return [self._viewed_as(_in_memory_order(value.shape), value).name]
        return [
            name
            for index, part in enumerate(value.shape.parts)
            for name in self.outputs(self.add(part, "get-tuple-element", [value], {"index": str(index)}))
        ]

    def _viewed_as(self, shape: Shape, value: Instruction) -> Instruction:
        return value if value.shape == shape else self.add(shape, "bitcast", [value], {})


def _in_memory_order(shape: Shape) -> Shape:
    if list(shape.minor_to_major) == sorted(shape.minor_to_major, reverse=True):
        return shape
    return array_shape(shape.dtype, [shape.dims[axis] for axis in reversed(shape.minor_to_major)])
