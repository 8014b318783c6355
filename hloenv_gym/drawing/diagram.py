"""What to draw, and how it looks, before anything has a position."""

from dataclasses import dataclass, field
from enum import StrEnum

from hloenv_gym.hlo.shapes import Shape

INK = "#1f2430"
FAINT_INK = "#5d6675"
EDGE = "#a3abb8"
FRAME = "#d5d9e0"
PAPER = "#ffffff"
NEUTRAL = "#eef0f4"
_HEAT = ((255, 251, 235), (254, 217, 142), (251, 154, 70), (238, 96, 62))  # all light enough for dark text


class Mark(StrEnum):
    NONE = "none"
    OFFERED = "offered"  # the instruction or kernel that the alternative on offer is about
    TARGET = "target"  # a kernel that it could be fused into
    DIFFERS = "differs"  # a kernel that the other plan does not have


OUTLINES = {
    Mark.NONE: ("#8b94a3", 1.0),
    Mark.OFFERED: ("#d6191f", 3.5),
    Mark.TARGET: ("#0b62d6", 2.5),
    Mark.DIFFERS: ("#0b62d6", 2.5),
}


@dataclass(frozen=True, slots=True)
class Box:
    key: int
    lines: tuple[str, ...]  # a title, then details
    inputs: tuple[int, ...] = ()  # keys of earlier boxes of the same section; other keys draw no edge
    fill: str = NEUTRAL
    mark: Mark = Mark.NONE


@dataclass
class Section:
    """One computation: the entry, a loop's body, a branch."""

    title: str
    boxes: list[Box] = field(default_factory=list)


Diagram = list[Section]


def heat(share: float) -> str:
    """From pale at 0 to red at 1."""
    position = min(max(share, 0.0), 1.0) * (len(_HEAT) - 1)
    step = min(int(position), len(_HEAT) - 2)
    mixed = (low + (high - low) * (position - step) for low, high in zip(_HEAT[step], _HEAT[step + 1]))
    return "#" + "".join(f"{round(channel):02x}" for channel in mixed)


def shape_label(shape: Shape) -> str:
    if shape.is_tuple:
        return f"tuple of {len(shape.parts)}"
    return f"{shape.dtype}[{','.join(map(str, shape.dims))}]"
