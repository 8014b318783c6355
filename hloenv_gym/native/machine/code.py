"""A region's steps as the words that `runtime.ll` interprets."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hloenv_gym.native.graph.nodes import Node
from hloenv_gym.native.machine.image import Place, Word
from hloenv_gym.native.schedule.memory import Block, Memory
from hloenv_gym.native.schedule.steps import Branch, Call, Loop, Move, Step
from hloenv_gym.native.schedule.threads import cycles

_Kind = enum.IntEnum("_Kind", "END CALL COPY SWAP SETTLE JUMP TEST CHOOSE ROWS STRAIGHT SHORT", start=0)
_SHORT_JOB = 100_000  # cycles, which threads that are far apart do not gain from sharing


class Linked(NamedTuple):
    name: str | int  # 0 for a kernel that has no code yet
    counter: int
    arrays: list[Node]


@dataclass(frozen=True)
class _Table:
    """The slots of the region, or of one run in blocks."""

    memory: Memory
    slots: Mapping[Block, int]
    new_slot: Callable[[int], int]  # given what it holds at first

    def __call__(self, node: Node) -> int:
        return self.slots[self.memory.block(node)]


class Code:
    def __init__(self, kernels: Mapping[Call | Loop, Linked], new_slot: Callable[[int], int]) -> None:
        self._kernels, self._new_slot = kernels, new_slot
        self._words: list[Word] = []
        self.short_jobs = 0.0  # in one call
        self.places: dict[Call, int] = {}  # of each kernel's address among the words

    def words(self, steps: Sequence[Step], memory: Memory, slots: Mapping[Block, int]) -> list[Word]:
        self._write(steps, _Table(memory, slots, self._new_slot))
        self._step(_Kind.END)
        return self._words

    def _step(self, kind: int, *operands: Word) -> int:
        """Returns the place of its first operand."""
        self._words += [kind, len(operands) + 2, *operands]
        return len(self._words) - len(operands)

    def _kind_of(self, call: Call) -> int:
        is_short = call.nest.parts > 1 and cycles(call.nest) < _SHORT_JOB
        self.short_jobs += call.nest.scope.runs * is_short
        return _Kind.SHORT if is_short else _Kind.CALL

    def _write(self, steps: Sequence[Step], slot: _Table) -> None:
        for step in steps:
            if isinstance(step, Call) and step.nest.lead.op == "slices":
                self._write_slices(step, slot)
            elif isinstance(step, Call):
                name, counter, arrays = self._kernels[step]
                self.places[step] = self._step(
                    self._kind_of(step), name, step.nest.parts, counter, *map(slot, arrays)
                )
            elif isinstance(step, Move):
                self._write_move(step, slot)
            elif isinstance(step, Loop):
                self._write_loop(step, slot)
            else:
                self._write_branch(step, slot)

    def _write_move(self, move: Move, slot: _Table) -> None:
        ends = move.target, move.source
        if slot(move.target) == slot(move.source):
            return
        rows = max(each.rows_before(each.window[0]) if each.window else 1 for each in ends)
        size = move.source.bytes // rows
        if rows == 1:
            self._step(_Kind.COPY, *map(slot, ends), size)
        else:
            steps = (size * each.window[1] if each.window else size for each in ends)
            self._step(_Kind.ROWS, *map(slot, ends), size, rows, *steps)

    def _write_slices(self, call: Call, outer: _Table) -> None:
        slices, parts, zero = call.nest.lead.attrs, call.nest.parts, self._new_slot(0)
        entries: list[tuple[int, int, int, int]] = []

        def new_slot(base: int, offset: int = 0, by_block: int = 0, by_copy: int = 0) -> int:
            entries.append((base, offset, by_block, by_copy))
            return len(entries) - 1

        def slot_of(block: Block) -> int:
            if not block.owner:
                return new_slot(outer(call.scratch[0]), block.offset, by_copy=slices.copy_bytes)
            windows = slices.parameters if block.owner.op == "parameter" else slices.outputs
            array, step = windows[block.owner.attrs]
            return new_slot(outer(array), by_block=step)

        slots = {block: slot_of(block) for block in slices.memory.blocks()}
        over = self._step(_Kind.JUMP, 0)
        self._write(slices.timeline.steps, _Table(slices.memory, slots, lambda first: new_slot(zero, first)))
        self._step(_Kind.END)
        self._words[over] = len(self._words)
        facts = Place.HEADER, over + 1, slices.blocks, parts, slices.copies < parts, len(entries)
        words = [word for each in entries for word in each]
        self._step(self._kind_of(call), Place.SLICES, parts, -1, *facts, *words)

    def _write_loop(self, loop: Loop, slot: _Table) -> None:
        words, swaps = self._words, []
        if linked := self._kernels.get(loop):
            straight = self._step(_Kind.STRAIGHT, linked.name, 1, 0, *map(slot, linked.arrays))
        first = self._step(_Kind.TEST, slot(loop.starts), 0, 0)
        top = len(words)
        self._write(loop.body, slot)
        for move in loop.moves:
            if move in slot.memory.swaps:
                swaps.append((slot(move.target), slot(move.source), move.source.bytes, slot.new_slot(0)))
                self._step(_Kind.SWAP, *swaps[-1])
            else:
                self._write_move(move, slot)
        again = self._step(_Kind.TEST, slot(loop.goes_on), top, 0)
        words[again + 2] = len(words)
        for swap in swaps:
            self._step(_Kind.SETTLE, *swap)
        words[first + 1 : first + 3] = top, len(words)
        if linked:
            words[straight + 2] = len(words)

    def _write_branch(self, branch: Branch, slot: _Table) -> None:
        words, exits = self._words, []
        choice = self._step(_Kind.CHOOSE, slot(branch.chosen), *[0] * len(branch.branches))
        for number, steps in enumerate(branch.branches):
            words[choice + 1 + number] = len(words)
            self._write(steps, slot)
            exits.append(self._step(_Kind.JUMP, 0))
        for place in exits:
            words[place] = len(words)
