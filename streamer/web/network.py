"""A dependence graph as inline SVG: activities on a ring, and arrows between them."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from streamer.web.page import render

_LABEL_ROOM = 165


class Edge(NamedTuple):
    source: str
    target: str
    effect: float  # extra target events per source event; negative for fewer
    alerted: bool = False


class _Arrow(NamedTuple):
    path: str
    head: str
    width: float


def network_chart(edges: Sequence[Edge], activities: Sequence[str] = ()) -> Markup:
    """Activities stand clockwise in the order given, then in the edges' order."""
    names = list(dict.fromkeys([*activities, *(name for edge in edges for name in edge[:2])]))
    radius = max(135.0, 10.0 * len(names))
    # Points are complex numbers, which turn and scale in one multiplication.
    place = {name: cmath.rect(radius, math.tau * (i / len(names) - 0.25)) for i, name in enumerate(names)}
    arrows = [
        (edge, _arrow(place[edge.source], place[edge.target], edge.effect))
        for edge in sorted(edges, key=lambda edge: edge.alerted)
    ]
    nodes = [(name, *_xy(point), *_label(point)) for name, point in place.items()]
    size = {"width": 2 * (radius + _LABEL_ROOM), "height": 2 * (radius + 32)}
    return Markup(render("network.svg", arrows=arrows, nodes=nodes, **size))


def _arrow(start: complex, end: complex, effect: float) -> _Arrow:
    if start == end:
        bends = [start - _unit(start) * cmath.rect(48, turn) for turn in (-0.6, 0.6)]
    else:
        # Bent towards the centre and to one side, so that A to B and B to A do not overlap.
        bends = [0.38 * (start + end) + 0.08j * (end - start)]
    heading = _unit(end - bends[-1])
    width = round(1 + 2.2 * min(abs(effect), 1), 1)
    tip = end - 7 * heading
    base = tip - (7 + width) * heading
    wing = (2.5 + width * 0.7) * heading * 1j
    curve = "C" if start == end else "Q"
    path = f"M{_points(start)} {curve}{_points(*bends, base)}"
    return _Arrow(path, _points(tip, base + wing, base - wing), width)


def _label(point: complex) -> tuple[float, float, str]:
    outward = _unit(point)
    if abs(outward.real) < 0.01:
        return *_xy(point + 19 * outward + 4j), "middle"
    return *_xy(point + 13 * outward + 4j), "start" if outward.real > 0 else "end"


def _unit(vector: complex) -> complex:
    return vector / abs(vector)


def _xy(point: complex) -> tuple[float, float]:
    return round(point.real, 1), round(point.imag, 1)


def _points(*points: complex) -> str:
    return " ".join("{},{}".format(*_xy(point)) for point in points)
