"""A scene as SVG, for the report's page. Boxes and edges carry their keys, so that a script can find them."""

from html import escape
from itertools import pairwise

from hloenv_gym.drawing.diagram import EDGE, FAINT_INK, FRAME, INK, OUTLINES
from hloenv_gym.drawing.layout import FONT_SIZE, TITLE_HEIGHT, Edge, Placed, Scene


def to_svg(scene: Scene) -> str:
    width, height = f"{scene.width:.0f}", f"{scene.height:.0f}"
    titles = (
        f'<path d="M0 {top:.0f}H{width}" stroke="{FRAME}"/>'
        f'<text x="{scene.width / 2:.0f}" y="{top + TITLE_HEIGHT * 0.7:.0f}">{escape(title)}</text>'
        for title, top in scene.titles
    )
    return (
        f'<svg viewBox="0 0 {width} {height}" width="{width}" height="{height}" fill="{FAINT_INK}" '
        f'font-family="ui-monospace, monospace" font-size="{FONT_SIZE:g}" text-anchor="middle">'
        f'<g fill="none" stroke="{EDGE}">{"".join(map(_edge, scene.edges))}</g>'
        f"{''.join(titles)}{''.join(map(_box, scene.boxes))}</svg>"
    )


def _edge(edge: Edge) -> str:
    steps = [
        f"V{y1:.0f}"
        if x0 == x1
        else f"C{x0:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {y1:.0f}"
        for (x0, y0), (x1, y1) in pairwise(edge.points)
    ]
    x, y = edge.points[0]
    return f'<path data-from="{edge.source}" data-to="{edge.target}" d="M{x:.0f} {y:.0f}{"".join(steps)}"/>'


def _box(placed: Placed) -> str:
    box = placed.box
    colour, thickness = OUTLINES[box.mark]
    parts = [
        f'<g data-key="{box.key}" class="box {box.mark}"><rect x="{placed.left:.0f}" y="{placed.top:.0f}" '
        f'width="{placed.width:.0f}" height="{placed.height:.0f}" rx="4" fill="{box.fill}" '
        f'stroke="{colour}" stroke-width="{thickness:g}"/>'
    ]
    for number, line in enumerate(placed.lines):
        x, y = placed.line_centre(number)
        weight = "" if number else ' font-weight="bold"'
        parts.append(
            f'<text x="{x:.0f}" y="{y + FONT_SIZE / 3:.0f}" fill="{INK}"{weight}>{escape(line)}</text>'
        )
    return "".join(parts) + "</g>"
