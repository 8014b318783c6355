"""Rewrites that tidy a module. They are our own, since jaxlib cannot run one of XLA's passes alone."""

from collections.abc import Callable
from dataclasses import replace

from hloenv_gym.hlo.hashing import Hasher
from hloenv_gym.hlo.ir import NAME, Computation, Instruction, Module, post_order

_EFFECTS = frozenset(
    {"rng", "rng-get-and-update-state", "infeed", "outfeed", "send", "send-done", "recv", "recv-done"}
)


def remove_dead_code(module: Module) -> Module:
    has_effect = _effects(module)

    def live(computation: Computation) -> Computation:
        named = computation.by_name()
        needed = [name for name, each in named.items() if each.opcode == "parameter" or has_effect(each)]
        kept = set(post_order([computation.root, *needed], lambda name: _waits_for(named[name])))
        return replace(computation, instructions=[each for name, each in named.items() if name in kept])

    return replace(module, computations={each.name: live(each) for each in module.reachable()})


def merge_duplicates(module: Module, *, only_in_fusions: bool) -> Module:
    has_effect, hasher = _effects(module), Hasher(module)
    fused = {each.attrs["calls"] for each in module.instructions() if each.opcode == "fusion"}
    computations = {}
    for computation in module.reachable():
        hasher.computation(computation.name)  # callees first, so that hashing never recurses deeply
        if only_in_fusions and computation.name not in fused:
            computations[computation.name] = computation
            continue
        ordered = {name for each in computation.instructions for name in _control_edges(each)}
        first: dict[tuple[str, ...], Instruction] = {}
        names: dict[str, str] = {}
        for each in computation.instructions:
            operands = [names[operand] for operand in each.operands]
            is_unique = has_effect(each) or each.name in ordered or "control-predecessors" in each.attrs
            key = (each.name,) if is_unique else ("", hasher.operation(each), *operands)
            names[each.name] = first.setdefault(key, replace(each, operands=operands)).name
        computations[computation.name] = Computation(
            computation.name, list(first.values()), names[computation.root]
        )
    return replace(module, computations=computations)


def _effects(module: Module) -> Callable[[Instruction], bool]:
    """A test for whether an instruction, or something it calls, does more than give its result."""
    affected: set[str] = set()

    def has_effect(instruction: Instruction) -> bool:
        return (
            instruction.opcode in _EFFECTS
            or instruction.attrs.get("custom_call_has_side_effect") == "true"
            or not affected.isdisjoint(instruction.called())
        )

    for computation in module.reachable():
        if any(map(has_effect, computation.instructions)):
            affected.add(computation.name)
    return has_effect


def _control_edges(instruction: Instruction) -> list[str]:
    return NAME.findall(instruction.attrs.get("control-predecessors", ""))


def _waits_for(instruction: Instruction) -> list[str]:
    return instruction.operands + _control_edges(instruction)
