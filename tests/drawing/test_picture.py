import random
import sys

import numpy as np
import pytest

import hlo_texts
from hloenv_gym.drawing.diagram import OUTLINES, Mark
from hloenv_gym.drawing.episode import episode_diagram
from hloenv_gym.drawing.picture import render_rgb
from hloenv_gym.errors import InvalidInput, Unsupported
from hloenv_gym.fusion.policies import no_fusion, pick_first
from hloenv_gym.hlo.source import Source

pytest.importorskip("PIL")


def load(measurer, name):
    return measurer.load(Source(str(next(path for path in hlo_texts.paths("all") if path.stem == name))))


def has_highlight(picture):
    red = tuple(bytes.fromhex(OUTLINES[Mark.OFFERED][0][1:]))
    return bool((picture[30:-30] == red).all(axis=-1).any())  # the legend is left out


@pytest.mark.parametrize("name", ["lstm", "adamw"])
def test_every_step_of_an_episode_marks_the_offer(measurer, name):
    state, rng = load(measurer, name).start(), random.Random(0)
    while alternative := state.alternative:
        for most in (None, 12):
            (section,) = [
                each
                for each in episode_diagram(state, most)
                if any(b.mark is Mark.OFFERED for b in each.boxes)
            ]
            (offered,) = [box.key for box in section.boxes if box.mark is Mark.OFFERED]
            assert alternative.site.node in state.groups.group(offered)
            order = {box.key: at for at, box in enumerate(section.boxes)}
            assert all(order.get(key, -1) < order[box.key] for box in section.boxes for key in box.inputs)
            assert len(order) <= (most or len(order))
        state.choose(rng.choice(alternative.choices))


def test_pictures_have_one_size_and_follow_the_decisions(measurer):
    start = load(measurer, "lstm").start()
    states = [start, start.fork().play(pick_first), start.fork().play(no_fusion)]
    pictures = [render_rgb(state) for state in states]
    assert {(each.shape, each.dtype) for each in pictures} == {((720, 960, 3), np.dtype(np.uint8))}
    assert [has_highlight(each) for each in pictures] == [True, False, False]
    assert not np.array_equal(pictures[1][30:], pictures[2][30:])
    assert np.array_equal(pictures[0], render_rgb(start))
    assert render_rgb(start, (100, 64)).shape == (64, 100, 3)


@pytest.mark.parametrize("root", ["f32[4] parameter(0)", "f32[] constant(1)"])
def test_a_module_with_no_alternatives(measurer, root):
    state = measurer.load(Source("m", f"HloModule m\nENTRY e {{\n ROOT x = {root}\n}}")).start()
    assert render_rgb(state)[30:-30].min() < 255


def test_a_bad_size_and_a_missing_extra_are_named(measurer, monkeypatch):
    state = load(measurer, "adamw").start()
    with pytest.raises(InvalidInput, match="size"):
        render_rgb(state, (0, 100))
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(Unsupported, match=r"\[plot\]"):
        render_rgb(state)
