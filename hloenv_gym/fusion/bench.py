"""A module made only to time some kernels, so that a search compiles nothing that it has timed before."""

from collections.abc import Sequence
from dataclasses import replace

from hloenv_gym.fusion.emit import KernelWriter
from hloenv_gym.fusion.graph import Graph
from hloenv_gym.fusion.kernel import Kernel
from hloenv_gym.hlo.ir import Computation, Instruction, Module
from hloenv_gym.hlo.shapes import Shape, array_shape, tuple_shape

Unit = tuple[Sequence[Kernel], Sequence[int]]  # the parts of one kernel, and its outputs


def bench_module(graph: Graph, units: Sequence[Unit]) -> tuple[Module, list[list[str]]]:
    """A module that runs unrelated kernels once each on parameters, and each one's instruction names."""
    writer = KernelWriter(graph)
    inputs = [graph.nodes[each] for kernels, _ in units for kernel in kernels for each in kernel.inputs]
    shapes = {node.op.name: node.shape for node in inputs}
    body: list[Instruction] = []
    parameters: dict[str, str] = {}

    def parameter(name: str) -> str:
        if name not in parameters:
            number = len(parameters)
            body.append(
                Instruction(f"input{number}", _as_stored(shapes[name]), "parameter", literal=str(number))
            )
            parameters[name] = viewed(body[-1], shapes[name]).name
        return parameters[name]

    def viewed(source: Instruction, shape: Shape) -> Instruction:
        """An entry's parameters and results are row-major, so other layouts go through a free bitcast."""
        if shape == source.shape:
            return source
        body.append(Instruction(f"{source.name}_view", shape, "bitcast", [source.name]))
        return body[-1]

    names, results = [], []
    for number, (kernels, outputs) in enumerate(units):
        written = [each for each in writer.write(kernels, outputs) if each.opcode != "get-tuple-element"]
        renamed = {each.name: f"unit{number}_{part}" for part, each in enumerate(written)}
        for each in written:
            operands = [renamed.get(name) or parameter(name) for name in each.operands]
            body.append(replace(each, name=renamed[each.name], operands=operands))
        names.append(list(renamed.values()))
        last = body[-1]
        parts = [
            Instruction(
                f"{last.name}_{index}", shape, "get-tuple-element", [last.name], {"index": str(index)}
            )
            for index, shape in enumerate(last.shape.parts)
        ]
        body += parts
        results += [viewed(each, _as_stored(each.shape)) for each in parts or [last]]
    root = Instruction("results", tuple_shape(r.shape for r in results), "tuple", [r.name for r in results])
    writer.computations["bench"] = Computation("bench", [*body, root], root.name)
    return Module("bench", {}, writer.computations, "bench"), names


def _as_stored(shape: Shape) -> Shape:
    return array_shape(shape.dtype, [shape.dims[axis] for axis in reversed(shape.minor_to_major)])
