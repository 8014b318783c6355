import random
from itertools import combinations
from xml.etree import ElementTree

import pytest

from hloenv_gym.drawing.diagram import Box, Section
from hloenv_gym.drawing.layout import lay_out
from hloenv_gym.drawing.svg import to_svg


def random_section(rng, first, count):
    keys = range(first, first + count)
    boxes = [
        Box(key, ("n" * rng.randint(1, 40),) * rng.randint(1, 3), tuple(rng.choices(keys[:at], k=min(at, 2))))
        for at, key in enumerate(keys)
    ]
    return Section("section", boxes)


@pytest.mark.parametrize("seed", range(10))
def test_boxes_never_overlap_and_data_flows_down(seed):
    rng = random.Random(seed)
    diagram = [random_section(rng, 0, rng.randint(1, 120)), Section("empty"), random_section(rng, 200, 9)]
    boxes = [box for section in diagram for box in section.boxes]
    scene = lay_out(diagram)
    placed = {each.box.key: each for each in scene.boxes}
    assert list(placed) == [box.key for box in boxes]
    for a in scene.boxes:
        assert 0 <= a.left < a.left + a.width <= scene.width and 0 <= a.top < a.top + a.height <= scene.height
    for a, b in combinations(scene.boxes, 2):
        is_beside = a.left + a.width < b.left or b.left + b.width < a.left
        assert is_beside or a.top + a.height < b.top or b.top + b.height < a.top
    assert {(e.source, e.target) for e in scene.edges} == {(s, box.key) for box in boxes for s in box.inputs}
    for edge in scene.edges:
        heights = [y for _, y in edge.points]
        assert heights == sorted(heights) and heights[-1] == placed[edge.target].top


def test_long_edges_do_not_make_the_scene_quadratic():
    chain = [Box(key, ("n",), (key - 1, key // 2) if key else ()) for key in range(3000)]
    scene = lay_out([Section("", chain)])
    assert sum(len(edge.points) for edge in scene.edges) < 10 * len(chain)


def test_names_stay_text_in_svg():
    name = '<b a="1">&amp;</b>'
    tree = ElementTree.fromstring(to_svg(lay_out([Section(name, [Box(key, (name,))]) for key in (0, 1)])))
    assert [each.text for each in tree.iter("text")] == [name] * 4
