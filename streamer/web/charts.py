"""Line charts as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike, NDArray

from streamer.web.page import render

Format = Callable[[float], str]
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 380, 54, 356, 10, 24


@dataclass(frozen=True)
class Line:
    """Points that are not finite are left out."""

    label: str
    x: ArrayLike
    y: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None = None  # lower and upper edge
    dashed: bool = False


def line_chart(
    title: str,
    lines: Sequence[Line],
    *,
    x_format: Format = "{:g}".format,
    y_format: Format = "{:g}".format,
    x_ticks: Sequence[float] | None = None,
    y_range: tuple[float, float] | None = None,
    height: int = 170,
) -> Markup:
    """The y axis takes in zero unless `y_range` is given. The title is for screen readers."""
    tables = [_finite_rows(line) for line in lines]
    xs = np.concatenate([x_ticks or [], *(table[:, 0] for table in tables)])
    ys = np.concatenate([[0.0], *(table[:, 1:].ravel() for table in tables)])
    x_low, x_high = (xs.min(), xs.max()) if len(set(xs)) > 1 else (xs.sum() - 1, xs.sum() + 1)
    y_ticks = round_ticks(*(y_range or (ys.min(), ys.max())))

    def across(x: ArrayLike) -> NDArray[np.float64]:
        return np.interp(np.asarray(x, float), (x_low, x_high), (_LEFT, _RIGHT)).round(1)

    def down(y: ArrayLike) -> NDArray[np.float64]:
        return np.interp(np.asarray(y, float), (y_ticks[0], y_ticks[-1]), (height - _BOTTOM, _TOP)).round(1)

    def points(rows: NDArray[np.float64]) -> str:
        return " ".join(f"{x},{y}" for x, y in zip(across(rows[:, 0]), down(rows[:, 1]), strict=True))

    drawn = [
        (line, points(table), line.band and points(np.vstack([table[:, [0, 2]], table[::-1, [0, 3]]])))
        for line, table in zip(lines, tables, strict=True)
    ]
    x_ticks = x_ticks or [x for x in round_ticks(x_low, x_high) if x_low <= x <= x_high]
    svg = render(
        "line_chart.svg",
        title=title,
        width=_WIDTH,
        height=height,
        left=_LEFT,
        right=_RIGHT,
        drawn=drawn,
        x_ticks=[(across(x), x_format(x)) for x in x_ticks],
        y_ticks=[(down(y), y_format(y), y == 0) for y in y_ticks],
    )
    return Markup(svg)


def round_ticks(low: float, high: float) -> list[float]:
    """A few round numbers that span the range.

    >>> round_ticks(-3, 70)
    [-20.0, 0.0, 20.0, 40.0, 60.0, 80.0]
    """
    high = high if high > low else low + 1
    magnitude = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(size * magnitude for size in (1, 2, 2.5, 5, 10, 20) if size * magnitude >= (high - low) / 4)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _finite_rows(line: Line) -> NDArray[np.float64]:
    table = np.column_stack([np.asarray(column, float) for column in (line.x, line.y, *(line.band or ()))])
    return table[np.isfinite(table).all(axis=1)]
