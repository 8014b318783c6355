"""A layered layout, with data flowing downwards. Its cost is linear in the size of the graph."""

import math
from collections import Counter
from dataclasses import dataclass, field

from hloenv_gym.drawing.diagram import Box, Diagram, Section

FONT_SIZE = 11.0
LINE_HEIGHT = 13.0
TITLE_HEIGHT = 22.0
_CHARACTER_WIDTH = 6.7  # of a monospaced font
_LONGEST_LINE = 24
_PADDING = 4.0
_MARGIN = 12.0
_ROW_GAP = 24.0
_BOX_GAP = 10.0
_LONGEST_ROUTED_EDGE = 16  # in rows; a longer one is drawn straight, since lanes for all would be quadratic
_SWEEPS = 4

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Placed:
    box: Box
    lines: tuple[str, ...]  # cut to fit
    left: float
    top: float
    width: float
    height: float

    def line_centre(self, number: int) -> Point:
        return self.left + self.width / 2, self.top + _PADDING + (number + 0.5) * LINE_HEIGHT


@dataclass(frozen=True, slots=True)
class Edge:
    source: int
    target: int
    points: list[Point]  # to be joined by curves that leave and arrive vertically


@dataclass
class Scene:
    width: float = 0.0
    height: float = 0.0
    titles: list[tuple[str, float]] = field(default_factory=list)  # each section's, with its top
    boxes: list[Placed] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class _Slot:
    """Room in a row, for a box or for an edge that passes through."""

    width: float
    x: float = 0.0
    above: list["_Slot"] = field(default_factory=list)
    below: list["_Slot"] = field(default_factory=list)


def lay_out(diagram: Diagram, *, row_length: int = 4) -> Scene:
    """Sections are stacked. Rows hold `row_length` boxes, or more in a large section."""
    arranged = [_Arrangement(section, row_length) for section in diagram if section.boxes]
    scene = Scene(width=max((each.width for each in arranged), default=0.0) + 2 * _MARGIN)
    for each in arranged:
        if len(arranged) > 1:
            scene.titles.append((each.title, scene.height))
            scene.height += TITLE_HEIGHT
        each.add_to(scene)
    return scene


class _Arrangement:
    def __init__(self, section: Section, row_length: int) -> None:
        self.title = section.title
        self._boxes = {box.key: box for box in section.boxes}
        self._inputs = {
            box.key: [key for key in dict.fromkeys(box.inputs) if key in self._boxes] for box in section.boxes
        }
        self._row_of = self._assign_rows(max(row_length, round(math.sqrt(len(self._boxes)) / 2)))
        self._rows: list[list[_Slot]] = [[] for _ in range(max(self._row_of.values()) + 1)]
        self._slots: dict[tuple[int, int], _Slot] = {}  # by box and row; a box's edges share one lane
        self._make_slots()
        self._arrange()
        left = min(row[0].x - row[0].width / 2 for row in self._rows)
        self.width = max(row[-1].x + row[-1].width / 2 for row in self._rows) - left
        for slot in self._slots.values():
            slot.x -= left

    def _assign_rows(self, row_length: int) -> dict[int, int]:
        """Each box goes as close above its first reader as there is room."""
        heights = dict.fromkeys(self._boxes, 0)
        filled: Counter[int] = Counter()
        for key in reversed(self._boxes):
            while filled[heights[key]] >= row_length:
                heights[key] += 1
            filled[heights[key]] += 1
            for source in self._inputs[key]:
                heights[source] = max(heights[source], heights[key] + 1)
        top = max(heights.values())
        return {key: top - height for key, height in heights.items()}

    def _make_slots(self) -> None:
        for key, box in self._boxes.items():
            width = max(map(len, _cut(box.lines))) * _CHARACTER_WIDTH + 2 * _PADDING
            target = self._add_slot(key, self._row_of[key], width)
            for source in self._inputs[key]:
                previous = self._slots[source, self._row_of[source]]
                for row in self._lane_rows(source, key):
                    if (source, row) not in self._slots:
                        _link(previous, self._add_slot(source, row, 0.0))
                    previous = self._slots[source, row]
                _link(previous, target)

    def _add_slot(self, key: int, row: int, width: float) -> _Slot:
        slot = self._slots[key, row] = _Slot(width)
        self._rows[row].append(slot)
        return slot

    def _lane_rows(self, source: int, target: int) -> range:
        rows = range(self._row_of[source] + 1, self._row_of[target])
        return rows if len(rows) <= _LONGEST_ROUTED_EDGE else range(0)

    def _arrange(self) -> None:
        """Sweep down and up, moving every slot towards the mean of its neighbours."""
        for row in self._rows:
            _pack(row)
        for sweep in range(2 * _SWEEPS):
            is_down = sweep % 2 == 0
            for row in self._rows if is_down else reversed(self._rows):
                for slot in row:
                    if neighbours := slot.above if is_down else slot.below:
                        slot.x = sum([each.x for each in neighbours]) / len(neighbours)
                    slot.x *= 0.8  # a pull to the middle, or a long graph wanders sideways
                row.sort(key=lambda slot: slot.x)
                _pack(row)

    def add_to(self, scene: Scene) -> None:
        left = (scene.width - self.width) / 2
        heights = [0.0] * len(self._rows)
        for key, box in self._boxes.items():
            heights[self._row_of[key]] = max(heights[self._row_of[key]], _height(box))
        tops = [scene.height + _MARGIN]
        for height in heights:
            tops.append(tops[-1] + height + _ROW_GAP)
        scene.height = tops[-1] - _ROW_GAP + _MARGIN
        placed: dict[int, Placed] = {}
        for key, box in self._boxes.items():
            row = self._row_of[key]
            slot = self._slots[key, row]
            top = tops[row] + (heights[row] - _height(box)) / 2
            here = Placed(box, _cut(box.lines), left + slot.x - slot.width / 2, top, slot.width, _height(box))
            placed[key] = here
            for source in self._inputs[key]:
                start = placed[source]
                points = [(start.left + start.width / 2, start.top + start.height)]
                for passed in self._lane_rows(source, key):
                    x = left + self._slots[source, passed].x
                    points += [(x, tops[passed]), (x, tops[passed] + heights[passed])]
                scene.edges.append(Edge(source, key, [*points, (left + slot.x, top)]))
        scene.boxes += placed.values()


def _link(upper: _Slot, lower: _Slot) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _pack(row: list[_Slot]) -> None:
    """Move slots as little as possible, keeping their order, until none overlap: an isotonic regression."""
    offsets, end = [], 0.0
    for slot in row:
        room = slot.width + (_BOX_GAP if slot.width else _BOX_GAP / 2)
        offsets.append(end + room / 2)
        end += room
    pools: list[tuple[float, int]] = []  # touching slots: the sum of their wished shifts, and their number
    for slot, offset in zip(row, offsets):
        total, count = slot.x - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            earlier_total, earlier_count = pools.pop()
            total, count = total + earlier_total, count + earlier_count
        pools.append((total, count))
    shifts = (total / count for total, count in pools for _ in range(count))
    for slot, offset, shift in zip(row, offsets, shifts):
        slot.x = offset + shift


def _height(box: Box) -> float:
    return len(box.lines) * LINE_HEIGHT + 2 * _PADDING


def _cut(lines: tuple[str, ...]) -> tuple[str, ...]:
    """The end of a name tells it from its siblings, so the middle goes."""
    half = _LONGEST_LINE // 2 - 1
    return tuple(line if len(line) <= _LONGEST_LINE else f"{line[:half]}..{line[-half:]}" for line in lines)
