"""Open calls up, so that a subgraph can cross the borders of the functions that a program was written in."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from hloenv_gym.errors import Unsupported
from hloenv_gym.hlo.ir import CONTROL_FLOW, Computation, Instruction, Module

MOST_INLINED = 5_000_000  # instructions; calls that nest can multiply a module's size without bound


def inline(module: Module, opcodes: Collection[str] = ("call",)) -> Module:
    """Replace each instruction of these opcodes by its body, and each element of a known tuple by itself."""
    sizes: dict[str, int] = {}
    for computation in module.reachable():
        sizes[computation.name] = sum(
            sizes[each.called()[0]] if each.opcode in opcodes else 1 for each in computation.instructions
        )
    if max(sizes.values()) > MOST_INLINED:
        raise Unsupported(f"with its calls opened, {module.name} has over {MOST_INLINED:,} instructions")
    result = replace(module, computations=dict(module.computations))
    pending = [module.entry_name]
    seen = set(pending)
    for name in pending:
        opened = result.computations[name] = _inlined(module, module.computations[name], opcodes)
        callees = [c for each in opened.instructions if each.opcode in CONTROL_FLOW for c in each.called()]
        pending += [callee for callee in dict.fromkeys(callees) if callee not in seen]
        seen.update(callees)
    return result


@dataclass
class _Frame:
    """A body that is being copied. Frames stand in for recursion, since calls may nest deeply."""

    body: Computation
    remaining: Iterator[Instruction]
    arguments: list[str] | None  # None for the outermost
    result: str  # the call's name in the frame below
    values: dict[str, str]


def _inlined(module: Module, computation: Computation, opcodes: Collection[str]) -> Computation:
    written: dict[str, Instruction] = {}
    reserved = {each.name for each in computation.instructions}
    outermost = _Frame(computation, iter(computation.instructions), None, "", {})
    frames = [outermost]
    while frames:
        frame = frames[-1]
        instruction = next(frame.remaining, None)
        if instruction is None:
            frames.pop()
            if frames:
                frames[-1].values[frame.result] = frame.values[frame.body.root]
            continue
        operands = [frame.values[operand] for operand in instruction.operands]
        if instruction.opcode in opcodes:
            body = module.computations[instruction.called()[0]]
            frames.append(_Frame(body, iter(body.instructions), operands, instruction.name, {}))
        elif instruction.opcode == "parameter" and frame.arguments is not None:
            frame.values[instruction.name] = frame.arguments[int(instruction.literal or 0)]
        elif instruction.opcode == "get-tuple-element" and written[operands[0]].opcode == "tuple":
            frame.values[instruction.name] = written[operands[0]].operands[instruction.ints("index")[0]]
        else:
            name = instruction.name
            while frame is not outermost and (name in written or name in reserved):
                name = f"{name}_{len(written)}"
            attrs = {key: value for key, value in instruction.attrs.items() if key != "control-predecessors"}
            written[name] = replace(instruction, name=name, operands=operands, attrs=attrs)
            frame.values[instruction.name] = name
    return Computation(computation.name, list(written.values()), outermost.values[computation.root])
