"""From a region to its image and its kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hloenv_gym.native.loops.ir import Kernel
from hloenv_gym.native.machine.code import Code, Linked
from hloenv_gym.native.machine.image import Image
from hloenv_gym.native.nests.kernels import Written, write_kernels
from hloenv_gym.native.nests.straight import straight_loops
from hloenv_gym.native.nests.tile_shapes import Registers
from hloenv_gym.native.region import Region
from hloenv_gym.native.schedule.memory import Block
from hloenv_gym.native.schedule.steps import Call, all_steps
from hloenv_gym.native.schedule.threads import MOST_PARTS


class Assembly(NamedTuple):
    image: Image
    kernels: dict[str, Kernel]  # by name
    put_off: dict[int, Kernel]  # by their place among the words, which holds 0


def assemble(region: Region, registers: Registers, name_of: Callable[[Kernel], str]) -> Assembly:
    schedule, entry = region.schedule(), region.module.entry
    calls, memory = schedule.calls(), schedule.memory
    written: dict[Any, Written] = dict(zip(calls, write_kernels(calls, region.module, registers)))
    loops = dict(straight_loops(schedule.timeline.steps, memory, written))
    # The nests of a straight loop need code of their own only to be counted.
    put_off = {step: written[step].kernel for step in all_steps(loops) if isinstance(step, Call)}
    written |= loops
    names = {step: name_of(each.kernel) for step, each in written.items() if step not in put_off}
    linked = {
        step: Linked(names.get(step, 0), number, each.arrays)
        for number, (step, each) in enumerate(written.items())
    }
    results = [(each.dtype, each.dims) for each in entry.by_name()[entry.root].shape.parts]
    slots = _Slots(len(entry.parameters()), len(results), memory.blocks())
    code = Code(linked, slots.new)
    image = Image(
        code.words(schedule.timeline.steps, memory, slots.of_block),
        slots.initial,
        slots.relative,
        len(entry.parameters()),
        results,
        memory.aliases,
        {slot: block.bytes for block, slot in slots.of_block.items() if not block.owner},
        memory.scratch_bytes,
        min(region.threads, MOST_PARTS),
        len(calls),
        code.short_jobs,
    )
    kernels = {name: written[step].kernel for step, name in names.items()}
    return Assembly(image, kernels, {code.places[call]: kernel for call, kernel in put_off.items()})


class _Slots:
    """Arguments, results and the scratch come first, then what lies in the scratch, and then tables."""

    def __init__(self, arguments: int, results: int, blocks: list[Block]) -> None:
        self.initial: list[int | np.ndarray] = [0] * (arguments + results + 1)
        self.of_block: dict[Block, int] = {}
        for block in blocks:
            if not block.owner:
                self.of_block[block] = self.new(block.offset)
            elif block.owner.op != "table":
                self.of_block[block] = block.owner.attrs + arguments * (block.owner.op == "output")
        self.relative = len(self.initial)
        for block in blocks:
            if block.owner and block.owner.op == "table":
                table = np.array(block.owner.attrs.transpose(block.owner.order), order="C")
                self.of_block[block] = self.new(table)

    def new(self, initial: int | np.ndarray) -> int:
        self.initial.append(initial)
        return len(self.initial) - 1
