"""Which instructions of a module are one value under several names, as StableHLO sees it.

There a loop or a branch reads what it does not change straight from outside. A value that was passed in
twice therefore comes back once, and XLA then drops the repeated operands of each fusion.
"""

from hloenv_gym.hlo.ir import Instruction, Module

# An instruction, by its computation's name and its own, and a position inside its nested tuples.
Value = tuple[str, str, tuple[int, ...]]


class Aliases:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._named = {each.name: each.by_name() for each in module.scheduled()}
        self._callers = {
            callee: (name, instruction, position)
            for name, instructions in self._named.items()
            for instruction in instructions.values()
            if instruction.opcode in ("while", "conditional")
            for position, callee in enumerate(instruction.called())
        }

    def origin(self, computation: str, name: str) -> Value:
        value = self._local_origin((computation, name, ()))
        while value[0] in self._callers and self._named[value[0]][value[1]].opcode == "parameter":
            outer, caller, position = self._callers[value[0]]
            if caller.opcode == "while" and not self._is_invariant(caller, value[2]):
                break
            operand = caller.operands[position + 1 if caller.opcode == "conditional" else 0]
            value = self._local_origin((outer, operand, value[2]))
        return value

    def _local_origin(self, value: Value) -> Value:
        computation, name, path = value
        while True:
            instruction = self._named[computation][name]
            if instruction.opcode == "get-tuple-element":
                name, path = instruction.operands[0], (*instruction.ints("index"), *path)
            elif instruction.opcode == "tuple" and path:
                name, path = instruction.operands[path[0]], path[1:]
            elif instruction.opcode == "while" and self._is_invariant(instruction, path):
                name = instruction.operands[0]
            else:
                return computation, name, path

    def _is_invariant(self, loop: Instruction, path: tuple[int, ...]) -> bool:
        body = self._module.computations[loop.attrs["body"]]
        _, name, found = self._local_origin((body.name, body.root, path))
        return self._named[body.name][name].opcode == "parameter" and found == path
