"""The compile route on XLA's CPU back end, whose hook runs after copy insertion."""

from dataclasses import replace
from typing import Any

import jax.extend.backend

from hloenv_gym.hlo.ir import Instruction, Module
from hloenv_gym.hlo.text import parse_module, print_module
from hloenv_gym.xla import hook
from hloenv_gym.xla.backend import Backend
from hloenv_gym.xla.convert import proto_to_text, to_proto
from hloenv_gym.xla.executable import Executable
from hloenv_gym.xla.stand_in import StandIn

_HOISTING = "small-while-loop-hoisting"
_AFTER_FUSION = (
    "cpu-parallel-task-assigner",
    "optimize_input_output_buffer_alias",
    "copy-insertion",
    _HOISTING,
)
_BARRIER_REMOVAL = ("cse_barrier_expander", "optimization-barrier-expander")
# Passes are turned off by name: a list of those to keep would have to name the hook's own pass,
# and on some versions that name changes with every compile.
_UP_TO_FUSION = (
    "SubbytePacker pipeline",
    "HLO passes through layout assignment",
    "hlo normalization",
    "dot-library-passes",
    "reshape-decomposer",
    "fusion",
    "fusion-wrapper",
    "simplification after layout assignment",
    *_BARRIER_REMOVAL,
)


class CpuBackend(Backend):
    def __init__(self) -> None:
        self.client = jax.extend.backend.get_backend("cpu")
        hook.register("cpu")

    def capture(self, text: str, *, barriers: bool) -> tuple[str, list[str]]:
        kept = _BARRIER_REMOVAL if barriers else ()
        fused = self._module_at_hook(text, (*_AFTER_FUSION, *kept))
        if " while(" not in fused:
            return fused, []
        finished = parse_module(self._module_at_hook(text, kept))
        bodies = [
            inner.attrs["body"]
            for call in finished.instructions()
            if "xla_cpu_small_call" in call.attrs.get("frontend_attributes", "") and call.opcode == "call"
            for inner in finished.computations[call.attrs["to_apply"]].instructions
            if inner.opcode == "while"
        ]
        return fused, bodies

    def _compile_unchecked(self, plan: Module) -> Executable:
        stand_in = StandIn(plan)

        def restore(proto: bytes) -> bytes:
            return to_proto(print_module(stand_in.restore(parse_module(proto_to_text(proto)))))

        return self._compile_through(print_module(stand_in.module), (*_UP_TO_FUSION, _HOISTING), restore)

    def _check(self, plan: Module, compiled: Module) -> None:
        super()._check(plan, unwrapped(compiled))

    def _compile(self, program: bytes, options: Any) -> Executable:
        return Executable(self.client.compile_and_load(program, self.client.devices()[:1], options))


def unwrapped(module: Module) -> Module:
    """After the hook, later versions put a fusion around a lone instruction that they have no routine for.

    That is the same kernel, so it is compared as the instruction alone.
    """

    def bare(instruction: Instruction) -> Instruction:
        if instruction.opcode != "fusion" or not instruction.name.startswith("wrapped_"):
            return instruction
        body = module.computations[instruction.attrs["calls"]]
        outside = {each.name: name for each, name in zip(body.parameters(), instruction.operands)}
        inner = [each for each in body.instructions if each.name not in outside]
        if len(inner) != 1 or inner[0].opcode not in ("dot", "convolution"):
            return instruction
        return replace(
            inner[0], name=instruction.name, operands=[outside[name] for name in inner[0].operands]
        )

    changed = {
        each.name: replace(each, instructions=list(map(bare, each.instructions)))
        for each in module.scheduled()
    }
    return replace(module, computations=module.computations | changed)
