"""What a program keeps under a small edit, and what to tell its user of the rest."""

import re
from dataclasses import dataclass
from typing import Self

from hloenv_gym.hlo.hashing import digest
from hloenv_gym.hlo.work import Work

_OPERATION = re.compile(r"\b(?:stablehlo|chlo|mhlo)\.(\w+)")
# JAX writes more or fewer of these when two numbers happen to be equal, or a size is 1.
_INCIDENTAL = frozenset(("constant", "broadcast_in_dim", "convert", "reshape"))
_TYPE = re.compile(r"tensor<((?:\d+x)*)(\w+(?:<\w+>)?)")
_SCALAR = re.compile(r"constant dense<([-+.\deE]+)>")
_ARGUMENTS = re.compile(r"func\.func public @main\((.*?)(?:\) ->|\) \{$)", re.M)
_DEVICES = re.compile(r"mhlo\.num_partitions = (\d+)")
_SHARDING = re.compile(r"sdy\.mesh .*|#sdy\.sharding\w*<.*?\]>|\w+_shardings=\[.*?>\]")
_MOST_NUMBERS, _MOST_TOLD = 500, 3
_SLIGHT_SHARE = 0.1


@dataclass(frozen=True)
class Outline:
    structure: str  # a hash of the operations and their types, with no size, constant or name
    operations: int
    arguments: str  # their types, such as "f32[512,3] i32[]"
    sizes: str  # a hash of every type
    numbers: str  # the distinct scalar constants, in order
    devices: int = 1
    shardings: str = ""  # a hash, on several devices
    work: float = 0.0  # as `Work` counts it
    has_open_loops: bool = False  # whose length depends on values, with more than a slight share of the work

    @classmethod
    def of(cls, stablehlo: str) -> Self:
        names = [name for name in _OPERATION.findall(stablehlo) if name not in _INCIDENTAL]
        types = sorted(set(_TYPE.findall(stablehlo)))
        floats = sorted({dtype for _, dtype in types if not dtype.startswith(("i", "ui"))})
        signature = _ARGUMENTS.search(stablehlo)
        arguments = _TYPE.findall(signature[1] if signature else "")
        scalars = list(dict.fromkeys(_SCALAR.findall(stablehlo)))[:_MOST_NUMBERS]
        devices = int(found[1]) if (found := _DEVICES.search(stablehlo)) else 1
        work = Work.of(stablehlo)
        return cls(
            digest(" ".join(names + floats))[:8],
            len(names),
            " ".join(f"{dtype}[{dims[:-1].replace('x', ',')}]" for dims, dtype in arguments),
            digest(repr(types)),
            " ".join(dict.fromkeys(map(_plainly, scalars))),
            devices,
            digest(repr(_SHARDING.findall(stablehlo))) if devices > 1 else "",
            work.elements,
            work.open > _SLIGHT_SHARE * work.elements,
        )

    def changes_since(self, earlier: Self) -> str:
        """For a program that is known to be another."""
        if self.devices != earlier.devices:
            return f"its number of devices went from {earlier.devices} to {self.devices}"
        if self.structure != earlier.structure:
            return "its code changed"
        if self.shardings != earlier.shardings:
            return "its sharding changed"
        pairs = dict.fromkeys(zip(earlier.arguments.split(), self.arguments.split()))
        if changed := [f"{then} became {now}" for then, now in pairs if then != now]:
            return ", ".join(changed[:_MOST_TOLD])
        gone, new = self.other_numbers(earlier)
        if gone and len(gone) == len(new):
            return ", ".join([f"{then} became {now}" for then, now in zip(gone, new)][:_MOST_TOLD])
        return (
            "a constant or an inner name changed" if self.sizes == earlier.sizes else "a size in it changed"
        )

    def other_numbers(self, earlier: Self) -> tuple[list[str], list[str]]:
        """Those that are gone, and those that are new."""
        before, after = earlier.numbers.split(), self.numbers.split()
        return [each for each in before if each not in after], [each for each in after if each not in before]


def _plainly(number: str) -> str:
    return number if number.lstrip("-").isdecimal() else f"{float(number):.7g}"
