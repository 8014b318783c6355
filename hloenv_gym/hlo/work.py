"""How much a StableHLO program computes, as far as its text tells. It serves to compare like programs."""

import functools
import math
import re
from typing import NamedTuple

_NAME = r'@("[^"]*"|[\w.$-]+)\('
_FUNCTION, _CALL = re.compile(rf"\w+ {_NAME}"), re.compile(rf"\bcall {_NAME}")
_DIMENSIONS = re.compile(r"tensor<((?:\d+x)*)")
_COUNTED = re.compile(r"\s*(%\w+) = \S+constant dense<(\d+)>.*\n.*compare +LT, %iterArg\w*, \1,.*\n.*return")
# These name a whole array, and touch a part of it or nothing.
_PARTIAL = re.compile(r"\.(?:dynamic_slice|dynamic_update_slice|gather|while|return)\b|\bcall\b")
_LAUNCH = 1000  # elements that take as long as an operation on none


class Work(NamedTuple):
    elements: float  # over all operations and trips
    open: float  # of those, in loops whose length depends on values. These count as one trip

    @classmethod
    def of(cls, stablehlo: str) -> "Work":
        parts = stablehlo.split("func.func ")[1:]
        bodies = {found[1]: each.splitlines()[1:] for each in parts if (found := _FUNCTION.match(each))}

        @functools.cache
        def of_function(name: str) -> Work:
            lines, elements, in_open = bodies.get(name, []), 0.0, 0.0
            loops: list[tuple[str, int | None]] = []  # the line that ends each, and its trips
            for number, line in enumerate(lines):
                if line.strip() == "cond {":
                    counted = _COUNTED.match("\n".join(lines[number + 1 : number + 4]))
                    loops.append((line.replace("cond {", "}"), int(counted[2]) if counted else None))
                elif loops and line == loops[-1][0]:
                    loops.pop()
                elif " = " in line:
                    once = of_function(call[1]) if (call := _CALL.search(line)) else Work(_elements(line), 0)
                    times = math.prod(1 if trips is None else trips for _, trips in loops)
                    elements += times * once.elements
                    in_open += times * (once.elements if any(n is None for _, n in loops) else once.open)
            return Work(elements, in_open)

        return of_function("main")


def _elements(line: str) -> float:
    sizes = [math.prod(map(int, each.split("x")[:-1])) for each in _DIMENSIONS.findall(line)]
    return _LAUNCH + (0 if _PARTIAL.search(line) else max(sizes, default=0))
